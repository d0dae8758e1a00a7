//! One model's use of the temporary file, with the thread that writes for it.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use twox_hash::XxHash3_128;

use super::TemporaryFile;
use super::blocks::{self, BLOCK_BYTES};
use super::index::{BlobIndex, Location};
use crate::disk::store::{DiskStats, Key, MAX_QUEUED_BYTES, Store};

pub struct Partition {
    file: Arc<TemporaryFile>,
    number: u64,
    max_entries: usize,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Partition {
    pub fn open(file: Arc<TemporaryFile>, max_entries: usize) -> io::Result<Self> {
        let (number, shared) = (file.lock().add_partition(max_entries), Arc::clone(&file));
        let mut partition = Self { file, number, max_entries, writer: Mutex::default() };
        let writer =
            thread::Builder::new().name("riffle-disk".into()).spawn(move || write_all(&shared, number))?;
        partition.writer = Mutex::new(Some(writer));
        Ok(partition)
    }

    fn read_from(&self, location: &Location, into: &mut Vec<u8>) -> io::Result<()> {
        match location {
            Location::Queued(bytes) => into.clone_from(bytes),
            Location::Written { blocks, len, checksum: expected } => {
                into.resize(*len, 0);
                blocks::read(&self.file.file, blocks, into)?;
                if checksum(into) != *expected {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "it is damaged"));
                }
            }
        }
        Ok(())
    }
}

/// The writer thread's loop. Returns when the partition is closed.
fn write_all(file: &TemporaryFile, number: u64) {
    loop {
        let is_idle =
            |index: &mut BlobIndex| index.partitions.get(&number).is_some_and(|own| own.queue.is_empty());
        let index = file.wait_while(Duration::MAX, is_idle);
        let Some(own) = index.partitions.get(&number) else { return };
        let Some(Location::Queued(bytes)) = own.queue.front().and_then(|key| index.get(number, key)).cloned()
        else {
            continue;
        };
        drop(index);
        let (len, checksum) = (bytes.len(), checksum(&bytes));
        let written = file.write(number, &bytes).inspect_err(|error| {
            report(file, number, "cannot write; what does not reach the disk will be computed again", error);
        });
        drop(bytes);
        file.lock().finish_write(
            number,
            len,
            written.ok().map(|blocks| Location::Written { blocks, len, checksum }),
        );
        file.changed.notify_all();
    }
}

/// Detects damage, and blocks that were given to another blob while they were being read.
fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_128::oneshot(bytes) as u64
}

/// Counts every failure, and logs the first.
fn report(file: &TemporaryFile, number: u64, what: &str, error: &io::Error) {
    let errors = file.lock().partitions.get_mut(&number).map(|own| {
        own.stats.errors += 1;
        own.stats.errors
    });
    if errors == Some(1) {
        tracing::warn!("disk cache: {what}: {error}");
    }
}

impl Store for Partition {
    fn contains(&self, key: &Key) -> bool {
        self.file.lock().get(self.number, key).is_some()
    }

    fn revision(&self) -> u64 {
        self.file.lock().partitions.get(&self.number).map_or(0, |own| own.revision)
    }

    fn put(&self, key: Key, bytes: Vec<u8>, _: Option<Key>) -> bool {
        let mut index = self.file.lock();
        let Some(own) = index.partitions.get_mut(&self.number) else { return false };
        if !own.blobs.contains_key(&key) {
            if self.share(bytes.len(), true) > 1.0 || own.queued_bytes + bytes.len() > MAX_QUEUED_BYTES {
                return false;
            }
            own.enqueue(key, bytes);
            self.file.changed.notify_all();
        }
        index.touch(self.number, &key);
        true
    }

    fn queued_bytes(&self) -> usize {
        self.file.lock().partitions.get(&self.number).map_or(0, |own| own.queued_bytes)
    }

    fn read(&self, key: &Key, into: &mut Vec<u8>) -> bool {
        let location = self.file.lock().get(self.number, key).cloned();
        let outcome = location.as_ref().map(|location| self.read_from(location, into));
        let mut index = self.file.lock();
        match outcome {
            Some(Ok(())) => {
                index.touch(self.number, key);
                index.partitions.entry(self.number).and_modify(|own| own.stats.reads += 1);
                return true;
            }
            // A blob that was evicted meanwhile is only missing.
            Some(Err(error)) if index.get(self.number, key) == location.as_ref() => {
                index.remove(self.number, key);
                drop(index);
                report(&self.file, self.number, "a block cannot be read, and will be computed again", &error);
            }
            _ => {}
        }
        into.clear();
        false
    }

    fn touch(&self, key: &Key) {
        self.file.lock().touch(self.number, key);
    }

    fn flush(&self, timeout: Duration) {
        let is_busy = |index: &mut BlobIndex| {
            index.partitions.get(&self.number).is_some_and(|own| !own.queue.is_empty())
        };
        drop(self.file.wait_while(timeout, is_busy));
    }

    fn share(&self, bytes: usize, _: bool) -> f64 {
        (bytes.next_multiple_of(BLOCK_BYTES) as f64 / self.file.limit as f64)
            .max(1.0 / self.max_entries as f64)
    }

    fn is_persistent(&self) -> bool {
        false
    }

    fn close(&self) {
        self.file.lock().remove_partition(self.number);
        self.file.changed.notify_all();
        if let Some(writer) = self.writer.lock().ok().and_then(|mut writer| writer.take()) {
            drop(writer.join());
            let _guard = self.file.writing.lock().unwrap_or_else(PoisonError::into_inner);
            // If this fails, the free blocks stay for later writes.
            drop(self.file.truncate());
        }
    }

    fn stats(&self) -> DiskStats {
        let index = self.file.lock();
        let own = index
            .partitions
            .get(&self.number)
            .map(|own| DiskStats { entries: own.written() as u64, ..own.stats });
        let bytes = index.blocks.in_use() as u64 * BLOCK_BYTES as u64;
        DiskStats { bytes, limit: self.file.limit, ..own.unwrap_or_default() }
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.close();
    }
}
