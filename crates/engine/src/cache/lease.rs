//! A request's tokens, the pages that hold them, and where it will stop to save a point.

use riffle_ops::PAGE_TOKENS;

use super::NEAR;
use super::chain::Chain;
use super::point::Role;
use super::restore::Restore;
use super::turns::Forecast;
use crate::disk::Key;

/// A shorter prefix is computed in little more time than a state takes to copy.
pub(super) const MIN_STATE_TOKENS: usize = 32;
/// A conversation that has come back once is this much likelier to come back than a new request.
const RETURN_WEIGHT: usize = 4;

pub struct Lease {
    /// The prompt, then the reply so far.
    pub(super) chain: Chain,
    pub(super) pages: Vec<u32>,
    /// The tokens that are in its pages and its slot.
    pub(super) computed: usize,
    pub(super) is_cached: bool,
    /// The request's marks and the end of its prompt, ascending. The last is its points' anchor.
    pub(super) marks: Vec<usize>,
    /// Where a step must end so that the state can be saved, ascending.
    pub(super) stops: Vec<usize>,
    /// Its latest point, saved or resumed from.
    pub(super) saved: usize,
    /// The length of the trunk that it grows from, or 0.
    pub(super) trunk: usize,
    /// Whether it resumed beyond its trunk, or would have but for an eviction.
    pub(super) has_returned: bool,
    pub(super) forecast: Forecast,
    pub(super) restore: Option<Restore>,
    /// The deepest point worth asking the disk for. Each failed restore lowers it.
    pub(super) disk_ceiling: usize,
}

impl Lease {
    /// `salt` is `None` for a request that avoids the cache.
    pub fn new(
        prompt: Vec<u32>,
        images: Vec<(usize, Key)>,
        mut marks: Vec<usize>,
        salt: Option<&[u8]>,
    ) -> Self {
        // A repeat of the prompt must still compute its last token, to get the logits.
        let last = prompt.len() - 1;
        marks.retain(|mark| (MIN_STATE_TOKENS..last).contains(mark));
        marks.push(last);
        marks.sort_unstable();
        marks.dedup_by(|later, earlier| *later - *earlier <= NEAR);
        Self {
            chain: Chain::new(salt.unwrap_or_default(), prompt, images),
            pages: Vec::new(),
            computed: 0,
            is_cached: salt.is_some(),
            marks,
            stops: Vec::new(),
            saved: 0,
            trunk: 0,
            has_returned: false,
            forecast: Forecast::default(),
            restore: None,
            disk_ceiling: usize::MAX,
        }
    }

    /// Makes room for `limit` tokens.
    pub fn reserve(&mut self, limit: usize) {
        self.chain.tokens.reserve_exact(limit - self.chain.tokens.len());
        self.pages.reserve_exact(limit.div_ceil(PAGE_TOKENS).saturating_sub(self.pages.len()));
    }

    pub fn tokens(&self) -> &[u32] {
        &self.chain.tokens
    }

    pub fn push(&mut self, token: u32) {
        self.chain.tokens.push(token);
    }

    pub fn pop(&mut self) {
        self.chain.tokens.pop();
    }

    pub fn pages(&self) -> &[u32] {
        &self.pages
    }

    pub fn computed(&self) -> usize {
        self.computed
    }

    pub fn advance(&mut self, rows: usize) {
        self.computed += rows;
    }

    pub fn is_cached(&self) -> bool {
        self.is_cached
    }

    /// While it is, it must get no rows.
    pub fn is_restoring(&self) -> bool {
        self.restore.is_some()
    }

    /// The most rows that its next step may have.
    pub fn rows_to_stop(&self) -> usize {
        let stop = self.stops.iter().find(|&&stop| stop > self.computed);
        stop.unwrap_or(&self.tokens().len()) - self.computed
    }

    /// How many of its tokens `other` could take from it.
    pub fn useful_to(&self, other: &Self) -> usize {
        let shared = self.chain.shared(&other.chain).min(other.tokens().len() - 1);
        if self.is_cached && other.is_cached { shared } else { 0 }
    }

    /// Plans a point at `len` or just before, where another request parts from this one.
    pub(super) fn add_junction(&mut self, len: usize) {
        if self.trunk == 0 && len + NEAR < self.anchor() {
            self.trunk = len;
        }
        if self.stop_for(len).is_none() {
            self.stops.retain(|&stop| !is_just_before(len, stop));
            self.stops.insert(self.stops.partition_point(|&stop| stop < len), len);
        }
    }

    /// The stop, still ahead, that will leave a point at `len` or just before.
    pub(super) fn stop_for(&self, len: usize) -> Option<usize> {
        self.stops.iter().copied().find(|&stop| is_just_before(stop, len) && stop > self.computed)
    }

    pub(super) fn anchor(&self) -> usize {
        self.marks[self.marks.len() - 1]
    }

    /// The role and value of a point after `len` of its tokens. A branch is not credited with its
    /// trunk, or every side request under a long system prompt would look like a long conversation.
    pub(super) fn appraise(&self, len: usize) -> (Role, usize) {
        let weight = if self.has_returned { RETURN_WEIGHT } else { 1 };
        match len {
            _ if is_just_before(len, self.trunk) => (Role::Trunk, len * RETURN_WEIGHT),
            _ if len > self.trunk => (Role::Branch, (len - self.trunk) * weight),
            _ => (Role::Branch, len * weight),
        }
    }
}

/// Whether a point at `len` serves as well as one at `wanted`.
pub(super) fn is_just_before(len: usize, wanted: usize) -> bool {
    (len..=len + NEAR).contains(&wanted)
}
