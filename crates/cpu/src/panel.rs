//! The width that packed weights, activation buffers, KV pages and DeltaNet states are all padded to.

/// The rows of weights that are multiplied together, one to a SIMD lane.
pub const PANEL: usize = 32;
