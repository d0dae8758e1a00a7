//! The KV cache's pages, with a reference count for each.

use std::collections::HashMap;

use riffle_ops::PAGE_TOKENS;

use super::block_hashes::BlockHashes;
use super::block_table::BlockTable;
use super::page_tree::{PageTree, Prefix};
use crate::disk::Key;
use crate::free_list::FreeList;

pub struct PagePool {
    pub tree: PageTree,
    total: usize,
    free: FreeList,
    /// By page number, up to the highest that has been taken.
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
    /// The entries that end in this page. They hold the pages before it through `children`.
    entries: u32,
    /// The cached pages that come right after this one.
    children: u32,
    hash: Option<Key>,
}

impl RefCounts {
    fn is_cached(&self) -> bool {
        self.entries > 0 || self.children > 0
    }
}

impl PagePool {
    pub fn new(total: usize) -> Self {
        Self {
            tree: PageTree::new(total),
            total,
            free: FreeList::new(total),
            counts: Vec::with_capacity(total),
            by_hash: HashMap::new(),
            running: 0,
        }
    }

    pub fn total(&self) -> usize {
        self.total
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
        self.counts[page as usize].children > 0
    }

    pub fn find(&self, key: &Key) -> Option<u32> {
        self.by_hash.get(key).copied()
    }

    /// How many of the full pages of a sequence's first `len` tokens are here, and pass a test that the pages
    /// before them pass too.
    pub fn count_leading(&self, hashes: &BlockHashes, len: usize, passes: impl Fn(u32) -> bool) -> usize {
        hashes.page_keys(len).partition_point(|key| self.find(key).is_some_and(&passes))
    }

    /// The hash of the first `len` tokens of a cached prefix.
    pub fn key(&self, prefix: Prefix, len: usize) -> Key {
        let prefix = self.tree.shorten(prefix, len);
        let whole = self.counts[prefix.last_page as usize].hash.filter(|_| len.is_multiple_of(PAGE_TOKENS));
        whole.unwrap_or_else(|| self.tree.suffix(prefix).key(len))
    }

    /// Allocates a free page to a request.
    pub fn take(&mut self) -> Option<u32> {
        let page = self.free.take()?;
        self.counts.resize(self.counts.len().max(page as usize + 1), RefCounts::default());
        self.hold(page);
        Some(page)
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

    /// Holds what a request has computed for a new entry. The request's new full pages are registered under
    /// their hashes. Where another page already has the hash, the request's page is replaced by that one.
    pub fn add_entry(&mut self, table: &mut BlockTable) -> Prefix {
        let BlockTable { hashes, pages, hashed_pages, computed: len, .. } = table;
        for (index, &key) in hashes.page_keys(*len).iter().enumerate().skip(*hashed_pages) {
            let shared = *self.by_hash.entry(key).or_insert(pages[index]);
            self.hold(shared);
            self.release(std::mem::replace(&mut pages[index], shared));
            if self.counts[shared as usize].hash.replace(key).is_none() {
                self.tree.link(pages, hashes, (index + 1) * PAGE_TOKENS);
            }
        }
        *hashed_pages = *len / PAGE_TOKENS;
        if !len.is_multiple_of(PAGE_TOKENS) {
            self.tree.link(pages, hashes, *len);
        }
        let prefix = Prefix { last_page: pages[(*len - 1) / PAGE_TOKENS], len: *len };
        self.hold_prefix(prefix);
        prefix
    }

    /// Frees the pages of an entry that nothing else holds, from the last to the first.
    pub fn remove_entry(&mut self, prefix: Prefix) {
        let mut page = prefix.last_page;
        self.counts[page as usize].entries -= 1;
        while !self.counts[page as usize].is_cached() {
            self.free_if_unused(page);
            let Some(parent) = self.tree.parent(page) else { return };
            self.counts[parent as usize].children -= 1;
            page = parent;
        }
    }

    /// Takes the last page from an entry and returns what is left, unless that is its only page.
    pub fn pop_entry_page(&mut self, prefix: Prefix) -> Option<Prefix> {
        let last_page = self.tree.parent(prefix.last_page)?;
        let rest = Prefix { last_page, len: (prefix.pages() - 1) * PAGE_TOKENS };
        self.hold_prefix(rest);
        self.remove_entry(prefix);
        Some(rest)
    }

    fn hold_prefix(&mut self, prefix: Prefix) {
        for page in self.tree.pages_back(prefix) {
            let counts = &mut self.counts[page as usize];
            let was_cached = counts.is_cached();
            *if page == prefix.last_page { &mut counts.entries } else { &mut counts.children } += 1;
            if was_cached {
                return;
            }
        }
    }

    fn free_if_unused(&mut self, page: u32) {
        let counts = &mut self.counts[page as usize];
        if counts.requests == 0 && !counts.is_cached() {
            if let Some(hash) = counts.hash.take() {
                self.by_hash.remove(&hash);
            }
            self.free.put_back(page);
        }
    }

    #[cfg(test)]
    pub fn audit(&self, requests: &[&[u32]], entries: &[Prefix]) {
        let mut counts = vec![RefCounts::default(); self.counts.len()];
        requests.iter().copied().flatten().for_each(|&page| counts[page as usize].requests += 1);
        self.by_hash.iter().for_each(|(&key, &page)| counts[page as usize].hash = Some(key));
        let mut is_cached = vec![false; counts.len()];
        for &prefix in entries {
            counts[prefix.last_page as usize].entries += 1;
            assert_eq!(self.tree.pages_back(prefix).count(), prefix.pages());
            self.tree.pages_back(prefix).for_each(|page| is_cached[page as usize] = true);
        }
        for page in (0..counts.len() as u32).filter(|&page| is_cached[page as usize]) {
            let Some(parent) = self.tree.parent(page) else { continue };
            let before = self.tree.suffix(Prefix { last_page: page, len: usize::MAX }).before;
            assert_eq!(counts[parent as usize].hash, Some(*before), "a page follows the wrong one");
            counts[parent as usize].children += 1;
        }
        assert_eq!(counts, self.counts);
        assert_eq!(self.running, counts.iter().filter(|counts| counts.requests > 0).count());
        let held = counts.iter().filter(|counts| counts.requests > 0 || counts.is_cached()).count();
        assert_eq!(self.free_count(), self.total - held);
        assert_eq!(held, counts.iter().filter(|&counts| *counts != RefCounts::default()).count());
    }
}
