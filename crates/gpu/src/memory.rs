//! Buffers on the device, and the count of them. A dry run counts, but makes nothing.

use std::io;
use std::sync::Arc;

use riffle_ops::{Error, Footprint, Result};

use crate::executor::{Handle, Purpose};
use crate::kernel::{Kernel, Source};
use crate::{Device, Extras};

pub const WORD: usize = size_of::<u32>();
/// Drivers align buffers to about this.
const GRAIN: usize = 256;

/// Starts as zeros. Clones are the same memory.
#[derive(Clone)]
pub struct Memory {
    handle: Option<Arc<Handle>>,
    /// Counts from 1 within a back end.
    id: u32,
    bytes: usize,
}

impl Memory {
    /// The handle of the executor that allocated the memory.
    pub(crate) fn raw<T: 'static>(&self) -> &T {
        self.handle.as_ref().expect("a dry run runs nothing").downcast_ref().expect("it is this executor's")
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
    is_dry_run: bool,
    last_id: u32,
    pub footprint: Footprint,
}

impl Allocator {
    pub fn new(device: &Device, is_dry_run: bool) -> Self {
        Self { device: device.clone(), is_dry_run, last_id: 0, footprint: Footprint::default() }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    pub fn storage(&mut self, words: usize) -> Result<Memory> {
        let memory = self.allocate(words, Purpose::Storage)?;
        self.footprint.device.total += memory.bytes;
        Ok(memory)
    }

    /// A model has so many matrices that the driver's rounding of each adds up.
    pub fn weights(&mut self, words: usize) -> Result<Memory> {
        let memory = self.allocate(words, self.device.weights_purpose())?;
        let occupied = self.device.executor().occupied(memory.bytes);
        self.footprint.device.total += occupied;
        self.footprint.device.weights += occupied;
        Ok(memory)
    }

    pub fn kernel(&self, source: Source) -> Result<Kernel> {
        self.variant(|_| source.clone())
    }

    /// A kernel whose text depends on the extras that it may use. A dry run only finds whether there is one.
    pub fn variant(&self, source: impl Fn(Extras) -> Source) -> Result<Kernel> {
        match self.is_dry_run {
            true if self.device.adapter().info.runs_wgsl => Ok(Kernel::ABSENT),
            true => self.device.form(&source).map(|_| Kernel::ABSENT),
            false => self.device.kernel(source),
        }
    }

    fn allocate(&mut self, words: usize, purpose: Purpose) -> Result<Memory> {
        let (bytes, limit) = (words.saturating_mul(WORD), self.device.binding_bytes());
        let refusal = |cause| Error::Allocation { bytes, cause: io::Error::other(cause) };
        if bytes > limit {
            return Err(refusal(format!("this GPU's largest buffer has {limit}")));
        }
        self.last_id += 1;
        let mut memory =
            Memory { handle: None, id: self.last_id, bytes: bytes.max(1).next_multiple_of(GRAIN) };
        if !self.is_dry_run {
            let made = self.device.executor().allocate(memory.bytes, purpose);
            self.device.check()?;
            memory.handle = Some(made.map_err(|cause| refusal(format!("on the GPU: {cause}")))?.into());
        }
        Ok(memory)
    }
}
