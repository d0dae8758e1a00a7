//! The KV cache's pages, with a reference count for each.

use std::collections::HashMap;

use crate::disk::Key;
use crate::free_list::FreeList;

pub struct PagePool {
    free: FreeList,
    counts: Vec<RefCounts>,
    /// The one page that holds each hashed full page of tokens. Whatever references a page also references
    /// the pages before it in the prefix.
    by_hash: HashMap<Key, u32>,
    /// How many pages running requests hold.
    running: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct RefCounts {
    requests: u32,
    entries: u32,
    /// How many of `entries` end in this page.
    last_pages: u32,
    hash: Option<Key>,
}

impl PagePool {
    pub fn new(total: usize) -> Self {
        Self {
            free: FreeList::new(total),
            counts: vec![RefCounts::default(); total],
            by_hash: HashMap::new(),
            running: 0,
        }
    }

    pub fn total(&self) -> usize {
        self.counts.len()
    }

    pub fn free_count(&self) -> usize {
        self.free.free_count()
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn is_running(&self, page: u32) -> bool {
        self.counts[page as usize].requests > 0
    }

    /// Whether some entry goes on beyond this page.
    pub fn is_continued(&self, page: u32) -> bool {
        let counts = &self.counts[page as usize];
        counts.entries > counts.last_pages
    }

    pub fn find(&self, key: &Key) -> Option<u32> {
        self.by_hash.get(key).copied()
    }

    /// Allocates a free page to a request.
    pub fn take(&mut self) -> Option<u32> {
        self.free.take().inspect(|&page| self.hold(page))
    }

    pub fn hold(&mut self, page: u32) {
        self.running += usize::from(!self.is_running(page));
        self.counts[page as usize].requests += 1;
    }

    pub fn release(&mut self, page: u32) {
        self.counts[page as usize].requests -= 1;
        self.running -= usize::from(!self.is_running(page));
        self.free_if_unused(page);
    }

    /// Registers a request's full page under its hash. If another page already has that hash, the request's
    /// page is replaced by that one.
    pub fn share(&mut self, page: &mut u32, key: Key) {
        let shared = *self.by_hash.entry(key).or_insert(*page);
        self.counts[shared as usize].hash = Some(key);
        self.hold(shared);
        self.release(std::mem::replace(page, shared));
    }

    pub fn add_entry(&mut self, pages: &[u32]) {
        pages.iter().for_each(|&page| self.counts[page as usize].entries += 1);
        self.counts[pages[pages.len() - 1] as usize].last_pages += 1;
    }

    /// Removes the last page of a cache entry, and frees it if nothing else holds it.
    pub fn pop_entry_page(&mut self, pages: &mut Vec<u32>) {
        let Some(last) = pages.pop() else { return };
        self.counts[last as usize].entries -= 1;
        self.counts[last as usize].last_pages -= 1;
        self.free_if_unused(last);
        if let Some(&last_page) = pages.last() {
            self.counts[last_page as usize].last_pages += 1;
        }
    }

    fn free_if_unused(&mut self, page: u32) {
        let counts = &mut self.counts[page as usize];
        if counts.requests == 0 && counts.entries == 0 {
            if let Some(hash) = counts.hash.take() {
                self.by_hash.remove(&hash);
            }
            self.free.put_back(page);
        }
    }

    #[cfg(test)]
    pub fn audit(&self, requests: &[&[u32]], entries: &[&[u32]]) {
        let mut counts = vec![RefCounts::default(); self.total()];
        requests.iter().copied().flatten().for_each(|&page| counts[page as usize].requests += 1);
        entries.iter().copied().flatten().for_each(|&page| counts[page as usize].entries += 1);
        entries.iter().for_each(|pages| counts[pages[pages.len() - 1] as usize].last_pages += 1);
        self.by_hash.iter().for_each(|(&key, &page)| counts[page as usize].hash = Some(key));
        assert_eq!(counts, self.counts);
        assert_eq!(self.running, counts.iter().filter(|counts| counts.requests > 0).count());
        assert_eq!(
            self.free_count(),
            counts.iter().filter(|&counts| *counts == RefCounts::default()).count()
        );
    }
}
