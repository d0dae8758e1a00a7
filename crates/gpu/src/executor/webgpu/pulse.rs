//! Proof that the device did what it was given.
//!
//! On Metal, wgpu does not report a command buffer that timed out or faulted, and the host would take stale
//! bytes for results. So every pass ends by counting itself, and the count comes back with the results.

use super::{Buffer, Program, STORAGE, WebGpu};
use crate::executor::Outcome;
use crate::kernel::Source;
use crate::memory::WORD;

pub struct Pulse {
    pub program: Program,
    pub beats: Buffer,
    pub bind_group: wgpu::BindGroup,
    /// What the device's count should be.
    pub expected: u32,
}

pub fn source() -> Source {
    Source::new("pulse", &[include_str!("pulse.wgsl")])
}

impl Pulse {
    pub fn new(device: &WebGpu) -> Outcome<Self> {
        let (program, beats) = (device.pulse_program()?, device.buffer(WORD, STORAGE, false)?);
        let bind_group = device.bind_group(&program, [&beats].into_iter());
        Ok(Self { program, beats, bind_group, expected: 0 })
    }

    pub fn check(&self, beats: u32) -> Outcome<()> {
        if beats == self.expected { Ok(()) } else { Err("it did not finish its work".into()) }
    }
}
