//! Remembers the tokens of recent spans of text, since a client resends its whole conversation.

use std::sync::{Mutex, PoisonError};

use ahash::HashMap;

/// For each of two generations. One holds about half a million tokens with their text.
const GENERATION_BYTES: usize = 4 << 20;
/// A generous figure for an entry's slot in the table and its allocations' headers.
const ENTRY_BYTES: usize = 192;

/// Everything that a span's tokens depend on, and who may learn that they were remembered.
#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    pub text: Box<str>,
    /// Some tokenizers add a space only at the very start of a text.
    pub is_first: bool,
    pub salt: Box<[u8]>,
}

#[derive(Default)]
pub struct Memo(Mutex<Generations>);

/// When `young` is full it replaces `old`, so whatever went unused for that long is forgotten.
#[derive(Default)]
struct Generations {
    young: HashMap<Key, Box<[u32]>>,
    young_bytes: usize,
    old: HashMap<Key, Box<[u32]>>,
    old_bytes: usize,
}

impl Memo {
    /// Appends the span's tokens to `ids`, and says whether it knew them.
    pub fn recall(&self, key: &Key, ids: &mut Vec<u32>) -> bool {
        let mut generations = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = generations.young.get(key) {
            ids.extend_from_slice(known);
            return true;
        }
        let Some((key, known)) = generations.old.remove_entry(key) else { return false };
        generations.old_bytes -= entry_bytes(&key, &known);
        ids.extend_from_slice(&known);
        generations.insert(key, known);
        true
    }

    pub fn remember(&self, key: Key, ids: &[u32]) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(key, ids.into());
    }

    pub fn bytes(&self) -> usize {
        let generations = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        generations.young_bytes + generations.old_bytes
    }
}

fn entry_bytes(key: &Key, ids: &[u32]) -> usize {
    ENTRY_BYTES + key.text.len() + key.salt.len() + size_of_val(ids)
}

impl Generations {
    fn insert(&mut self, key: Key, ids: Box<[u32]>) {
        let bytes = entry_bytes(&key, &ids);
        if bytes > GENERATION_BYTES {
            return;
        }
        if self.young_bytes + bytes > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.old_bytes = std::mem::take(&mut self.young_bytes);
        }
        self.young_bytes += bytes;
        self.young.insert(key, ids);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: impl ToString) -> Key {
        Key { text: text.to_string().into(), is_first: false, salt: [].into() }
    }

    fn knows(memo: &Memo, key: Key) -> bool {
        memo.recall(&key, &mut Vec::new())
    }

    #[test]
    fn spans_in_use_stay_and_the_rest_are_forgotten() {
        let (memo, tenth) = (Memo::default(), vec![0; GENERATION_BYTES / 10 / size_of::<u32>()]);
        memo.remember(key("in use"), &[7]);
        for number in 0..50 {
            memo.remember(key(number), &tenth);
            let mut ids = vec![6];
            assert!(memo.recall(&key("in use"), &mut ids));
            assert_eq!(ids, [6, 7]);
        }
        assert!((0..30).all(|number| !knows(&memo, key(number))));
        assert!(knows(&memo, key(49)));
        let generations = memo.0.lock().unwrap();
        let held: usize =
            generations.young.iter().chain(&generations.old).map(|(key, ids)| entry_bytes(key, ids)).sum();
        drop(generations);
        assert!(memo.bytes() == held && held <= 2 * GENERATION_BYTES);
    }

    #[test]
    fn an_oversized_span_is_not_kept() {
        let memo = Memo::default();
        memo.remember(key("large"), &vec![0; GENERATION_BYTES / size_of::<u32>()]);
        assert!(!knows(&memo, key("large")));
    }

    #[test]
    fn a_span_is_known_only_under_its_own_salt() {
        let memo = Memo::default();
        memo.remember(key("secret"), &[1]);
        assert!(!knows(&memo, Key { salt: [1].into(), ..key("secret") }));
    }
}
