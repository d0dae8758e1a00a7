//! The scheduler and the cache, one step at a time, with a fake model, clock and disk.

mod constraints;
mod eviction;
mod order;
mod prefixes;
mod rig;
mod simulation;
mod tier;
