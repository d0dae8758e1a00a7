//! Stands in for the `gpu` module in a build without the `gpu` feature.

use crate::Outcome;

/// None can exist.
pub enum Adapter {}

pub fn check_names(adapter: &Adapter) -> Vec<String> {
    match *adapter {}
}

pub fn check(adapter: &Adapter, _: impl Fn(&str) -> bool, _: impl Fn(&Outcome) + Sync) -> Vec<Outcome> {
    match *adapter {}
}
