//! The scheduler and the cache, one step at a time, with a fake model, clock and disk.

mod constraints;
mod control;
mod disk_tier;
mod eviction;
mod harness;
mod images;
mod machine;
mod order;
mod prefixes;
mod simulation;
mod speculation;
mod turns;
