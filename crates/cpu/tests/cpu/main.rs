//! The CPU back end through `Backend`.

mod attention;
mod conformance;
mod mapped;
