//! MTPLX's routes: the live settings that every client shares, and what the models are doing now.

mod activity;
mod change;
mod monitor;
mod policies;
mod settings;
mod tracker;

pub use activity::{RequestActivity, public_id};
pub use monitor::{cancel, capabilities, metrics_stream, snapshot};
pub use settings::{change_settings, settings};
pub use tracker::{REPORT_PERIOD, Tracker};
