//! Runs native kernels on the CPU among WGSL ones on a real adapter, as a Mac mixes them. Each native dispatch
//! fetches its bindings and sends back those that it writes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Library, Words};
use crate::Extras;
use crate::activity::DeviceStatus;
use crate::executor::{
    Batch, Command, Dispatch, Driver, Executor, Fill, Handle, Outcome, Purpose, Queue, Transfer,
};
use crate::kernel::{Pipeline, Source};
use crate::matrix::runs;
use crate::memory::{Memory, WORD};

pub struct BesideWgsl<T>(pub T);

impl Driver for BesideWgsl<Arc<dyn Driver>> {
    fn memory(&self) -> Option<u64> {
        self.0.memory()
    }

    fn open(&self, extras: Extras, status: &Arc<DeviceStatus>) -> Outcome<Arc<dyn Executor>> {
        Ok(Arc::new(BesideWgsl(self.0.open(extras, status)?)))
    }
}

impl Executor for BesideWgsl<Arc<dyn Executor>> {
    fn allocate(&self, bytes: usize, _: Purpose) -> Outcome<Handle> {
        self.0.allocate(bytes, Purpose::Storage)
    }

    fn compile(&self, source: &Source) -> Outcome<Handle> {
        if source.native().is_some() { Library::load(source) } else { self.0.compile(source) }
    }

    fn queue(self: Arc<Self>, words: usize, submission_time: Duration) -> Outcome<Box<dyn Queue>> {
        Ok(Box::new(BesideWgsl(self.0.clone().queue(words, submission_time)?)))
    }

    fn has_clock(&self) -> bool {
        false
    }
}

impl Queue for BesideWgsl<Box<dyn Queue>> {
    fn load(&mut self, memory: &Memory, units: usize, unit_bytes: usize, fill: &Fill) -> Outcome<()> {
        self.0.load(memory, units, unit_bytes, fill)
    }

    fn run(&mut self, batch: Batch, inbox: &mut Vec<u32>) -> Outcome<()> {
        let (start, mut fetched) = (inbox.len(), Vec::new());
        inbox.resize(start + batch.fetched, 0);
        self.0.run(Batch { commands: &[fetch(batch.table, 0..1)], fetched: 1, ..batch }, &mut fetched)?;
        for command in batch.commands {
            if let Some(dispatch) =
                command.as_dispatch().filter(|dispatch| dispatch.pipeline.native.is_some())
            {
                self.emulate(dispatch, batch)?;
                continue;
            }
            fetched.clear();
            self.0
                .run(Batch { outbox: &[], commands: std::slice::from_ref(command), ..batch }, &mut fetched)?;
            if let &Command::Copy(Transfer { to: (None, at), words, .. }) = command {
                inbox[start + at..][..words].copy_from_slice(&fetched[at..][..words]);
            }
        }
        Ok(())
    }

    fn most_macs(&self, _: &Pipeline) -> usize {
        usize::MAX
    }

    fn forget_bindings(&mut self) {
        self.0.forget_bindings();
    }
}

impl BesideWgsl<Box<dyn Queue>> {
    fn emulate(&mut self, dispatch: &Dispatch, batch: Batch) -> Outcome<()> {
        let mut copies = Vec::new();
        for memory in &dispatch.bindings {
            let used =
                if memory.id() == batch.table.id() { batch.outbox.len().max(1) } else { memory.words() };
            let (mut words, copy) = (Vec::new(), Words::new(memory.bytes()));
            for part in runs(used, batch.table.words()) {
                self.0.run(
                    Batch { outbox: &[], fetched: part.len(), commands: &[fetch(memory, part)], ..batch },
                    &mut words,
                )?;
            }
            // SAFETY: the copy is as large as the memory.
            unsafe { copy.0.copy_from(words.as_ptr(), used) };
            copies.push(copy);
        }
        Library::run(dispatch, copies.iter().map(|copy| copy.0))?;
        let are_read = dispatch.pipeline.native.as_ref().expect("it is native").bindings();
        for ((memory, copy), _) in
            dispatch.bindings.iter().zip(&copies).zip(are_read).filter(|(_, is_read)| !is_read)
        {
            // SAFETY: as above, and the kernel has ended.
            let bytes = unsafe { std::slice::from_raw_parts(copy.0.cast(), memory.bytes()) };
            self.0.load(memory, memory.words(), WORD, &|first, mut out| {
                out.copy_from_slice(&bytes[first * WORD..][..out.len()])
            })?;
        }
        Ok(())
    }
}

fn fetch(memory: &Memory, words: Range<usize>) -> Command {
    Command::Copy(Transfer { from: (memory.clone(), words.start), to: (None, 0), words: words.len() })
}
