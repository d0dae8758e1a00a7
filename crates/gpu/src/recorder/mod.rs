//! Collects a step's commands, and what they need from the host, until results are wanted.
//!
//! All that the host sends goes into one `table`, which reaches the device with the submission. All that
//! it wants back comes through one staging buffer into the `inbox`. If either fills, what has been
//! recorded runs early.

mod activity;
mod encode;
mod pace;
pub mod pulse;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use riffle_ops::Result;
use wgpu::BufferUsages;

use crate::Device;
use crate::memory::{Allocator, Memory, WORD};
use crate::shader::{Kernel, MOST_BINDINGS, MOST_PARAMS, Pipeline};
pub use activity::{Activity, KernelTime};
use pace::Pace;
use pulse::Pulse;

/// Enough for the embeddings of a whole step of the largest model.
const STAGING_WORDS: usize = 4 << 20;

/// What a dispatch takes. The first bounds submissions, and the second for reports.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Multiply-adds, where there can be enough to matter.
    pub macs: usize,
    /// Of weights, keys and values, or recurrent state.
    pub bytes: usize,
}

enum Command {
    Dispatch(Dispatch),
    /// Offsets and length in words.
    Copy {
        from: (Memory, usize),
        to: (Memory, usize),
        words: usize,
    },
}

struct Dispatch {
    pipeline: Arc<Pipeline>,
    bind_group: wgpu::BindGroup,
    params: [u32; MOST_PARAMS],
    groups: [u32; 3],
    work: Work,
}

/// Equal layouts are one to wgpu, so kernels that differ only in their constants share bind groups.
type BindingKey = (wgpu::BindGroupLayout, ArrayVec<u32, MOST_BINDINGS>);

pub struct Recorder {
    device: Device,
    commands: Vec<Command>,
    bind_groups: HashMap<BindingKey, wgpu::BindGroup>,
    table: Memory,
    outbox: Vec<u32>,
    to_device: Memory,
    /// Whether `to_device` has been filled with something other than the outbox.
    is_uploading: bool,
    from_device: Memory,
    /// Words that the recorded commands will put in `from_device`.
    awaited: usize,
    inbox: Vec<u32>,
    pulse: Pulse,
    pace: Pace,
}

impl Recorder {
    pub fn new(allocator: &mut Allocator) -> Result<Self> {
        let words = STAGING_WORDS.min(allocator.device().binding_bytes() / WORD);
        // The outbox and the inbox.
        allocator.footprint.total += 2 * words * WORD;
        Ok(Self {
            device: allocator.device().clone(),
            commands: Vec::new(),
            bind_groups: HashMap::new(),
            table: allocator.storage(words)?,
            outbox: Vec::with_capacity(words),
            to_device: allocator.staging(words, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?,
            // With a word more for the pulse.
            from_device: allocator.staging(words + 1, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
            is_uploading: false,
            awaited: 0,
            inbox: Vec::with_capacity(words),
            pulse: Pulse::new(allocator)?,
            pace: Pace::new(allocator.device().submission_time()),
        })
    }

    pub fn forget_bind_groups(&mut self) {
        self.bind_groups.clear();
    }

    pub fn table(&self) -> Memory {
        self.table.clone()
    }

    /// The most words that one call can [`reserve`](Self::reserve).
    pub fn room(&self) -> usize {
        self.table.words()
    }

    /// Gives zeroed words of the table, and their offset. They last until the next call that reserves,
    /// sends or receives, so the dispatches that read them come first.
    pub fn reserve(&mut self, words: usize) -> (usize, &mut [u32]) {
        assert!(words <= self.room(), "{words} words do not fit in the table");
        if self.outbox.len() + words > self.room() {
            self.flush();
        }
        let start = self.outbox.len();
        self.outbox.resize(start + words, 0);
        (start, &mut self.outbox[start..])
    }

    /// Like [`reserve`](Self::reserve), for a list of numbers.
    pub fn list(&mut self, words: usize, numbers: impl Iterator<Item = usize>) -> usize {
        let (start, table) = self.reserve(words);
        table.iter_mut().zip(numbers).for_each(|(word, number)| *word = narrow(number));
        start
    }

    /// Has `fill` make `words` words, to go to `offset` in `memory`.
    pub fn send_with(&mut self, memory: &Memory, offset: usize, words: usize, fill: impl FnOnce(&mut [u32])) {
        let (start, table) = self.reserve(words);
        fill(table);
        self.copy((self.table(), start), (memory.clone(), offset), words);
    }

    pub fn send(&mut self, bytes: &[u8], memory: &Memory, offset: usize) {
        let room = self.room();
        for (part, offset) in bytes.chunks(room * WORD).zip((offset..).step_by(room)) {
            self.send_with(memory, offset, part.len() / WORD, |table| {
                bytemuck::cast_slice_mut(table).copy_from_slice(part);
            });
        }
    }

    /// Like [`send_with`](Self::send_with), but at once, and `fill` writes straight into the staging buffer.
    pub fn upload(
        &mut self,
        memory: &Memory,
        offset: usize,
        words: usize,
        fill: impl FnOnce(wgpu::WriteOnly<[u8]>),
    ) {
        self.flush();
        match self.to_device.raw().get_mapped_range_mut(..(words * WORD) as u64) {
            Ok(mut staged) => fill(staged.slice(..)),
            Err(error) => return self.device.fail(error.to_string()),
        }
        self.is_uploading = true;
        self.copy((self.to_device.clone(), 0), (memory.clone(), offset), words);
        self.flush();
    }

    /// How many parts of `macs` multiply-adds each one dispatch of a kernel may take: at least one.
    pub fn parts_at_once(&self, kernel: &Kernel, macs: usize) -> usize {
        (self.pace.most_macs(kernel.pipeline().id()) / macs.max(1)).max(1)
    }

    /// `params` are the fields of the kernel's `Params`, and `bindings` its buffers, both in order.
    pub fn dispatch(
        &mut self,
        kernel: &Kernel,
        bindings: &[&Memory],
        params: &[usize],
        groups: [usize; 3],
        work: Work,
    ) {
        if !groups.contains(&0) {
            let dispatch = self.prepare(kernel, bindings, params, groups, work);
            self.commands.push(Command::Dispatch(dispatch));
        }
    }

    fn prepare(
        &mut self,
        kernel: &Kernel,
        bindings: &[&Memory],
        params: &[usize],
        groups: [usize; 3],
        work: Work,
    ) -> Dispatch {
        let pipeline = kernel.pipeline().clone();
        let key = (pipeline.layout.clone(), bindings.iter().map(|memory| memory.id()).collect());
        let bind_group = self.bind_groups.entry(key).or_insert_with(|| {
            self.device.activity().bind_groups += 1;
            let entries: Vec<_> = (bindings.iter().zip(0..))
                .map(|(memory, binding)| wgpu::BindGroupEntry {
                    binding,
                    resource: memory.raw().as_entire_binding(),
                })
                .collect();
            let wanted =
                wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
            self.device.raw.create_bind_group(&wanted)
        });
        let params = std::array::from_fn(|index| params.get(index).copied().map_or(0, narrow));
        let (bind_group, groups) = (bind_group.clone(), groups.map(narrow));
        Dispatch { pipeline, bind_group, params, groups, work }
    }

    /// Asks for some words of `memory`, and says where [`receive`](Self::receive) will have them.
    pub fn request(&mut self, memory: &Memory, mut words: Range<usize>) -> Range<usize> {
        let start = self.inbox.len() + self.awaited;
        let place = start..start + words.len();
        while !words.is_empty() {
            if self.awaited == self.room() {
                self.flush();
            }
            let count = words.len().min(self.room() - self.awaited);
            self.copy((memory.clone(), words.start), (self.from_device.clone(), self.awaited), count);
            (self.awaited, words.start) = (self.awaited + count, words.start + count);
        }
        place
    }

    /// Runs what has been recorded, and shows `take` all that has been requested.
    pub fn receive<T>(&mut self, take: impl FnOnce(&[u32]) -> T) -> Result<T> {
        self.flush();
        let taken = self.device.check().map(|()| take(&self.inbox));
        self.inbox.clear();
        taken
    }

    pub fn fetch(&mut self, memory: &Memory, offset: usize, out: &mut [u8]) -> Result<()> {
        let place = self.request(memory, offset..offset + out.len() / WORD);
        self.receive(|inbox| out.copy_from_slice(bytemuck::cast_slice(&inbox[place])))
    }

    fn copy(&mut self, from: (Memory, usize), to: (Memory, usize), words: usize) {
        assert!(from.1 + words <= from.0.words() && to.1 + words <= to.0.words());
        self.commands.push(Command::Copy { from, to, words });
    }

    /// A failure is left with the device, for the next caller that wants a result.
    fn flush(&mut self) {
        if !self.commands.is_empty()
            && self.device.check().is_ok()
            && let Err(cause) = self.run()
        {
            self.device.fail(cause);
        }
        self.commands.clear();
        self.outbox.clear();
        (self.awaited, self.is_uploading) = (0, false);
    }
}

pub fn narrow(number: usize) -> u32 {
    number.try_into().expect("kernels count in 32 bits")
}

/// A float among a kernel's parameters.
pub fn bits(value: f32) -> usize {
    value.to_bits() as usize
}
