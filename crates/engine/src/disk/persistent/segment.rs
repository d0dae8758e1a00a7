//! A segment: one file, with a header, a table of fixed size, and then the payloads of up to 64 blobs.
//!
//! Nothing sound in a segment is ever changed, so it can be read without the directory's lock. A payload is written before its
//! slot in the table, so a kill leaves at worst some bytes that no slot claims. There is no fsync: whatever a
//! power cut does to the file, its checksums find.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use twox_hash::XxHash3_128;

use super::Key;

const MAGIC: [u8; 12] = *b"riffle-cache";
const VERSION: u32 = 3;
/// The header has this size too, so that no slot lies in two sectors.
pub const SLOT_BYTES: usize = 64;
pub const MAX_BLOBS: usize = 64;
/// The header and the table.
pub const HEAD_BYTES: usize = (1 + MAX_BLOBS) * SLOT_BYTES;

type Slot = [u8; SLOT_BYTES];
const EMPTY: Slot = [0; SLOT_BYTES];

/// What a segment holds.
pub struct Contents {
    pub keys: Vec<Key>,
    /// Where the last payload ends.
    pub end: u64,
    /// The table has something after the slots of `keys`, as when a power cut keeps a slot but not its payload.
    pub is_torn: bool,
}

struct Record {
    key: Key,
    offset: u64,
    len: u64,
    checksum: [u8; 16],
}

/// The size of a segment with one blob, which is the most that a blob adds to the directory.
pub fn file_bytes(payload_bytes: usize) -> u64 {
    (HEAD_BYTES + payload_bytes) as u64
}

/// The start of a new segment, whose first payload follows.
pub fn head(namespace: &[u8; 32], first_slot: &[u8]) -> Vec<u8> {
    let mut head = [&header(namespace), first_slot].concat();
    head.resize(HEAD_BYTES, 0);
    head
}

pub fn slot_offset(index: usize) -> u64 {
    ((1 + index) * SLOT_BYTES) as u64
}

pub fn slot(namespace: &[u8; 32], key: &Key, payload: &[u8]) -> Slot {
    seal(namespace, key, payload.len() as u64, &checksum(payload))
}

fn header(namespace: &[u8; 32]) -> Slot {
    join(&[&MAGIC, &VERSION.to_le_bytes(), namespace, &[0; 16]])
}

/// A slot's own checksum covers the namespace, so that the header of one file never vouches for the rest of
/// another.
fn seal(namespace: &[u8; 32], key: &Key, len: u64, payload_checksum: &[u8; 16]) -> Slot {
    let fields = [&namespace[..], key, &len.to_le_bytes(), payload_checksum].concat();
    join(&[&fields[namespace.len()..], &checksum(&fields)[..8]])
}

fn join(fields: &[&[u8]]) -> Slot {
    fields.concat().try_into().expect("the fields fill a slot")
}

/// Against accidents only, as nobody else can write the file. A cryptographic hash would take longer
/// than the read.
fn checksum(bytes: &[u8]) -> [u8; 16] {
    XxHash3_128::oneshot(bytes).to_le_bytes()
}

/// Lists the sound leading slots of the segment called `name`, without checking their payloads. Only under the
/// directory's lock. A segment with none, or another version of the format, is `InvalidData`.
pub fn list(path: &Path, namespace: &[u8; 32], name: &Key) -> io::Result<Contents> {
    let (table, file_len) = read_table(&mut File::open(path)?, path, namespace)?;
    let records = Vec::from_iter(records(&table, file_len, path, namespace).map_while(Result::ok));
    let last = records.last().filter(|_| records[0].key == *name).ok_or_else(|| damaged(path))?;
    Ok(Contents {
        keys: records.iter().map(|record| record.key).collect(),
        end: last.offset + last.len,
        is_torn: table[records.len()..].iter().any(|slot| *slot != EMPTY),
    })
}

/// Removes whatever follows `contents`, in the table and after the payloads. Only under the directory's lock,
/// without which that might be an append in progress.
pub fn trim(file: &mut File, contents: &Contents) -> io::Result<()> {
    file.seek(SeekFrom::Start(slot_offset(contents.keys.len())))?;
    file.write_all([EMPTY; MAX_BLOBS][contents.keys.len()..].as_flattened())?;
    file.set_len(contents.end)
}

/// Fills the empty `payload`. Damage of any kind is `InvalidData`.
pub fn read(path: &Path, namespace: &[u8; 32], key: &Key, payload: &mut Vec<u8>) -> io::Result<()> {
    let mut file = File::open(path)?;
    let (table, file_len) = read_table(&mut file, path, namespace)?;
    // Later slots are not checked, since one of them may be half written.
    let ends_search = |record: &io::Result<Record>| !record.as_ref().is_ok_and(|record| record.key != *key);
    // The segment may have been evicted, and begun again under the same name.
    let record =
        records(&table, file_len, path, namespace).find(ends_search).ok_or(ErrorKind::NotFound)??;
    payload.try_reserve_exact(record.len as usize)?;
    file.seek(SeekFrom::Start(record.offset))?;
    file.take(record.len).read_to_end(payload)?;
    if checksum(payload) == record.checksum { Ok(()) } else { Err(damaged(path)) }
}

/// Also returns the file's length.
fn read_table(file: &mut File, path: &Path, namespace: &[u8; 32]) -> io::Result<([Slot; MAX_BLOBS], u64)> {
    let mut slots = [EMPTY; 1 + MAX_BLOBS];
    let outcome = file.read_exact(slots.as_flattened_mut());
    outcome.map_err(|error| if error.kind() == ErrorKind::UnexpectedEof { damaged(path) } else { error })?;
    let [own_header, table @ ..] = slots;
    if own_header != header(namespace) {
        return Err(damaged(path));
    }
    // Measured after the table is read, so that it includes every payload that has a slot there.
    Ok((table, file.metadata()?.len()))
}

/// Checks each slot as it is reached.
fn records(
    table: &[Slot],
    file_len: u64,
    path: &Path,
    namespace: &[u8; 32],
) -> impl Iterator<Item = io::Result<Record>> {
    let mut end = HEAD_BYTES as u64;
    table.iter().copied().take_while(|slot| *slot != EMPTY).map(move |slot| {
        let (key, len, checksum) = (field(&slot, 0), u64::from_le_bytes(field(&slot, 32)), field(&slot, 40));
        let offset = end;
        end = end.saturating_add(len);
        let is_sound = slot == seal(namespace, &key, len, &checksum) && end <= file_len;
        is_sound.then_some(Record { key, offset, len, checksum }).ok_or_else(|| damaged(path))
    })
}

fn field<const N: usize>(slot: &Slot, at: usize) -> [u8; N] {
    *slot[at..].first_chunk().expect("a field lies within its slot")
}

pub fn damaged(path: &Path) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{} is damaged", path.display()))
}
