//! Collects a step's commands, and what they need from the host, until results are wanted.
//!
//! All that the host sends goes into one `table`, which reaches the device with the submission. All that
//! it wants back comes through one staging buffer into the `inbox`. If either fills, what has been
//! recorded runs early.

use std::ops::Range;

use riffle_ops::{Error, Result};

use crate::Device;
use crate::executor::{Batch, Command, Dispatch, Fill, Outcome, Queue, Transfer, Work};
use crate::kernel::{Kernel, MOST_PARAMS};
use crate::memory::{Allocator, Memory, WORD};

/// Enough for the embeddings of a whole step of the largest model.
const STAGING_WORDS: usize = 4 << 20;

pub struct Recorder {
    device: Device,
    /// `None` in a dry run.
    queue: Option<Box<dyn Queue>>,
    commands: Vec<Command>,
    table: Memory,
    outbox: Vec<u32>,
    /// Words that the recorded commands will fetch.
    awaited: usize,
    inbox: Vec<u32>,
}

impl Recorder {
    pub fn new(allocator: &mut Allocator) -> Result<Self> {
        let device = allocator.device().clone();
        let words = STAGING_WORDS.min(device.binding_bytes() / WORD);
        // The outbox, the inbox, and the queue's staging buffer for each.
        allocator.footprint.total += 4 * words * WORD;
        let queue = (!allocator.is_dry_run())
            .then(|| device.executor().clone().queue(words, device.submission_time()));
        device.check()?;
        let queue = queue.transpose().map_err(|cause| Error::Unavailable(format!("on the GPU: {cause}")))?;
        Ok(Self {
            device,
            queue,
            commands: Vec::new(),
            table: allocator.storage(words)?,
            outbox: Vec::with_capacity(words),
            awaited: 0,
            inbox: Vec::with_capacity(words),
        })
    }

    pub fn forget_bindings(&mut self) {
        self.queue.iter_mut().for_each(|queue| queue.forget_bindings());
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
        self.copy((self.table(), start), (Some(memory.clone()), offset), words);
    }

    pub fn send(&mut self, bytes: &[u8], memory: &Memory, offset: usize) {
        let room = self.room();
        for (part, offset) in bytes.chunks(room * WORD).zip((offset..).step_by(room)) {
            self.send_with(memory, offset, part.len() / WORD, |table| {
                bytemuck::cast_slice_mut(table).copy_from_slice(part);
            });
        }
    }

    /// Fills new memory at once. `fill` writes straight into it, or into the staging buffer.
    pub fn load(&mut self, memory: &Memory, units: usize, unit_bytes: usize, fill: &Fill) -> Result<()> {
        attempt(&self.device, &mut self.queue, |queue| queue.load(memory, units, unit_bytes, fill));
        self.device.check()
    }

    /// How many parts of `macs` multiply-adds each one dispatch of a kernel may take: at least one.
    pub fn parts_at_once(&self, kernel: &Kernel, macs: usize) -> usize {
        (self.queue.as_ref().map_or(0, |queue| queue.most_macs(kernel.pipeline())) / macs.max(1)).max(1)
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
        if groups.contains(&0) {
            return;
        }
        let (shape, mut words) = (kernel.native().map_or(&[][..], |native| native.shape()), [0; MOST_PARAMS]);
        let all = shape.iter().copied().chain(params.iter().copied().map(narrow));
        words[..shape.len() + params.len()].iter_mut().zip(all).for_each(|(word, value)| *word = value);
        self.commands.push(Command::Dispatch(Dispatch {
            pipeline: kernel.pipeline().clone(),
            bindings: bindings.iter().map(|&memory| memory.clone()).collect(),
            params: words,
            groups: groups.map(narrow),
            work,
        }));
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
            self.copy((memory.clone(), words.start), (None, self.awaited), count);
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

    fn copy(&mut self, from: (Memory, usize), to: (Option<Memory>, usize), words: usize) {
        assert!(
            from.1 + words <= from.0.words()
                && to.1 + words <= to.0.as_ref().map_or(self.room(), Memory::words)
        );
        self.commands.push(Command::Copy(Transfer { from, to, words }));
    }

    fn flush(&mut self) {
        if !self.commands.is_empty() {
            self.note_kernels();
            let batch = Batch {
                outbox: &self.outbox,
                table: &self.table,
                commands: &self.commands,
                fetched: self.awaited,
            };
            attempt(&self.device, &mut self.queue, |queue| queue.run(batch, &mut self.inbox));
        }
        self.commands.clear();
        self.outbox.clear();
        self.awaited = 0;
    }

    fn note_kernels(&self) {
        let dispatches = self.commands.iter().filter_map(Command::as_dispatch);
        if self.device.check().is_err() || dispatches.clone().next().is_none() {
            return;
        }
        self.device.activity().bytes_moved +=
            dispatches.clone().map(|dispatch| dispatch.work.bytes).sum::<usize>();
        let mut kernels = self.device.last_run();
        kernels.clear();
        for Dispatch { pipeline, .. } in dispatches {
            if kernels.iter().all(|known| known.id() != pipeline.id()) {
                kernels.push(pipeline.clone());
            }
        }
    }
}

/// A failure is left with the device, for the next caller that wants a result.
fn attempt(
    device: &Device,
    queue: &mut Option<Box<dyn Queue>>,
    work: impl FnOnce(&mut dyn Queue) -> Outcome<()>,
) {
    if device.check().is_ok()
        && let Err(cause) = work(queue.as_deref_mut().expect("a dry run runs nothing"))
    {
        device.fail(cause);
    }
    if device.is_destroyed() {
        device.fail("destroyed".into());
    }
}

pub fn narrow(number: usize) -> u32 {
    number.try_into().expect("kernels count in 32 bits")
}

/// A float among a kernel's parameters.
pub fn bits(value: f32) -> usize {
    value.to_bits() as usize
}
