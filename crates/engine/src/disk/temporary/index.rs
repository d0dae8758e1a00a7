//! Which blocks hold which blob, and which blob goes next.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::blocks::Blocks;
use crate::disk::{DiskStats, Key};

#[derive(Default)]
pub struct Index {
    pub blocks: Blocks,
    /// By the number of their part. A part that is closed has none.
    pub parts: BTreeMap<u64, Entries>,
    /// Numbers the parts, and orders the uses of blobs.
    clock: u64,
}

/// One part's blobs.
#[derive(Default)]
pub struct Entries {
    pub blobs: HashMap<Key, Blob>,
    /// Those that are written, by their last use.
    by_use: BTreeMap<u64, Key>,
    /// A key stays at the front until its write has ended.
    pub queue: VecDeque<Key>,
    pub queued_bytes: usize,
    most: usize,
    pub stats: DiskStats,
}

pub struct Blob {
    pub place: Place,
    used: u64,
}

#[derive(Clone, PartialEq)]
pub enum Place {
    Queued(Arc<Vec<u8>>),
    Written { blocks: Vec<u32>, len: usize, checksum: u64 },
}

impl Index {
    pub fn add_part(&mut self, most: usize) -> u64 {
        self.clock += 1;
        self.parts.insert(self.clock, Entries { most, ..Entries::default() });
        self.clock
    }

    pub fn remove_part(&mut self, owner: u64) {
        let blobs = self.parts.remove(&owner).into_iter().flat_map(|entries| entries.blobs.into_values());
        blobs.for_each(|blob| self.blocks.put_back(blob.place.blocks()));
    }

    pub fn get(&self, owner: u64, key: &Key) -> Option<&Place> {
        Some(&self.parts.get(&owner)?.blobs.get(key)?.place)
    }

    pub fn touch(&mut self, owner: u64, key: &Key) {
        let Some(Entries { blobs, by_use, .. }) = self.parts.get_mut(&owner) else { return };
        let Some(blob) = blobs.get_mut(key) else { return };
        self.clock += 1;
        if by_use.remove(&std::mem::replace(&mut blob.used, self.clock)).is_some() {
            by_use.insert(self.clock, *key);
        }
    }

    /// Evicts until `count` more blocks fit among the first `room`, and takes them. If even an empty file
    /// would have no room, what is there is worth keeping.
    pub fn allocate(&mut self, owner: u64, count: usize, room: u32) -> Option<Vec<u32>> {
        let allowed = (room as usize).checked_sub(count)?;
        let own = self.parts.get(&owner)?;
        if let Some((_, &oldest)) = own.by_use.first_key_value().filter(|_| own.by_use.len() >= own.most) {
            self.remove(owner, &oldest);
        }
        if self.blocks.end() > room {
            self.clear_beyond(room);
        }
        while self.blocks.in_use() > allowed {
            let oldest = |(&owner, entries): (&u64, &Entries)| {
                entries.by_use.first_key_value().map(|(&used, &key)| (used, owner, key))
            };
            let (_, owner, key) = self.parts.iter().filter_map(oldest).min()?;
            self.remove(owner, &key);
        }
        Some(self.blocks.take(count))
    }

    /// Something else has filled the volume, and only the end of a file can be given back.
    fn clear_beyond(&mut self, room: u32) {
        let mut doomed = Vec::new();
        for (&owner, entries) in &self.parts {
            let beyond = entries.blobs.iter().filter(|(_, blob)| blob.place.blocks().last() >= Some(&room));
            doomed.extend(beyond.map(|(&key, _)| (owner, key)));
        }
        doomed.iter().for_each(|(owner, key)| self.remove(*owner, key));
    }

    /// Ends the write at the front of a part's queue. With no `place` it has failed.
    pub fn finish_write(&mut self, owner: u64, len: usize, place: Option<Place>) {
        let entries = self.parts.get_mut(&owner);
        let Some((key, entries)) = entries.and_then(|entries| Some((entries.queue.pop_front()?, entries)))
        else {
            return place.iter().for_each(|place| self.blocks.put_back(place.blocks()));
        };
        entries.queued_bytes -= len;
        if let Some((Blob { used, .. }, place)) = entries.blobs.remove(&key).zip(place) {
            entries.blobs.insert(key, Blob { place, used });
            entries.by_use.insert(used, key);
            entries.stats.writes += 1;
        }
    }

    /// Only for a blob that is written.
    pub fn remove(&mut self, owner: u64, key: &Key) {
        let Some(entries) = self.parts.get_mut(&owner) else { return };
        if let Some(blob) = entries.blobs.remove(key) {
            entries.by_use.remove(&blob.used);
            self.blocks.put_back(blob.place.blocks());
        }
    }
}

impl Entries {
    /// The caller touches it next, which gives it its place in the order of use.
    pub fn enqueue(&mut self, key: Key, bytes: Vec<u8>) {
        self.queued_bytes += bytes.len();
        self.blobs.insert(key, Blob { place: Place::Queued(Arc::new(bytes)), used: 0 });
        self.queue.push_back(key);
    }

    pub fn written(&self) -> usize {
        self.by_use.len()
    }
}

impl Place {
    /// Ascending.
    fn blocks(&self) -> &[u32] {
        match self {
            Self::Queued(_) => &[],
            Self::Written { blocks, .. } => blocks,
        }
    }
}
