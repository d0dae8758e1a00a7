//! Files that change while they are mapped.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use riffle_formats::{Checkpoint, Metadata, Tensor, survive_truncation, write_gguf};
use tempfile::{TempDir, tempdir};

const VALUES: usize = 1 << 16;

fn opened() -> (TempDir, Checkpoint) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    let tensors = [("ones".into(), Tensor::from_f32(&[VALUES], &vec![1.0; VALUES]))].into();
    write_gguf(File::create(&path).unwrap(), &Metadata::default(), &tensors).unwrap();
    // Some systems date files by a clock that ticks only every few milliseconds.
    std::thread::sleep(Duration::from_millis(20));
    let checkpoint = Checkpoint::open(&path).unwrap();
    checkpoint.mapped_files()[0].check_unchanged().unwrap();
    (folder, checkpoint)
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

#[test]
fn a_truncated_file_reads_as_zeros_on_every_thread_and_fails_its_check() {
    survive_truncation();
    let ((_folder, truncated), (_other, whole)) = (opened(), opened());
    writable(&truncated.files()[0]).set_len(0).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!(truncated.tensors()["ones"].to_f32() == vec![0.0; VALUES]));
        }
    });
    assert!(truncated.mapped_files()[0].check_unchanged().is_err());
    assert!(whole.tensors()["ones"].to_f32() == vec![1.0; VALUES]);
    whole.mapped_files()[0].check_unchanged().unwrap();
}

#[test]
fn any_write_fails_the_check_for_good_even_with_the_time_set_back() {
    let writes: [fn(File); 4] = [
        |file| file.write_all_at(&[7], 1000).unwrap(),
        |file| file.set_modified(SystemTime::UNIX_EPOCH).unwrap(),
        |file| {
            let modified = file.metadata().unwrap().modified().unwrap();
            file.write_all_at(&[7], 1000).unwrap();
            file.set_modified(modified).unwrap();
        },
        |file| {
            let modified = file.metadata().unwrap().modified().unwrap();
            file.write_all_at(&[7], 200_000).unwrap();
            file.set_modified(modified).unwrap();
            file.set_permissions(PermissionsExt::from_mode(0o640)).unwrap();
        },
    ];
    for write in writes {
        let (_folder, checkpoint) = opened();
        let file = &checkpoint.mapped_files()[0];
        write(writable(file.path()));
        let message = file.check_unchanged().unwrap_err().to_string();
        assert!(message.ends_with("model.gguf: the file has changed since it was opened"), "{message}");
        fs::remove_file(file.path()).unwrap();
        assert!(file.check_unchanged().is_err());
    }
}

#[test]
fn what_leaves_the_contents_alone_passes() {
    let acts: [fn(&Path, &Path); 8] = [
        |path, _| fs::set_permissions(path, path.metadata().unwrap().permissions()).unwrap(),
        |path, _| std::os::unix::fs::chown(path, None, None).unwrap(),
        |path, other| fs::hard_link(path, other).and_then(|()| fs::remove_file(other)).unwrap(),
        |path, _| fs::remove_file(path).unwrap(),
        |path, other| fs::rename(path, other).unwrap(),
        |path, other| fs::hard_link(path, other).unwrap(),
        |path, _| fs::set_permissions(path, PermissionsExt::from_mode(0o400)).unwrap(),
        |path, other| fs::write(other, "new").and_then(|()| fs::rename(other, path)).unwrap(),
    ];
    for act in acts {
        let (folder, checkpoint) = opened();
        let file = &checkpoint.mapped_files()[0];
        act(file.path(), &folder.path().join("other"));
        (0..2).for_each(|_| file.check_unchanged().unwrap());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_is_unfinished_for_just_as_long_as_it_is_open_or_mapped_for_writing() {
    let (_folder, checkpoint) = opened();
    let path = &checkpoint.files()[0];
    let refusal = || Checkpoint::open_finished(path).unwrap_err().to_string();
    let unfinished = "model.gguf is still being written, or a program has it open for writing";

    let file = File::options().read(true).write(true).open(path).unwrap();
    assert!(refusal().ends_with(unfinished));
    // With a writer about, equal samples prove nothing.
    file.set_permissions(PermissionsExt::from_mode(0o640)).unwrap();
    assert!(checkpoint.mapped_files()[0].check_unchanged().is_err());
    let mapping = memmap2::MmapRaw::map_raw(&file).unwrap();
    drop(file);
    assert!(refusal().ends_with(unfinished));
    drop(mapping);
    writable(path).write_all_at(&[7], 1000).unwrap();
    Checkpoint::open_finished(path).unwrap();

    let file = writable(path);
    file.set_len(1000).unwrap();
    assert!(refusal().ends_with(unfinished));
    drop(file);
    assert!(refusal().ends_with("the file is truncated"));
}

#[test]
fn a_writer_that_comes_while_writers_are_looked_for_does_not_kill_the_process() {
    let (_folder, checkpoint) = opened();
    let path = &checkpoint.files()[0];
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..50_000).for_each(|_| drop(writable(path))));
        while !writer.is_finished() {
            riffle_formats::is_being_written(path);
        }
    });
    checkpoint.mapped_files()[0].check_unchanged().unwrap();
}
