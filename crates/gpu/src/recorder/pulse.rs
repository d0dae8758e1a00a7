//! Proof that the device did what it was given.
//!
//! On Metal, wgpu does not report a command buffer that timed out or faulted, and the host would take stale
//! bytes for results. So every pass ends by counting itself, and the count comes back with the results.

use riffle_ops::Result;

use crate::memory::{Allocator, Memory};
use crate::shader::{Kernel, Source};

pub struct Pulse {
    pub kernel: Kernel,
    pub beats: Memory,
    /// What the device's count should be.
    pub expected: u32,
}

pub fn source() -> Source {
    Source::new("pulse", &[include_str!("pulse.wgsl")])
}

impl Pulse {
    pub fn new(allocator: &mut Allocator) -> Result<Self> {
        Ok(Self { kernel: allocator.kernel(source())?, beats: allocator.storage(1)?, expected: 0 })
    }

    pub fn check(&self, beats: u32) -> std::result::Result<(), String> {
        if beats == self.expected { Ok(()) } else { Err("it did not finish its work".into()) }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_pass_that_the_gpu_dropped_loses_the_device() {
    use riffle_ops::Backend;
    let adapter = crate::Adapter::all().into_iter().next().expect("there is no GPU adapter");
    let mut gpu = crate::Gpu::new(&crate::Device::open(&adapter, adapter.extras()).unwrap(), 1).unwrap();
    let [mut x, mut out] = [(); 2].map(|()| gpu.buffer(1, 1).unwrap());
    gpu.write(&[3.0], &mut x);
    gpu.gather(&x, &[0], &mut out);
    assert_eq!(gpu.read(&out).unwrap(), [3.0]);
    gpu.recorder.pulse.expected += 1;
    assert_eq!(gpu.read(&out).unwrap_err().to_string(), "the GPU was lost: it did not finish its work");
}
