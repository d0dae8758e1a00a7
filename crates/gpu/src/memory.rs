//! Buffers on the device, and the count of them. A rehearsal counts, but makes nothing.

use std::io;
use std::sync::Arc;

use riffle_ops::{Error, Footprint, Result};
use wgpu::BufferUsages;

use crate::residency::{Member, ResidencySet};
use crate::shader::{Kernel, Source};
use crate::{Device, Extras};

pub const WORD: usize = size_of::<u32>();
/// Drivers align buffers to about this.
const GRAIN: usize = 256;
const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// Starts as zeros. Clones are the same memory.
#[derive(Clone)]
pub struct Memory {
    buffer: Option<Arc<(wgpu::Buffer, Option<Member>)>>,
    /// Counts from 1 within a back end.
    id: u32,
    bytes: usize,
}

impl Memory {
    pub(crate) fn raw(&self) -> &wgpu::Buffer {
        &self.buffer.as_ref().expect("a rehearsal runs nothing").0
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
    residency: Option<ResidencySet>,
    pub footprint: Footprint,
}

impl Allocator {
    pub fn new(device: &Device, is_rehearsal: bool) -> Self {
        let residency = if is_rehearsal { None } else { ResidencySet::new(&device.raw) };
        Self { device: device.clone(), is_rehearsal, last_id: 0, residency, footprint: Footprint::default() }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn is_rehearsal(&self) -> bool {
        self.is_rehearsal
    }

    pub fn storage(&mut self, words: usize) -> Result<Memory> {
        self.on_device(words, false)
    }

    /// It starts out mapped if the device [maps weights](Device::maps_weights).
    pub fn weights(&mut self, words: usize) -> Result<Memory> {
        let memory = self.on_device(words, self.device.maps_weights())?;
        self.footprint.device.weights += memory.bytes;
        Ok(memory)
    }

    /// In the host's memory, on the way to or from the device.
    pub fn staging(&mut self, words: usize, usage: BufferUsages) -> Result<Memory> {
        self.footprint.total += words * WORD;
        self.buffer(words * WORD, usage, usage.contains(BufferUsages::MAP_WRITE))
    }

    pub fn kernel(&self, source: Source) -> Result<Kernel> {
        self.variant(|_| source.clone())
    }

    /// A kernel whose text depends on the extras that it may use.
    pub fn variant(&self, source: impl Fn(Extras) -> Source) -> Result<Kernel> {
        if self.is_rehearsal { Ok(Kernel::ABSENT) } else { self.device.kernel(source) }
    }

    fn on_device(&mut self, words: usize, is_mapped: bool) -> Result<Memory> {
        let (bytes, limit) = (words.saturating_mul(WORD), self.device.binding_bytes());
        if bytes > limit {
            let cause = io::Error::other(format!("this GPU's largest buffer has {limit}"));
            return Err(Error::Allocation { bytes, cause });
        }
        let mappable = STORAGE | BufferUsages::MAP_WRITE;
        let is_unified = self.device.raw.features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS);
        let memory = match self.buffer(bytes, if is_mapped { mappable } else { STORAGE }, is_mapped) {
            // wgpu puts only mappable buffers in an integrated GPU's other heaps.
            Err(Error::Allocation { .. }) if is_unified && !is_mapped => self.buffer(bytes, mappable, false),
            made => made,
        }?;
        self.footprint.device.total += memory.bytes;
        Ok(memory)
    }

    fn buffer(&mut self, bytes: usize, usage: BufferUsages, mapped_at_creation: bool) -> Result<Memory> {
        let bytes = bytes.max(1).next_multiple_of(GRAIN);
        self.last_id += 1;
        let mut memory = Memory { buffer: None, id: self.last_id, bytes };
        if !self.is_rehearsal {
            let wanted =
                wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation };
            let made = self.device.attempt(|| self.device.raw.create_buffer(&wanted));
            self.device.check()?;
            let refusal =
                |cause| Error::Allocation { bytes, cause: io::Error::other(format!("on the GPU: {cause}")) };
            let buffer = made.map_err(refusal)?;
            let member = self.residency.as_ref().and_then(|set| set.add(&buffer));
            memory.buffer = Some(Arc::new((buffer, member)));
        }
        Ok(memory)
    }
}
