//! Caches the tokens of recent spans of text, since a client resends its whole conversation.

use std::sync::Arc;

use riffle_media::WeightedLru;

/// About a million tokens with their text.
const CACHE_BYTES: usize = 8 << 20;
/// A larger span is not cached, since it would evict most of the others.
const LARGEST_ENTRY_BYTES: usize = CACHE_BYTES / 2;
/// A generous figure for an entry's slot in the table and its allocations' headers.
const ENTRY_BYTES: usize = 192;

/// Everything that a span's tokens depend on, and the request's cache salt.
#[derive(PartialEq, Eq, Hash)]
pub struct SpanKey {
    pub text: Box<str>,
    /// Some tokenizers add a space only at the very start of a text.
    pub is_first: bool,
    pub salt: Box<[u8]>,
}

pub struct SpanCache(WeightedLru<SpanKey, Arc<[u32]>>);

impl Default for SpanCache {
    fn default() -> Self {
        Self(WeightedLru::new(CACHE_BYTES))
    }
}

impl SpanCache {
    pub fn get(&self, key: &SpanKey) -> Option<Arc<[u32]>> {
        self.0.get(key)
    }

    pub fn insert(&self, key: SpanKey, ids: &[u32]) {
        let bytes = ENTRY_BYTES + key.text.len() + key.salt.len() + size_of_val(ids);
        if bytes <= LARGEST_ENTRY_BYTES {
            self.0.insert(key, bytes, ids.into());
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.weight()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: impl ToString) -> SpanKey {
        SpanKey { text: text.to_string().into(), is_first: false, salt: [].into() }
    }

    #[test]
    fn spans_in_use_stay_and_the_rest_are_forgotten() {
        let (cache, tenth) = (SpanCache::default(), vec![0; LARGEST_ENTRY_BYTES / 10 / size_of::<u32>()]);
        cache.insert(key("in use"), &[7]);
        for number in 0..50 {
            cache.insert(key(number), &tenth);
            assert_eq!(*cache.get(&key("in use")).unwrap(), [7]);
        }
        assert!((0..30).all(|number| cache.get(&key(number)).is_none()));
        assert!(cache.get(&key(49)).is_some());
        assert!((CACHE_BYTES * 9 / 10..=CACHE_BYTES).contains(&cache.bytes()));
    }

    #[test]
    fn an_oversized_span_is_not_kept() {
        let cache = SpanCache::default();
        cache.insert(key("large"), &vec![0; LARGEST_ENTRY_BYTES / size_of::<u32>()]);
        assert!(cache.get(&key("large")).is_none());
    }

    #[test]
    fn a_span_is_known_only_under_its_own_salt() {
        let cache = SpanCache::default();
        cache.insert(key("secret"), &[1]);
        assert!(cache.get(&SpanKey { salt: [1].into(), ..key("secret") }).is_none());
    }
}
