//! The most that a device can do, which is what a kernel's speed is stated against.

use std::time::{Duration, Instant};

use crate::Result;

#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    /// Of a plain read of memory that is larger than any cache.
    pub bytes_per_second: f64,
    /// Multiply-adds from registers.
    pub macs_per_second: f64,
    /// The instructions that reach that rate, such as `int8`.
    pub instructions: &'static str,
}

/// The best rate of `work(repeats)`, which says how much it did. The repeats double until a call's fixed
/// costs are negligible, and the calls go on until the device's clocks have had time to rise.
pub fn peak_rate(mut work: impl FnMut(usize) -> Result<usize>) -> Result<f64> {
    const CALL: Duration = Duration::from_millis(20);
    const ALL: Duration = Duration::from_millis(500);
    // The first call may compile a kernel or fault pages in.
    work(1)?;
    let (began, mut repeats, mut calls, mut best) = (Instant::now(), 1, 0, 0f64);
    while calls < 3 || began.elapsed() < ALL {
        let (called, amount) = (Instant::now(), work(repeats)?);
        let time = called.elapsed();
        (best, calls) = (best.max(amount as f64 / time.as_secs_f64()), calls + 1);
        repeats *= if time < CALL { 2 } else { 1 };
    }
    Ok(best)
}
