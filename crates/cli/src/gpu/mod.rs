//! What the commands say about GPUs. A build without the `gpu` feature has `no_gpu.rs` in its place.

mod doctor;
mod list;
mod profile;

pub use doctor::{ceilings, describe, load, subjects};
pub use list::list;
pub use profile::profile;
use riffle::hardware::Hardware;

/// Whether the hardware has a GPU on native kernels that could run the portable ones too.
pub fn has_portable_fallback(hardware: &Hardware) -> bool {
    hardware.gpu().is_some_and(|device| {
        device.extras().native.is_some()
            && device.adapter().with_fallbacks().any(|adapter| adapter.extras().native.is_none())
    })
}
