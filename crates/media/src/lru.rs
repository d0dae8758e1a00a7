//! Keeps what was used last. There are at most a few thousand entries, so it scans.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::Digest;

pub struct Lru<T> {
    limit: usize,
    /// With their weights, the most recently used first.
    entries: Mutex<VecDeque<(Digest, usize, T)>>,
}

impl<T: Clone> Lru<T> {
    pub fn new(limit: usize) -> Self {
        Self { limit, entries: Mutex::default() }
    }

    pub fn get(&self, key: &Digest) -> Option<T> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let index = entries.iter().position(|entry| entry.0 == *key)?;
        let entry = entries.remove(index)?;
        entries.push_front(entry);
        Some(entries[0].2.clone())
    }

    pub fn weight(&self) -> usize {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner).iter().map(|entry| entry.1).sum()
    }

    /// The newest entry stays, whatever it weighs.
    pub fn insert(&self, key: Digest, weight: usize, value: T) {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let mut total = weight;
        entries.retain(|entry| {
            entry.0 != key && {
                total += entry.1;
                total <= self.limit
            }
        });
        entries.push_front((key, weight, value));
    }
}

#[test]
fn the_least_recently_used_make_room() {
    let lru = Lru::new(3);
    let kept = || (0..5).filter_map(|key| lru.get(&[key; 32])).collect::<Vec<_>>();
    (0..3).for_each(|key| lru.insert([key; 32], 1, key));
    lru.get(&[0; 32]);
    lru.insert([3; 32], 1, 3);
    lru.insert([3; 32], 1, 3);
    assert_eq!((kept(), lru.weight()), (vec![0, 2, 3], 3));
    lru.insert([4; 32], 9, 4);
    assert_eq!(kept(), [4]);
}
