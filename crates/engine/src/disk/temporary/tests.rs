use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;
use crate::disk::Key;
use crate::test_rng::TestRng;

const BLOCK: u64 = BLOCK_BYTES as u64;

/// A file with a limit of so many blocks, and how many blocks its volume has beyond what is kept free.
fn file(blocks: Option<u64>, spare: u64) -> io::Result<(Arc<TemporaryFile>, Arc<AtomicU64>)> {
    let (file, spare) = (tempfile::tempfile()?, Arc::new(AtomicU64::new(spare)));
    let (seen, volume) = (file.try_clone()?, Arc::clone(&spare));
    let free = move || Ok(KEPT_FREE + volume.load(SeqCst) * BLOCK - seen.metadata()?.len());
    Ok((TemporaryFile::on(file, blocks.map(|blocks| blocks * BLOCK), KEPT_FREE, Box::new(free))?, spare))
}

fn key(id: u8) -> Key {
    [id; 32]
}

/// Of one block below 100, of two below 200, and of three above.
fn payload(id: u8) -> Vec<u8> {
    let len = (1 + usize::from(id) / 100) * BLOCK_BYTES - usize::from(id);
    (0..len).map(|at| (at / 251) as u8 ^ (at as u8).wrapping_mul(31) ^ id).collect()
}

fn store(disk: &Disk, ids: impl IntoIterator<Item = u8>) {
    ids.into_iter().for_each(|id| assert!(disk.put(key(id), payload(id), None)));
    disk.flush(Duration::MAX);
}

/// Reads a blob, which must be either right or absent.
fn reads(disk: &Disk, id: u8) -> bool {
    let mut bytes = vec![1, 2, 3];
    let found = disk.read(&key(id), &mut bytes);
    assert!(bytes == if found { payload(id) } else { Vec::new() });
    found
}

fn held(disk: &Disk) -> Vec<u8> {
    (0..=u8::MAX).filter(|&id| disk.contains(&key(id))).collect()
}

fn length(file: &TemporaryFile) -> u64 {
    file.file.metadata().unwrap().len().div_ceil(BLOCK)
}

#[test]
fn the_least_recently_used_go_first_and_a_blob_may_lie_in_pieces() {
    let (file, _) = file(Some(5), 99).unwrap();
    let disk = file.disk(99).unwrap();
    store(&disk, 1..=5);
    disk.touch(&key(2));
    assert!(reads(&disk, 4));
    store(&disk, [200]);
    assert_eq!((held(&disk), length(&file)), (vec![2, 4, 200], 5));
    assert!(reads(&disk, 200) && reads(&disk, 2) && reads(&disk, 4));
    assert!(!disk.put(key(7), vec![0; 5 * BLOCK_BYTES + 1], None));
}

#[test]
fn the_index_keeps_to_its_number_of_entries() {
    let disk = file(Some(50), 99).unwrap().0.disk(3).unwrap();
    store(&disk, 1..=5);
    assert_eq!((held(&disk), disk.stats().entries), (vec![3, 4, 5], 3));
}

#[test]
fn models_share_the_limit_but_no_blob_and_each_frees_its_own() {
    let (file, _) = file(Some(4), 99).unwrap();
    let [first, second] = [(); 2].map(|()| file.disk(99).unwrap());
    store(&first, 1..=3);
    store(&second, 4..=5);
    assert_eq!((held(&first), held(&second), reads(&second, 2)), (vec![2, 3], vec![4, 5], false));
    first.close();
    assert!(!first.put(key(1), payload(1), None) && held(&first).is_empty());
    assert_eq!((second.stats().bytes, reads(&second, 4)), (2 * BLOCK, true));
    drop(second);
    assert_eq!(length(&file), 0);
}

#[test]
fn it_takes_a_quarter_of_the_room_and_gives_way_to_keep_the_volume_free() {
    assert_eq!(file(None, 0).err().unwrap().kind(), io::ErrorKind::StorageFull);
    let (file, spare) = file(None, 40).unwrap();
    let disk = file.disk(99).unwrap();
    store(&disk, 1..=10);
    assert_eq!((disk.stats().limit, length(&file)), (10 * BLOCK, 10));
    spare.store(4, SeqCst);
    store(&disk, [11]);
    assert_eq!((held(&disk), length(&file), disk.stats().errors), (vec![2, 3, 4, 11], 4, 0));

    spare.store(0, SeqCst);
    store(&disk, [12, 13]);
    assert_eq!((held(&disk), disk.stats().errors, disk.queued_bytes()), (vec![2, 3, 4, 11], 2, 0));
}

#[test]
fn a_damaged_blob_is_forgotten_and_can_be_stored_again() {
    let (file, _) = file(Some(9), 99).unwrap();
    let disk = file.disk(99).unwrap();
    store(&disk, [1, 2]);
    blocks::write(&file.file, &[0], b"rot").unwrap();
    assert_eq!((reads(&disk, 1), held(&disk), disk.stats().errors), (false, vec![2], 1));
    store(&disk, [1]);
    assert!(reads(&disk, 1));
}

#[test]
fn readers_and_writers_at_once_read_no_wrong_byte_and_leak_no_block() {
    let (file, _) = file(Some(12), 99).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..3 {
            let disk = file.disk(99).unwrap();
            scope.spawn(move || {
                let mut rng = TestRng::new(seed);
                for id in rng.tokens(300, 8).into_iter().map(|id| id as u8 * 35) {
                    _ = reads(&disk, id) || disk.put(key(id), payload(id), None);
                }
                assert_eq!(disk.stats().errors, 0);
            });
        }
    });
    assert_eq!((file.lock().blocks.end(), length(&file)), (0, 0));
}

#[cfg(unix)]
#[test]
fn the_file_is_private_and_nameless_and_outlasts_its_directory() {
    use std::os::unix::fs::MetadataExt;

    let root = tempfile::tempdir().unwrap();
    let directory = root.path().join("cache");
    let file = TemporaryFile::create(&directory, Some(9 * BLOCK)).unwrap();
    let (disk, metadata) = (file.disk(99).unwrap(), file.file.metadata().unwrap());
    store(&disk, [1]);
    assert_eq!((metadata.mode() & 0o777, metadata.nlink()), (0o600, 0));
    fs::remove_dir(directory).unwrap();
    store(&disk, [2]);
    assert!(reads(&disk, 1) && reads(&disk, 2));
}

#[cfg(target_os = "linux")]
#[test]
fn a_volume_in_ram_is_used_only_with_a_size() {
    let ram = tempfile::tempdir_in("/dev/shm").unwrap();
    let refusal = TemporaryFile::create(ram.path(), None).err().unwrap();
    assert!(refusal.to_string().contains("in RAM"), "{refusal}");
    assert_eq!(TemporaryFile::create(ram.path(), Some(BLOCK)).unwrap().limit, BLOCK);
}
