//! Runs of blobs that share a file.

use twox_hash::XxHash3_128;

use super::*;
use crate::disk::persistent::segment::{HEAD_BYTES, MAX_BLOBS, SLOT_BYTES};

/// A limit, in files, under which a segment can fill its table.
const ROOMY: u64 = 1000;

fn segment_bytes(blobs: usize) -> u64 {
    (HEAD_BYTES + blobs * PAYLOAD) as u64
}

fn sizes<const N: usize>(volume: &TestVolume, names: [u8; N]) -> [u64; N] {
    assert_eq!(volume.files().len(), N);
    names.map(|id| volume.path(1, id).metadata().unwrap().len())
}

#[test]
fn a_run_fills_a_segment_across_restarts_and_a_branch_starts_another() {
    let volume = TestVolume::new();
    store_run(&volume.open(1, ROOMY), 0..10);
    store_run(&volume.open(1, ROOMY), 0..70);
    store_run(&volume.open(1, ROOMY), (0..=66).chain(100..102));
    assert_eq!(sizes(&volume, [0, 64, 100]), [MAX_BLOBS, 6, 2].map(segment_bytes));
    let disk = volume.open(1, ROOMY);
    assert!((0..70).chain(100..102).all(|id| reads(&disk, id)));
    assert_eq!((disk.stats().entries, disk.stats().bytes), (72, volume.bytes()));
}

#[test]
fn a_segment_stays_a_small_part_of_the_limit_and_is_as_recent_as_any_of_its_blobs() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 23);
    store_run(&disk, 1..=9);
    assert_eq!(sizes(&volume, [1, 4, 7]), [segment_bytes(3); 3]);
    assert_eq!(disk.stats().bytes, volume.bytes());
    disk.touch(&key(2));
    drop(disk);
    assert_eq!(held(&volume.open(1, 3)), [1, 2, 3, 7, 8, 9]);
}

#[test]
fn two_caches_that_write_the_same_run_store_it_once() {
    let volume = TestVolume::new();
    let disks = [volume.open(1, ROOMY), volume.open(1, ROOMY)];
    std::thread::scope(|scope| {
        for disk in &disks {
            scope.spawn(|| {
                for id in 0..80 {
                    assert!(disk.put(key(id), payload(id), id.checked_sub(1).map(key)));
                    assert!(reads(disk, id / 2));
                }
                disk.flush(FOREVER);
            });
        }
    });
    assert_eq!(sizes(&volume, [0, 64]), [MAX_BLOBS, 16].map(segment_bytes));
    assert!(disks.iter().all(|disk| (0..80).all(|id| reads(disk, id)) && disk.stats().errors == 0));
}

#[test]
fn a_kill_during_an_append_loses_only_that_blob() {
    let volume = TestVolume::new();
    store_run(&volume.open(1, ROOMY), 1..=2);
    let whole = fs::read(volume.path(1, 1)).unwrap();
    for written in [1, PAYLOAD] {
        fs::write(volume.path(1, 1), [&whole[..], &payload(3)[..written]].concat()).unwrap();
        let disk = volume.open(1, ROOMY);
        assert_eq!((held(&disk), disk.stats().errors), (vec![1, 2], 0));
        assert_eq!([disk.stats().bytes, volume.bytes()], [segment_bytes(2); 2]);
        store_run(&disk, 1..=3);
        assert!((1..=3).all(|id| reads(&disk, id)) && volume.files().len() == 1);
    }
}

#[test]
fn a_power_cut_during_appends_keeps_the_blobs_before_them_and_nothing_after() {
    let cuts: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(segment_bytes(2) as usize + 1),
        |bytes| bytes[3 * SLOT_BYTES..4 * SLOT_BYTES].fill(0),
        |bytes| bytes[3 * SLOT_BYTES + 40..4 * SLOT_BYTES].fill(0),
    ];
    for cut in cuts {
        let volume = TestVolume::new();
        store_run(&volume.open(1, ROOMY), 1..=5);
        let mut bytes = fs::read(volume.path(1, 1)).unwrap();
        cut(&mut bytes);
        fs::write(volume.path(1, 1), bytes).unwrap();
        let disk = volume.open(1, ROOMY);
        assert_eq!((held(&disk), disk.stats().bytes), (vec![1, 2], segment_bytes(2)));
        store_run(&disk, [1, 2, 9]);
        drop(disk);
        let disk = volume.open(1, ROOMY);
        assert_eq!((held(&disk), disk.stats().errors), (vec![1, 2, 9], 0));
        assert!([1, 2, 9].iter().all(|&id| reads(&disk, id)) && sizes(&volume, [1]) == [segment_bytes(3)]);
    }
}

#[test]
fn a_run_goes_on_in_a_new_segment_if_an_append_fails() {
    let volume = TestVolume::new();
    let disk = volume.open(1, ROOMY);
    store_run(&disk, 1..=2);
    volume.fails_once.store(true, SeqCst);
    store_run(&disk, 1..=5);
    assert_eq!(sizes(&volume, [1, 3]), [2, 3].map(segment_bytes));
    assert!((1..=5).all(|id| reads(&disk, id)) && disk.stats().bytes == volume.bytes());
}

#[test]
fn the_shares_of_a_run_cover_its_segments_with_at_most_a_head_to_spare() {
    for files in [23, ROOMY] {
        let volume = TestVolume::new();
        let (disk, limit) = (volume.open(1, files), (files * FILE) as f64);
        let expected = (disk.share(PAYLOAD, true) + 29.0 * disk.share(PAYLOAD, false)) * limit;
        store_run(&disk, 0..30);
        assert!((0.0..HEAD_BYTES as f64).contains(&(expected - volume.bytes() as f64)), "{expected}");
        let first = Some((key(0), volume.path(1, 0).metadata().unwrap().len() as f64 / limit));
        assert_eq!([&disk, &volume.open(1, files)].map(|disk| disk.segment_share(&key(1))), [first; 2]);
    }
}

#[test]
fn a_volume_that_fills_during_an_append_leaves_the_segment_as_it_was() {
    let volume = TestVolume::new();
    let disk = volume.open(1, ROOMY);
    store_run(&disk, 1..=2);
    volume.quota.store(PAYLOAD as u64 / 2, SeqCst);
    store_run(&disk, 1..=3);
    assert_eq!((held(&disk), disk.stats().errors), (vec![1, 2], 1));
    assert_eq!([disk.stats().bytes, volume.bytes()], [segment_bytes(2); 2]);
    assert!(reads(&disk, 1) && reads(&disk, 2));
}

#[test]
fn damage_costs_its_segment_and_no_other_whether_a_read_or_a_start_finds_it() {
    let volume = TestVolume::new();
    let disk = volume.open(1, ROOMY);
    store_run(&disk, 1..=3);
    store_run(&disk, 4..=5);
    let mut bytes = fs::read(volume.path(1, 1)).unwrap();
    bytes[HEAD_BYTES + PAYLOAD] ^= 1;
    fs::write(volume.path(1, 1), &bytes).unwrap();
    assert!(reads(&disk, 3) && !reads(&disk, 2));
    settle(&disk);
    assert_eq!((held(&disk), disk.stats().errors), (vec![4, 5], 1));
    drop(disk);

    fs::write(volume.path(1, 1), &bytes[..HEAD_BYTES + 1]).unwrap();
    let disk = volume.open(1, ROOMY);
    assert_eq!((held(&disk), disk.stats().errors), (vec![4, 5], 1));
    assert_eq!(volume.files(), [volume.path(1, 4)]);
}

#[test]
fn files_of_version_2_are_deleted_unread_in_every_namespace() {
    let volume = TestVolume::new();
    for (namespace, len) in [(1, 2 * HEAD_BYTES), (2, 2 * HEAD_BYTES), (3, PAYLOAD)] {
        let (path, payload) = (volume.path(namespace, 1), vec![0; len]);
        let fields = [&b"riffle-cache\x02\0\0\0"[..], &key(namespace), &key(1), &(len as u64).to_le_bytes()];
        let [header_sum, payload_sum] = [&fields.concat(), &payload].map(|bytes| XxHash3_128::oneshot(bytes));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, [fields.concat(), (header_sum ^ payload_sum).to_le_bytes().into(), payload].concat())
            .unwrap();
    }
    let disk = volume.open(1, ROOMY);
    assert_eq!((held(&disk), volume.files(), disk.stats().bytes), (vec![], vec![], 0));
}
