//! Writes a blob at the end of the segment whose last blob it follows, or else as the start of a new one.
//!
//! So a segment is one unbranched run of a conversation, and a branch never keeps another's blobs from
//! eviction beyond the segment in which the two part.

use std::fs;
use std::io::{self, Seek, SeekFrom};
use std::sync::Arc;
use std::time::SystemTime;

use super::{SLACK, Writer};
use crate::disk::Key;
use crate::disk::persistent::directory_lock::DirectoryLock;
use crate::disk::persistent::folder;
use crate::disk::persistent::segment::{self, Contents, HEAD_BYTES, MAX_BLOBS};

/// Eviction takes whole segments, so none may be a large part of the limit.
fn max_segment_bytes(limit: u64) -> u64 {
    limit / SLACK
}

/// How many blobs of one size fill a segment.
pub fn blobs_per_segment(limit: u64, payload_bytes: usize) -> usize {
    let room = max_segment_bytes(limit).saturating_sub(HEAD_BYTES as u64);
    (room / payload_bytes.max(1) as u64).clamp(1, MAX_BLOBS as u64) as usize
}

impl Writer {
    /// Returns the name and the size of the segment that now holds the blob.
    pub(super) fn write(
        &mut self,
        key: &Key,
        after: Option<Key>,
        payload: &[u8],
    ) -> io::Result<(Arc<Key>, u64)> {
        let (len, file_bytes) = (payload.len() as u64, segment::file_bytes(payload.len()));
        let slot = segment::slot(&self.shared.namespace, key, payload);
        let mut lock = DirectoryLock::lock(&self.directory)?;
        let cached = self.make_room(&mut lock, file_bytes)?;
        // The files decide, since the index may not show what another process has done to them.
        let list = |name: Arc<Key>| {
            let contents = segment::list(&self.shared.path(&name), &self.shared.namespace, &name).ok()?;
            Some((name, contents))
        };
        let previous = after.and_then(|after| self.shared.lock().stored.get(&after).cloned()).and_then(list);
        if let Some((name, contents)) = previous.as_ref().filter(|(_, contents)| contents.keys.contains(key))
        {
            return Ok((Arc::clone(name), contents.end));
        }
        if let Some((name, contents)) = list(Arc::new(*key)) {
            return Ok((name, contents.end));
        }
        let open = previous.filter(|(_, Contents { keys, end, is_torn })| {
            keys.last() == after.as_ref()
                && keys.len() < MAX_BLOBS
                && end + len <= max_segment_bytes(self.limit)
                && !is_torn
        });
        let used = self.shared.lock().touches.remove(key).unwrap_or_else(SystemTime::now);
        if let Some((name, contents)) = open {
            self.record_usage(&mut lock, cached + len)?;
            // A segment that cannot be written to need not end the run.
            if self.append(&name, &contents, &slot, payload, used).is_ok() {
                return Ok((name, contents.end + len));
            }
        }
        self.record_usage(&mut lock, cached + file_bytes)?;
        let outcome = self.create(key, &slot, payload, used);
        if outcome.is_err() {
            self.record_usage(&mut lock, cached)?;
        }
        outcome.map(|()| (Arc::new(*key), file_bytes))
    }

    fn append(
        &self,
        name: &Key,
        contents: &Contents,
        slot: &[u8],
        payload: &[u8],
        used: SystemTime,
    ) -> io::Result<()> {
        let mut file = folder::private().open(self.shared.path(name))?;
        let last_used = file.metadata()?.modified()?;
        let writes = [(contents.end, payload), (segment::slot_offset(contents.keys.len()), slot)];
        let outcome = writes.into_iter().try_for_each(|(offset, bytes)| {
            file.seek(SeekFrom::Start(offset))?;
            self.volume.write(&mut file, bytes)
        });
        if outcome.is_err() {
            drop(file.set_len(contents.end));
        }
        // If this fails, the segment is only evicted out of turn.
        drop(file.set_modified(used.max(last_used)));
        outcome
    }

    fn create(&self, name: &Key, slot: &[u8], payload: &[u8], used: SystemTime) -> io::Result<()> {
        let path = self.shared.path(name);
        let part = path.with_extension(folder::PART);
        let outcome = folder::create(&self.shared.folder).and_then(|()| {
            let mut file = folder::private().create(true).truncate(true).open(&part)?;
            self.volume.write(&mut file, &segment::head(&self.shared.namespace, slot))?;
            self.volume.write(&mut file, payload)?;
            file.set_modified(used)?;
            drop(file);
            fs::rename(&part, &path)
        });
        outcome.inspect_err(|_| drop(fs::remove_file(&part)))
    }
}
