//! Proof that the device did what it was given.
//!
//! On Metal, wgpu does not report a command buffer that timed out or faulted, and the host would take stale
//! bytes for results. So every pass ends by counting itself, and the count comes back with the results.

use super::{Buffer, Program, STORAGE, WebGpu};
use crate::executor::Outcome;
use crate::kernel::Source;
use crate::memory::WORD;

pub struct CompletionCounter {
    pub program: Program,
    pub count: Buffer,
    pub bind_group: wgpu::BindGroup,
    /// What the device's count should be.
    pub expected: u32,
}

pub fn source() -> Source {
    Source::new("completion counter", &[include_str!("completion_counter.wgsl")])
}

impl CompletionCounter {
    pub fn new(device: &WebGpu) -> Outcome<Self> {
        let (program, count) = (device.counter_program()?, device.buffer(WORD, STORAGE, false)?);
        let bind_group = device.bind_group(&program, [&count].into_iter());
        Ok(Self { program, count, bind_group, expected: 0 })
    }

    pub fn check(&self, count: u32) -> Outcome<()> {
        if count == self.expected { Ok(()) } else { Err("it did not finish its work".into()) }
    }
}
