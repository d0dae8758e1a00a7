//! Runs a back end's commands on a stream of its own.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys;

use super::Cuda;
use super::context::{Function, Owned, Pinned, call};
use super::graphs::Graphs;
use super::launch::{Launch, address};
use crate::executor::{Batch, Command, Fill, Outcome, Queue, WriteOnly};
use crate::kernel::Pipeline;
use crate::matrix::runs;
use crate::memory::{Memory, WORD};
use crate::rows;

/// The most multiply-adds in one launch: some 50 ms by the ratings of the slowest cards with tensor cores,
/// and far from the two seconds after which Windows resets a GPU.
const MOST_MACS: usize = 1 << 37;
/// A graph is one submission, and is worth it only while kernels are short. This is 32 rows of the 27B.
const MOST_GRAPH_MACS: usize = 1 << 40;
const LEAST_GRAPH_LAUNCHES: usize = 8;

pub struct CudaQueue {
    graphs: Graphs,
    launches: Vec<Launch>,
    stream: Owned<sys::CUstream>,
    to_device: Pinned,
    from_device: Pinned,
    mover: Arc<Function>,
    device: Arc<Cuda>,
}

impl Queue for CudaQueue {
    fn load(&mut self, memory: &Memory, units: usize, unit_bytes: usize, fill: &Fill) -> Outcome<()> {
        self.device.context.enter()?;
        for run in runs(units, (size_of_val(self.to_device.words()) / unit_bytes).max(1)) {
            let staged = &mut bytemuck::cast_slice_mut(self.to_device.words())[..run.len() * unit_bytes];
            fill(run.start, WriteOnly::from_mut(staged));
            self.send(memory, run.start * unit_bytes, run.len() * unit_bytes)?;
            self.wait()?;
            self.device.status.activity().count_wait(0, 0);
        }
        Ok(())
    }

    fn run(&mut self, batch: Batch, inbox: &mut Vec<u32>) -> Outcome<()> {
        self.device.context.enter()?;
        let started = self.start(batch);
        // Even after a failure, nothing may still be running when its memory is dropped.
        started.and(self.wait())?;
        inbox.extend(&self.from_device.words()[..batch.fetched]);
        let mut activity = self.device.status.activity();
        activity.count_submission(batch.commands.iter().filter_map(Command::as_dispatch).count());
        activity.count_wait(size_of_val(batch.outbox), batch.fetched * WORD);
        Ok(())
    }

    fn most_macs(&self, _: &Pipeline) -> usize {
        MOST_MACS
    }
}

impl CudaQueue {
    pub fn new(device: Arc<Cuda>, words: usize) -> Outcome<Self> {
        let (context, flags) = (&device.context, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        Ok(Self {
            graphs: Graphs::default(),
            launches: Vec::new(),
            // SAFETY: these calls are a pair.
            stream: unsafe {
                Owned::new(context, |raw| sys::cuStreamCreate(raw, flags), sys::cuStreamDestroy_v2)
            }?,
            to_device: Pinned::new(context, words)?,
            from_device: Pinned::new(context, words)?,
            mover: device.function(&rows::move_words())?,
            device,
        })
    }

    fn start(&mut self, batch: Batch) -> Outcome<()> {
        if !batch.outbox.is_empty() {
            self.to_device.words()[..batch.outbox.len()].copy_from_slice(batch.outbox);
            self.send(batch.table, 0, size_of_val(batch.outbox))?;
        }
        self.launches.clear();
        self.launches.extend(
            batch.commands.iter().map(|command| Launch::of(command, &self.mover, self.from_device.on_device)),
        );
        let Cuda { context, status, .. } = &*self.device;
        if status.activity().is_timing {
            return self.time(batch.commands);
        }
        let macs: usize =
            batch.commands.iter().filter_map(Command::as_dispatch).map(|dispatch| dispatch.work.macs).sum();
        if macs <= MOST_GRAPH_MACS
            && self.launches.len() >= LEAST_GRAPH_LAUNCHES
            && self.graphs.start(context, &self.launches, self.stream.raw, status)?
        {
            return Ok(());
        }
        self.launches.iter().try_for_each(|launch| launch.start(self.stream.raw))
    }

    /// With an event after each launch, so that the stream does not wait for the host between them.
    fn time(&self, commands: &[Command]) -> Outcome<()> {
        // SAFETY: these calls are a pair.
        let event = |_| unsafe {
            Owned::new(&self.device.context, |raw| sys::cuEventCreate(raw, 0), sys::cuEventDestroy_v2)
        };
        let events = (0..=commands.len()).map(event).collect::<Outcome<Vec<_>>>()?;
        // SAFETY: the event and the stream are this context's.
        let record =
            |event: &Owned<sys::CUevent>| call(unsafe { sys::cuEventRecord(event.raw, self.stream.raw) });
        record(&events[0])?;
        for (launch, after) in self.launches.iter().zip(&events[1..]) {
            launch.start(self.stream.raw).and_then(|()| record(after))?;
        }
        self.wait()?;
        for (command, around) in commands.iter().zip(events.windows(2)) {
            let (Command::Dispatch(dispatch), mut milliseconds) = (command, 0.0) else { continue };
            // SAFETY: both events have happened.
            call(unsafe { sys::cuEventElapsedTime(&mut milliseconds, around[0].raw, around[1].raw) })?;
            self.device
                .status
                .activity()
                .count_time(dispatch, Duration::from_secs_f32(milliseconds.max(0.0) / 1e3));
        }
        Ok(())
    }

    /// Copies from the start of the staging buffer, which must then be left alone until the next wait.
    fn send(&mut self, memory: &Memory, offset: usize, bytes: usize) -> Outcome<()> {
        assert!(offset + bytes <= memory.bytes());
        let staged = self.to_device.words()[..bytes / WORD].as_ptr().cast();
        // SAFETY: both ranges have just been checked.
        call(unsafe {
            sys::cuMemcpyHtoDAsync_v2(address(memory) + offset as u64, staged, bytes, self.stream.raw)
        })
    }

    fn wait(&self) -> Outcome<()> {
        // SAFETY: the stream is this context's.
        call(unsafe { sys::cuStreamSynchronize(self.stream.raw) })
    }
}
