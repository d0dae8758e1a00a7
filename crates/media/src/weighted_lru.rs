//! An LRU cache that threads share, bounded by the total weight of its entries.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lru::LruCache;

pub struct WeightedLru<K, V> {
    limit: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    /// Each value comes with its weight.
    entries: LruCache<K, (usize, V), ahash::RandomState>,
    weight: usize,
}

impl<K: Hash + Eq, V: Clone> WeightedLru<K, V> {
    pub fn new(limit: usize) -> Self {
        let entries = LruCache::unbounded_with_hasher(ahash::RandomState::new());
        Self { limit, state: Mutex::new(State { entries, weight: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.lock().entries.get(key).map(|(_, value)| value.clone())
    }

    pub fn weight(&self) -> usize {
        self.lock().weight
    }

    /// Evicts other entries to make room. The new entry stays, even if it alone is over the limit.
    pub fn insert(&self, key: K, weight: usize, value: V) {
        let mut state = self.lock();
        state.weight -= state.entries.pop(&key).map_or(0, |(replaced, _)| replaced);
        while state.weight + weight > self.limit
            && let Some((_, (evicted, _))) = state.entries.pop_lru()
        {
            state.weight -= evicted;
        }
        state.entries.put(key, (weight, value));
        state.weight += weight;
    }

    fn lock(&self) -> MutexGuard<'_, State<K, V>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[test]
fn the_least_recently_used_make_room() {
    let lru = WeightedLru::new(3);
    let kept = || (0..5).filter_map(|key| lru.get(&[key; 32])).collect::<Vec<_>>();
    (0..3).for_each(|key| lru.insert([key; 32], 1, key));
    lru.get(&[0; 32]);
    lru.insert([3; 32], 1, 3);
    lru.insert([3; 32], 1, 3);
    assert_eq!((kept(), lru.weight()), (vec![0, 2, 3], 3));
    lru.insert([4; 32], 9, 4);
    assert_eq!(kept(), [4]);
}
