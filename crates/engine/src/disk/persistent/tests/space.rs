//! Limits, eviction and full volumes.

use super::*;
use crate::disk::persistent::volume;

#[test]
fn the_least_recently_used_go_first_even_after_a_restart() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 5);
    store(&disk, 1..=5);
    disk.touch(&key(1));
    assert!(reads(&disk, 2));
    drop(disk);

    let disk = volume.open(1, 5);
    store(&disk, [6]);
    // Two go: one for the newcomer, and one as slack.
    assert_eq!((held(&disk), volume.bytes()), (vec![1, 2, 5, 6], 4 * FILE));
    drop(disk);
    assert_eq!((held(&volume.open(1, 2)), volume.bytes()), (vec![2, 6], 2 * FILE));
}

#[test]
fn a_blob_beyond_the_limit_or_after_closing_is_refused() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 1);
    store(&disk, [1]);
    assert!(!disk.put(key(2), vec![0; PAYLOAD + 1], None));
    disk.close();
    assert!(!disk.put(key(3), payload(3), None));
    assert_eq!(volume.files(), [volume.path(1, 1)]);
}

#[test]
fn the_automatic_limit_is_a_quarter_of_the_room_up_to_a_cap() {
    for (free, cached, limit) in [(9, 0, 0), (10, 0, 0), (50, 0, 10), (40, 10, 10), (2, 12, 1), (900, 0, 32)]
    {
        assert_eq!(volume::auto_limit(free << 30, cached << 30), limit << 30);
    }
    let volume = TestVolume::new();
    let auto = || volume.open_with(DiskSettings { max_bytes: None, ..volume.settings(1, 0) });
    volume.spare.store(8 * FILE, SeqCst);
    assert_eq!(auto().unwrap().stats().limit, 2 * FILE);
    volume.spare.store(0, SeqCst);
    assert_eq!(auto().err().unwrap().kind(), ErrorKind::StorageFull);
}

#[test]
fn the_cache_gives_way_to_keep_the_volume_free() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 100);
    store(&disk, 1..=10);
    volume.spare.store(4 * FILE, SeqCst);
    store(&disk, [11]);
    assert_eq!((held(&disk), disk.stats().errors), (vec![9, 10, 11], 0));

    volume.spare.store(0, SeqCst);
    store(&disk, [12, 13]);
    assert_eq!((held(&disk), disk.stats().errors), (vec![9, 10, 11], 2));
    assert!(reads(&disk, 9));
}

#[test]
fn a_volume_that_fills_during_a_write_is_one_warning_and_leaves_nothing_behind() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 100);
    volume.quota.store(FILE + FILE / 2, SeqCst);
    store(&disk, 1..=4);
    assert_eq!((held(&disk), volume.files()), (vec![1], vec![volume.path(1, 1)]));
    assert_eq!((disk.stats().bytes, disk.stats().errors, disk.queued_bytes()), (FILE, 3, 0));
    assert_eq!(disk.shared.lock().warned.len(), 1);

    volume.quota.store(FILE, SeqCst);
    store(&disk, [2]);
    assert!(reads(&disk, 1) && reads(&disk, 2));
}

#[test]
fn a_damaged_lock_file_is_rebuilt() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 3);
    store(&disk, 1..=3);
    for (id, lock) in [(4, &[0; 24][..]), (5, &[]), (6, &[0xff; 24])] {
        fs::write(volume.directory().join(folder::LOCK_FILE), lock).unwrap();
        store(&disk, [id]);
        assert!(reads(&disk, id) && volume.bytes() <= 3 * FILE);
        assert_eq!(disk.stats().bytes, volume.bytes());
    }
}
