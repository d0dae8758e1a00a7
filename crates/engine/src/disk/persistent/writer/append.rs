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
use crate::disk::persistent::segment::{self, Contents, MAX_BLOBS};

impl Writer {
    /// Returns the name of the segment that now holds the blob.
    pub(super) fn write(&mut self, key: &Key, after: Option<Key>, payload: &[u8]) -> io::Result<Arc<Key>> {
        let slot = segment::slot(&self.shared.namespace, key, payload);
        let mut lock = DirectoryLock::lock(&self.directory)?;
        let cached = self.make_room(&mut lock, segment::file_bytes(payload.len()))?;
        // The files decide, since the index may not show what another process has done to them.
        let list = |name: Arc<Key>| {
            let contents = segment::list(&self.shared.path(&name), &self.shared.namespace, &name).ok()?;
            Some((name, contents))
        };
        let previous = after.and_then(|after| self.shared.lock().stored.get(&after).cloned()).and_then(list);
        let holder = previous.as_ref().filter(|(_, contents)| contents.keys.contains(key));
        if let Some(name) = holder.map(|(name, _)| Arc::clone(name)).or_else(|| Some(list(Arc::new(*key))?.0))
        {
            return Ok(name);
        }
        // Eviction takes whole segments, so none may be a large part of the limit.
        let open = previous.filter(|(_, Contents { keys, end })| {
            keys.last() == after.as_ref()
                && keys.len() < MAX_BLOBS
                && end + payload.len() as u64 <= self.limit / SLACK
        });
        let size = if open.is_some() { payload.len() as u64 } else { segment::file_bytes(payload.len()) };
        self.record_usage(&mut lock, cached + size)?;
        let used = self.shared.lock().touches.remove(key).unwrap_or_else(SystemTime::now);
        let outcome = match open {
            Some((name, contents)) => self.append(&name, &contents, &slot, payload, used).map(|()| name),
            None => self.create(key, &slot, payload, used).map(|()| Arc::new(*key)),
        };
        if outcome.is_err() {
            self.record_usage(&mut lock, cached)?;
        }
        outcome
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
