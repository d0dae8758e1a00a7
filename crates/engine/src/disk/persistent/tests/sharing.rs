//! A directory shared with other caches, living and dead, and with other people's files.

use std::thread;
use std::time::SystemTime;

use super::*;
use crate::disk::persistent::directory_lock::DirectoryLock;
use crate::disk::persistent::directory_scan::NAMESPACE_LIFETIME;

fn age(path: &Path, by: Duration) {
    File::options().write(true).open(path).unwrap().set_modified(SystemTime::now() - by).unwrap();
}

#[test]
fn writers_at_once_keep_to_one_limit_and_read_no_wrong_byte() {
    let volume = TestVolume::new();
    let disks = [volume.open(1, 20), volume.open(1, 20), volume.open(2, 20), volume.open(3, 20)];
    thread::scope(|scope| {
        for disk in &disks {
            scope.spawn(|| {
                for id in 0..60 {
                    store(disk, [id]);
                    reads(disk, id / 2);
                    let _still = DirectoryLock::lock(&volume.directory()).unwrap();
                    assert!(volume.bytes() <= 20 * FILE);
                }
            });
        }
    });
    assert!(volume.bytes() >= 17 * FILE);
    assert!(disks.iter().all(|disk| disk.stats().errors == 0));
}

#[test]
fn a_cache_comes_to_see_what_another_wrote_and_evicted() {
    let volume = TestVolume::new();
    let (watcher, other) = (volume.open(1, 2), volume.open(1, 2));
    store(&watcher, [1]);
    let revision = watcher.revision();
    store(&other, 2..=4);
    let expected = held(&other);
    assert!(expected.contains(&4) && !expected.contains(&1));
    while held(&watcher) != expected {
        thread::sleep(Duration::from_millis(10));
    }
    assert!(reads(&watcher, 4) && watcher.revision() > revision);
}

#[test]
fn what_a_killed_process_left_is_cleared_at_the_next_start() {
    let volume = TestVolume::new();
    store(&volume.open(1, 10), [1]);
    fs::write(volume.path(1, 2).with_extension(folder::PART), "half").unwrap();

    assert_eq!(volume.open(2, 10).stats().bytes, FILE);
    assert_eq!(volume.files(), [volume.path(1, 1)]);
}

#[test]
fn a_namespace_expires_when_none_of_it_has_been_used() {
    let volume = TestVolume::new();
    (1..=2).for_each(|namespace| store(&volume.open(namespace, 10), [1, 2]));
    for (namespace, id) in [(1, 1), (1, 2), (2, 1)] {
        age(&volume.path(namespace, id), NAMESPACE_LIFETIME + FOREVER);
    }
    age(&volume.path(2, 2), NAMESPACE_LIFETIME - FOREVER);
    assert_eq!(volume.open(3, 10).stats().bytes, 2 * FILE);
    assert!(!volume.path(1, 1).parent().unwrap().exists() && volume.path(2, 1).exists());
}

#[test]
fn other_files_are_neither_counted_nor_deleted() {
    let volume = TestVolume::new();
    store(&volume.open(1, 1), [1]);
    let (directory, digits) = (volume.directory(), hex::encode(key(7)));
    let mut others = vec![
        directory.join("notes.txt"),
        directory.join(&digits).join("layer.tar"),
        directory.join(&digits).with_extension(folder::SEGMENT),
        directory.join(&digits).with_extension("old").join("notes.txt"),
        directory.join("copy").join(&digits).with_extension(folder::SEGMENT),
        volume.path(1, 1).with_extension("riffle.bak"),
        volume.path(1, 1).with_file_name("short.riffle"),
        volume.path(1, 2).join("inside"),
    ];
    for path in &others {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, payload(0)).unwrap();
        age(path, 2 * NAMESPACE_LIFETIME);
    }
    age(&volume.path(1, 1), 2 * NAMESPACE_LIFETIME);
    let disk = volume.open(2, 1);
    store(&disk, [1, 2]);
    assert_eq!(disk.stats().bytes, FILE);

    others.push(volume.path(2, 2));
    let mut left = volume.files();
    others.sort();
    left.sort();
    assert_eq!(left, others);
}
