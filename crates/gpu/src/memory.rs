//! Buffers on the device, and the count of them. A rehearsal counts, but makes nothing.

use std::io;

use riffle_ops::{Error, Footprint, Result};
use wgpu::BufferUsages;

use crate::Device;
use crate::shader::{Kernel, Source};

pub const WORD: usize = size_of::<u32>();
/// Drivers align buffers to about this.
const GRAIN: usize = 256;

/// Starts as zeros. Clones are the same memory.
#[derive(Clone)]
pub struct Memory {
    buffer: Option<wgpu::Buffer>,
    /// Counts from 1 within a back end.
    id: u32,
    bytes: usize,
}

impl Memory {
    pub(crate) fn raw(&self) -> &wgpu::Buffer {
        self.buffer.as_ref().expect("a rehearsal runs nothing")
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn words(&self) -> usize {
        self.bytes / WORD
    }
}

pub struct Allocator {
    device: Device,
    is_rehearsal: bool,
    last_id: u32,
    pub footprint: Footprint,
}

impl Allocator {
    pub fn new(device: &Device, is_rehearsal: bool) -> Self {
        Self { device: device.clone(), is_rehearsal, last_id: 0, footprint: Footprint::default() }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn is_rehearsal(&self) -> bool {
        self.is_rehearsal
    }

    pub fn storage(&mut self, words: usize) -> Result<Memory> {
        let (bytes, limit) = (words.saturating_mul(WORD), self.device.binding_bytes());
        if bytes > limit {
            let cause = io::Error::other(format!("this GPU's largest buffer has {limit}"));
            return Err(Error::Allocation { bytes, cause });
        }
        let memory =
            self.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
        self.footprint.device.total += memory.bytes;
        Ok(memory)
    }

    /// In the host's memory, on the way to or from the device.
    pub fn staging(&mut self, words: usize, usage: BufferUsages) -> Result<Memory> {
        self.footprint.total += words * WORD;
        self.buffer(words * WORD, usage)
    }

    pub fn kernel(&self, source: Source) -> Result<Kernel> {
        if self.is_rehearsal { Ok(Kernel::ABSENT) } else { self.device.kernel(source) }
    }

    fn buffer(&mut self, bytes: usize, usage: BufferUsages) -> Result<Memory> {
        let bytes = bytes.max(1).next_multiple_of(GRAIN);
        self.last_id += 1;
        let mut memory = Memory { buffer: None, id: self.last_id, bytes };
        if !self.is_rehearsal {
            let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
            let wanted =
                wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation };
            let made = self.device.attempt(|| self.device.raw.create_buffer(&wanted));
            self.device.check()?;
            let refusal =
                |cause| Error::Allocation { bytes, cause: io::Error::other(format!("on the GPU: {cause}")) };
            memory.buffer = Some(made.map_err(refusal)?);
        }
        Ok(memory)
    }
}
