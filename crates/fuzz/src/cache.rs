//! An input is a list of corruptions of a cache directory that is in use, four bytes each. A blob may then be
//! lost, but is never misread, and can be stored again.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use riffle_engine::{Disk, DiskSettings};

use crate::{Random, Target, mutate};

pub const CACHE: Target = Target { seeds, words: Vec::new, mutate, check };

/// Two namespaces have the same keys, with other contents. A name is its byte 32 times over.
const OWN: u8 = 0xab;
const OTHER: u8 = 0xcd;
const KEYS: [u8; 4] = [0xe0, 0xe1, 0xe2, 0xe3];
/// The first keys each start a file. The last follows the one before it in its file.
const FILES: usize = 3;
/// The header and the first two slots of the table, and where the payloads start.
const USED_HEAD: usize = 192;
const PAYLOADS: usize = 4160;
const ACCIDENTS: u8 = 11;
const MAX_ACCIDENTS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(60);

fn seeds() -> Vec<Vec<u8>> {
    (0..ACCIDENTS).map(|corruption| vec![corruption, 1, 100, 2, 0, 1, 0, 0]).collect()
}

fn mutate(input: &mut Vec<u8>, random: &mut Random) {
    match random.below(2) {
        0 => input.extend([(); 4].map(|()| random.below(256) as u8)),
        _ => mutate::bytes(input, &["\0\0\0\0"], random),
    }
}

/// Two payloads have the same length, so that only their keys tell their files apart.
fn payload(namespace: u8, key: u8) -> Vec<u8> {
    (0..if key == KEYS[0] { 1 } else { 120 }).map(|at: u8| at.wrapping_mul(key) ^ namespace ^ key).collect()
}

fn open(directory: &Path, namespace: u8) -> Disk {
    let (directory, namespace) = (directory.into(), [namespace; 32]);
    Disk::persistent(DiskSettings { directory, namespace, max_bytes: Some(1 << 20) }).unwrap()
}

fn store(disk: &Disk, namespace: u8) {
    for (index, key) in KEYS.into_iter().enumerate() {
        assert!(disk.put([key; 32], payload(namespace, key), (index >= FILES).then_some([key - 1; 32])));
    }
    disk.flush(PATIENCE);
}

fn read(disk: &Disk) -> [bool; 4] {
    KEYS.map(|key| {
        let mut bytes = vec![0; 7];
        let is_found = disk.read(&[key; 32], &mut bytes);
        assert_eq!(bytes, if is_found { payload(OWN, key) } else { Vec::new() }, "a blob was misread");
        is_found
    })
}

/// The cache's own files, the other namespace's, and the ledger.
fn files(directory: &Path) -> Vec<PathBuf> {
    let name = |byte: u8| format!("{byte:02x}").repeat(32);
    let segments = [OWN, OTHER].into_iter().flat_map(|namespace| {
        KEYS[..FILES].iter().map(move |&key| format!("{}/{}.riffle", name(namespace), name(key)))
    });
    segments.chain(["riffle.ledger".into()]).map(|file| directory.join(file)).collect()
}

/// The cache may have deleted any file by now.
fn damage(corruption: u8, path: &Path, at: usize, byte: u8, files: &[PathBuf]) {
    let mut bytes = fs::read(path).unwrap_or_default();
    let another = || fs::read(&files[usize::from(byte) % files.len()]).unwrap_or_default();
    match corruption {
        3 => return drop(fs::remove_file(path)),
        4 => return drop(fs::rename(path, path.with_extension("riffle-part"))),
        5 => {
            let capitals = path.with_file_name(path.file_stem().unwrap().to_ascii_uppercase());
            return drop(fs::rename(path, capitals.with_extension("riffle")));
        }
        6 => bytes.iter_mut().skip(at).take(1).for_each(|old| *old ^= byte),
        7 => bytes.resize(at, byte),
        8 => bytes.iter_mut().skip(at).take(byte.into()).for_each(|old| *old = 0),
        9 => bytes = bytes.into_iter().take(at).chain(another().into_iter().skip(at)).collect(),
        _ => {
            // A ledger that is whole, and wrong.
            let [total, revision] = [at as u8, byte].map(|byte| u64::from_le_bytes([byte; 8]));
            bytes = [total, revision, !(total ^ revision)].map(u64::to_le_bytes).concat();
        }
    }
    fs::write(path, bytes).unwrap();
}

/// True if some blob could still be read.
fn check(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let (directory, files) = (folder.path(), files(folder.path()));
    let restart = |disk: Disk| {
        drop(disk);
        open(directory, OWN)
    };
    store(&open(directory, OTHER), OTHER);
    let (mut disk, mut is_damaged) = (open(directory, OWN), vec![false; files.len()]);
    store(&disk, OWN);
    assert!(files.iter().all(|file| file.exists()), "{directory:?} was not filled: is its volume full?");

    for &[corruption, file, at, byte] in input.as_chunks().0.iter().take(MAX_ACCIDENTS) {
        let file = usize::from(file) % files.len();
        match corruption % ACCIDENTS {
            0 => _ = read(&disk),
            1 => store(&disk, OWN),
            2 => disk = restart(disk),
            corruption => {
                is_damaged[file] = true;
                let at = usize::from(at).checked_sub(USED_HEAD).map_or(at.into(), |rest| PAYLOADS + 4 * rest);
                damage(corruption, &files[file], at, byte, &files);
            }
        }
    }
    disk = restart(disk);
    let found = read(&disk);
    assert!(
        (0..KEYS.len()).all(|index| found[index] || is_damaged[index.min(FILES - 1)]),
        "a sound blob is lost"
    );
    disk = restart(disk);
    store(&disk, OWN);
    assert_eq!(read(&disk), [true; 4], "a lost blob cannot be stored again");
    found.contains(&true)
}
