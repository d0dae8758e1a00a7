//! One blob's file: a header that says what it is, then the payload.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use twox_hash::XxHash3_128;

use super::Key;

const MAGIC: [u8; 12] = *b"riffle-cache";
const VERSION: u32 = 2;
pub const HEADER_BYTES: usize = 104;
const CHECKSUM_AT: usize = 88;

pub fn file_bytes(payload_bytes: usize) -> u64 {
    (HEADER_BYTES + payload_bytes) as u64
}

pub fn header(namespace: &[u8; 32], key: &Key, payload: &[u8]) -> Vec<u8> {
    let identity = identity(namespace, key, payload.len() as u64);
    [&identity[..], &checksum(&identity, payload)].concat()
}

fn identity(namespace: &[u8; 32], key: &Key, payload_bytes: u64) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), namespace, key, &payload_bytes.to_le_bytes()].concat()
}

/// Against accidents only, as nobody else can write the file. A cryptographic hash would take longer
/// than the read. It covers the identity, so that the start of one file never vouches for the rest of another.
fn checksum(identity: &[u8], payload: &[u8]) -> [u8; 16] {
    (XxHash3_128::oneshot(identity) ^ XxHash3_128::oneshot(payload)).to_le_bytes()
}

/// Fills the empty `payload`. Damage of any kind is `InvalidData`.
pub fn read(path: &Path, namespace: &[u8; 32], key: &Key, payload: &mut Vec<u8>) -> io::Result<()> {
    let damaged = || io::Error::new(ErrorKind::InvalidData, format!("{} is damaged", path.display()));
    let mut file = File::open(path)?;
    let payload_bytes = file.metadata()?.len().checked_sub(HEADER_BYTES as u64).ok_or_else(damaged)?;
    let mut header = [0; HEADER_BYTES];
    file.read_exact(&mut header)?;
    // Before allocating, so that only a length that was really written is believed.
    let (claimed, sum) = header.split_at(CHECKSUM_AT);
    if claimed != identity(namespace, key, payload_bytes) {
        return Err(damaged());
    }
    payload.try_reserve_exact(payload_bytes as usize)?;
    file.read_to_end(payload)?;
    if sum == checksum(claimed, payload) { Ok(()) } else { Err(damaged()) }
}
