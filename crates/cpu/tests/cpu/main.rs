//! The CPU back end through `Backend`.

mod conformance;
mod mapped;
