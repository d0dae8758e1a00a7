//! The scheduler and the cache, one step at a time, with a fake model, clock and disk.

mod constraints;
mod control;
mod eviction;
mod images;
mod machine;
mod order;
mod prefixes;
mod rig;
mod simulation;
mod speculation;
mod tier;
mod turns;
