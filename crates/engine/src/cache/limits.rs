//! Sizes that several parts of the cache, the scheduler and the memory plan agree on.

/// A step of this many rows costs about as much as a step of one, so cache entries this close together are
/// interchangeable.
pub const NEAR_TOKENS: usize = 8;
/// Every lookup visits each entry.
pub const MAX_ENTRIES: usize = 256;
