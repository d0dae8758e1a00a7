//! Which blocks of the file hold each blob, and the order in which blobs are evicted.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::blocks::BlockAllocator;
use crate::disk::{DiskStats, Key};

#[derive(Default)]
pub struct BlobIndex {
    pub blocks: BlockAllocator,
    /// By partition number. A closed partition is removed.
    pub partitions: BTreeMap<u64, PartitionIndex>,
    /// Numbers the partitions, and orders the uses of blobs.
    clock: u64,
}

/// One partition's blobs.
#[derive(Default)]
pub struct PartitionIndex {
    pub blobs: HashMap<Key, IndexedBlob>,
    /// The blobs that have been written, by their last use.
    by_use: BTreeMap<u64, Key>,
    /// A key stays at the front until its write has ended.
    pub queue: VecDeque<Key>,
    pub queued_bytes: usize,
    /// How many blobs have ever been queued.
    pub revision: u64,
    most: usize,
    pub stats: DiskStats,
}

pub struct IndexedBlob {
    pub location: Location,
    used: u64,
}

#[derive(Clone, PartialEq)]
pub enum Location {
    Queued(Arc<Vec<u8>>),
    Written { blocks: Vec<u32>, len: usize, checksum: u64 },
}

impl BlobIndex {
    pub fn add_partition(&mut self, most: usize) -> u64 {
        self.clock += 1;
        self.partitions.insert(self.clock, PartitionIndex { most, ..PartitionIndex::default() });
        self.clock
    }

    pub fn remove_partition(&mut self, owner: u64) {
        let blobs =
            self.partitions.remove(&owner).into_iter().flat_map(|entries| entries.blobs.into_values());
        blobs.for_each(|blob| self.blocks.put_back(blob.location.blocks()));
    }

    pub fn get(&self, owner: u64, key: &Key) -> Option<&Location> {
        Some(&self.partitions.get(&owner)?.blobs.get(key)?.location)
    }

    pub fn touch(&mut self, owner: u64, key: &Key) {
        let Some(PartitionIndex { blobs, by_use, .. }) = self.partitions.get_mut(&owner) else { return };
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
        let own = self.partitions.get(&owner)?;
        if let Some((_, &oldest)) = own.by_use.first_key_value().filter(|_| own.by_use.len() >= own.most) {
            self.remove(owner, &oldest);
        }
        if self.blocks.end() > room {
            self.clear_beyond(room);
        }
        while self.blocks.in_use() > allowed {
            let oldest = |(&owner, entries): (&u64, &PartitionIndex)| {
                entries.by_use.first_key_value().map(|(&used, &key)| (used, owner, key))
            };
            let (_, owner, key) = self.partitions.iter().filter_map(oldest).min()?;
            self.remove(owner, &key);
        }
        Some(self.blocks.take(count))
    }

    /// Something else has filled the volume, and only the end of a file can be given back.
    fn clear_beyond(&mut self, room: u32) {
        let mut evicted = Vec::new();
        for (&owner, entries) in &self.partitions {
            let beyond =
                entries.blobs.iter().filter(|(_, blob)| blob.location.blocks().last() >= Some(&room));
            evicted.extend(beyond.map(|(&key, _)| (owner, key)));
        }
        evicted.iter().for_each(|(owner, key)| self.remove(*owner, key));
    }

    /// Ends the write at the front of a partition's queue. With no `location`, the write has failed.
    pub fn finish_write(&mut self, owner: u64, len: usize, location: Option<Location>) {
        let entries = self.partitions.get_mut(&owner);
        let Some((key, entries)) = entries.and_then(|entries| Some((entries.queue.pop_front()?, entries)))
        else {
            return location.iter().for_each(|location| self.blocks.put_back(location.blocks()));
        };
        entries.queued_bytes -= len;
        if let Some((IndexedBlob { used, .. }, location)) = entries.blobs.remove(&key).zip(location) {
            entries.blobs.insert(key, IndexedBlob { location, used });
            entries.by_use.insert(used, key);
            entries.stats.writes += 1;
        }
    }

    /// Only for a blob that is written.
    pub fn remove(&mut self, owner: u64, key: &Key) {
        let Some(entries) = self.partitions.get_mut(&owner) else { return };
        if let Some(blob) = entries.blobs.remove(key) {
            entries.by_use.remove(&blob.used);
            self.blocks.put_back(blob.location.blocks());
        }
    }
}

impl PartitionIndex {
    /// The caller must touch the blob next, to give it a place in the order of use.
    pub fn enqueue(&mut self, key: Key, bytes: Vec<u8>) {
        self.queued_bytes += bytes.len();
        self.blobs.insert(key, IndexedBlob { location: Location::Queued(Arc::new(bytes)), used: 0 });
        self.queue.push_back(key);
        self.revision += 1;
    }

    pub fn written(&self) -> usize {
        self.by_use.len()
    }
}

impl Location {
    /// Ascending.
    fn blocks(&self) -> &[u32] {
        match self {
            Self::Queued(_) => &[],
            Self::Written { blocks, .. } => blocks,
        }
    }
}
