//! The tokens of the cached pages, each held once however many entries share it.
//!
//! A page knows the page before it, so a prefix is just its last page and its length. A page also has a skip
//! link (Myers's skew-binary jump pointer), which reaches any earlier page in logarithmic time.

use riffle_ops::PAGE_TOKENS;

use super::block_hashes::{BlockHashes, Suffix};
use crate::disk::Key;

/// One or more tokens from the start of a sequence. The last page may be partly filled.
#[derive(Clone, Copy)]
pub struct Prefix {
    pub last_page: u32,
    pub len: usize,
}

impl Prefix {
    pub fn pages(self) -> usize {
        self.len.div_ceil(PAGE_TOKENS)
    }
}

pub struct PageTree {
    /// By page number, up to the highest that has been linked. Only a cached or hashed page's node is valid.
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Node {
    /// How many pages come before this one. A sequence's first page has both links to itself.
    index: u32,
    parent: u32,
    skip: u32,
    /// The hash of the salt and the pages before this one.
    before: Key,
    tokens: [u32; PAGE_TOKENS],
    images: Box<[(usize, Key)]>,
}

impl PageTree {
    pub fn new(total: usize) -> Self {
        Self { nodes: Vec::with_capacity(total) }
    }

    /// Records the page in which a sequence's first `len` tokens end. The pages before it must be linked.
    pub fn link(&mut self, pages: &[u32], hashes: &BlockHashes, len: usize) {
        let index = (len - 1) / PAGE_TOKENS;
        let (page, parent) = (pages[index], pages[index.saturating_sub(1)]);
        let skip = if index == 0 { page } else { self.skip_after(parent) };
        let suffix @ Suffix { before, start, tokens, .. } = hashes.suffix(index);
        let images = suffix.images_before(len).into();
        let mut node = Node { index: index as u32, parent, skip, before: *before, images, ..Node::default() };
        node.tokens[..len - start].copy_from_slice(&tokens[..len - start]);
        self.nodes.resize_with(self.nodes.len().max(page as usize + 1), Node::default);
        self.nodes[page as usize] = node;
    }

    pub fn parent(&self, page: u32) -> Option<u32> {
        Some(self.node(page)).filter(|node| node.index > 0).map(|node| node.parent)
    }

    /// A prefix's pages, from the last to the first.
    pub fn pages_back(&self, prefix: Prefix) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(prefix.last_page), |&page| self.parent(page))
    }

    /// The first `len` tokens of a prefix.
    pub fn shorten(&self, prefix: Prefix, len: usize) -> Prefix {
        let last_page = self.last_where(prefix, |node| node.index as usize * PAGE_TOKENS < len);
        Prefix { last_page: last_page.expect("a prefix has a token"), len }
    }

    /// How many leading tokens a prefix has in common with a sequence, whose full pages must be hashed.
    pub fn common_len(&self, prefix: Prefix, hashes: &BlockHashes) -> usize {
        let follows_the_same = |node: &Node| hashes.keys().get(node.index as usize) == Some(&node.before);
        self.last_where(prefix, follows_the_same).map_or(0, |page| {
            let ours = self.suffix(Prefix { last_page: page, ..prefix });
            ours.common_end(hashes.suffix(ours.start / PAGE_TOKENS))
        })
    }

    /// What a prefix has in its last page.
    pub fn suffix(&self, Prefix { last_page, len }: Prefix) -> Suffix<'_> {
        let Node { index, before, tokens, images, .. } = self.node(last_page);
        let start = *index as usize * PAGE_TOKENS;
        Suffix { before, start, tokens: &tokens[..PAGE_TOKENS.min(len - start)], images }
    }

    /// The last page of a prefix that passes a test. The pages before it must pass too.
    fn last_where(&self, prefix: Prefix, passes: impl Fn(&Node) -> bool) -> Option<u32> {
        let mut page = prefix.last_page;
        while !passes(self.node(page)) {
            let (parent, skip) = (self.parent(page)?, self.node(page).skip);
            page = if passes(self.node(skip)) { parent } else { skip };
        }
        Some(page)
    }

    /// Two skips of equal length in a row merge into one.
    fn skip_after(&self, parent: u32) -> u32 {
        let near = self.node(parent);
        let middle = self.node(near.skip);
        let is_even = near.index - middle.index == middle.index - self.node(middle.skip).index;
        if is_even { middle.skip } else { parent }
    }

    fn node(&self, page: u32) -> &Node {
        &self.nodes[page as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn any_page_of_a_long_prefix_is_found_in_a_few_steps() {
        let (count, len) = (8192, 8192 * PAGE_TOKENS);
        let (pages, hashes) = (Vec::from_iter((0..count).rev()), BlockHashes::new(b"", vec![7; len], vec![]));
        let mut tree = PageTree::new(pages.len());
        (1..=pages.len()).for_each(|filled| tree.link(&pages, &hashes, filled * PAGE_TOKENS));
        for index in 0..count {
            let visits = Cell::new(0);
            let found = tree.last_where(Prefix { last_page: 0, len }, |node| {
                visits.set(visits.get() + 1);
                node.index <= index
            });
            assert_eq!(found, Some(pages[index as usize]));
            assert!(visits.get() <= 6 * count.ilog2(), "{visits:?} visits to find page {index}");
        }
    }
}
