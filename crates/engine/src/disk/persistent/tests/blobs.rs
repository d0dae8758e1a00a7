//! One process's blobs: queued, stored, damaged.

use super::*;
use crate::disk::DiskStats;
use crate::disk::persistent::segment::{HEAD_BYTES, SLOT_BYTES};

#[test]
fn blobs_come_back_after_a_restart_in_their_own_namespace_only() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 10);
    store(&disk, [1, 2, 1]);
    assert!(reads(&disk, 1) && !reads(&disk, 3));
    let stats = DiskStats { bytes: 2 * FILE, limit: 10 * FILE, entries: 2, reads: 1, writes: 2, errors: 0 };
    assert_eq!(disk.stats(), stats);
    assert!(disk.put(key(3), payload(3), None));
    drop(disk);

    let (same, other) = (volume.open(1, 10), volume.open(2, 10));
    assert_eq!((held(&same), held(&other)), (vec![1, 2, 3], vec![]));
    assert!(reads(&same, 3) && !reads(&other, 3));
}

#[test]
fn a_stalled_volume_blocks_nobody_and_shows_no_half_written_blob() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 10);
    let gate = volume.gate.lock().unwrap();
    assert!(disk.put(key(1), payload(1), None) && disk.put(key(2), payload(2), None));
    disk.touch(&key(1));
    disk.flush(Duration::from_millis(20));
    assert_eq!((held(&disk), disk.queued_bytes()), (vec![1, 2], 2 * PAYLOAD));
    assert!(reads(&disk, 1) && reads(&disk, 2) && !volume.path(1, 1).exists());
    drop(gate);
    disk.flush(FOREVER);
    assert_eq!((disk.queued_bytes(), volume.bytes()), (0, 2 * FILE));
}

#[test]
fn any_damage_is_found_and_the_blob_can_be_stored_again() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 10);
    store(&disk, [1, 2]);
    store(&volume.open(2, 10), [1]);
    let whole = fs::read(volume.path(1, 1)).unwrap();
    let flipped = (0..2 * SLOT_BYTES).chain([HEAD_BYTES, whole.len() - 1]).map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        bytes
    });
    let cut = [0, 50, HEAD_BYTES, whole.len() - 1].map(|length| whole[..length].to_vec());
    let misplaced = fs::read(volume.path(2, 1)).unwrap();
    let damages: Vec<_> = flipped.chain(cut).chain([misplaced]).collect();
    for damaged in &damages {
        fs::write(volume.path(1, 1), damaged).unwrap();
        assert!(!reads(&disk, 1) && !volume.path(1, 1).exists());
        settle(&disk);
        store(&disk, [1]);
        assert!(reads(&disk, 1));
    }
    assert_eq!(disk.stats().errors, damages.len() as u64);
    assert_eq!(disk.shared.lock().warned.len(), 1);
}

#[test]
fn a_file_that_turns_into_another_at_any_byte_is_never_misread() {
    let volume = TestVolume::new();
    store(&volume.open(1, 10), [1, 2]);
    let [own, other] = [1, 2].map(|id| fs::read(volume.path(1, id)).unwrap());
    for at in (0..=2 * SLOT_BYTES).chain([HEAD_BYTES]) {
        fs::write(volume.path(1, 1), [&own[..at], &other[at..]].concat()).unwrap();
        assert!(segment::read(&volume.path(1, 1), &key(1), &key(1), &mut Vec::new()).is_err(), "{at}");
    }
    fs::write(volume.path(1, 1), own).unwrap();
    segment::read(&volume.path(1, 1), &key(1), &key(1), &mut Vec::new()).unwrap();
}

#[test]
fn one_bad_blob_leads_to_all_the_others_being_found() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 10);
    store(&disk, 1..=7);
    [1, 3, 4].iter().for_each(|&id| fs::write(volume.path(1, id), [0; FILE as usize]).unwrap());
    assert!(!reads(&disk, 3));
    settle(&disk);
    assert_eq!((held(&disk), disk.stats().bytes), (vec![2, 5, 6, 7], 4 * FILE));

    [2, 6].iter().for_each(|&id| fs::remove_file(volume.path(1, id)).unwrap());
    assert!(!reads(&disk, 2));
    settle(&disk);
    assert_eq!(held(&disk), [5, 7]);
}

#[test]
fn the_header_and_the_table_are_as_documented() {
    let head = segment::head(&key(1), &segment::slot(&key(1), &key(2), b"abc"));
    let header = [&b"riffle-cache\x03\0\0\0"[..], &key(1), &[0; 16]].concat();
    // The checksums of the payload and of the slot, from the reference library.
    let (payload, own) = (0x06b05ab6733a618578af5f94892f3950_u128, 0xc22bb290ffcd92cb_u64);
    let slot = [&key(2)[..], &3_u64.to_le_bytes(), &payload.to_le_bytes(), &own.to_le_bytes()].concat();
    assert_eq!(head, [header, slot, vec![0; 63 * 64]].concat());
}

#[test]
fn a_segment_under_the_name_of_another_is_never_misread() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 10);
    store(&disk, [1, 2]);
    fs::copy(volume.path(1, 2), volume.path(1, 1)).unwrap();
    assert!(!reads(&disk, 1));
    settle(&disk);
    assert_eq!((volume.files(), disk.stats().errors), (vec![volume.path(1, 2)], 1));
}

#[test]
fn deleting_the_directory_under_a_running_cache_only_empties_it() {
    let volume = TestVolume::new();
    let disk = volume.open(1, 10);
    store(&disk, [1]);
    fs::remove_dir_all(volume.directory()).unwrap();
    assert!(!reads(&disk, 1) && !disk.contains(&key(1)));
    settle(&disk);
    store(&disk, [2]);
    assert!(reads(&disk, 2));
    assert_eq!((disk.stats().bytes, disk.stats().errors), (FILE, 0));
}

#[test]
fn a_directory_that_cannot_be_made_is_an_error() {
    let volume = TestVolume::new();
    fs::write(volume.directory(), "a file").unwrap();
    assert!(volume.open_with(volume.settings(1, 10)).is_err());
}

#[cfg(unix)]
#[test]
fn only_the_user_can_read_anything() {
    use std::os::unix::fs::PermissionsExt;

    let volume = TestVolume::new();
    let disks = [volume.open(1, 10), volume.open(2, 10)];
    disks.iter().for_each(|disk| store(disk, [1]));
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let files = walk(&volume.directory());
    assert_eq!(files.len(), 3);
    for file in files {
        assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700), "{file:?}");
    }
}

#[test]
fn a_file_named_in_capitals_does_not_keep_its_blob_from_being_stored() {
    let volume = TestVolume::new();
    store(&volume.open(1, 10), [0xab]);
    let path = volume.path(1, 0xab);
    fs::rename(&path, path.with_file_name(format!("{}.riffle", "AB".repeat(32)))).unwrap();
    let disk = volume.open(1, 10);
    store(&disk, [0xab]);
    assert!(reads(&disk, 0xab));
}
