//! Turns recorded commands into submissions, and waits for them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use wgpu::BufferUsages;

use super::completion_counter::CompletionCounter;
use super::submission_sizer::{CommandLoad, SubmissionSizer};
use super::timer::{MOST_TIMED, Timer};
use super::{Buffer, Program, WebGpu};
use crate::executor::{Batch, Command, Dispatch, Fill, Outcome, Queue, Transfer};
use crate::kernel::{MOST_BINDINGS, MOST_PARAMS, Pipeline};
use crate::matrix::runs;
use crate::memory::{Memory, WORD};

/// Equal layouts are one to wgpu, so kernels that differ only in their constants share bind groups.
type BindingKey = (wgpu::BindGroupLayout, ArrayVec<u32, MOST_BINDINGS>);

pub struct WebGpuQueue {
    device: Arc<WebGpu>,
    bind_groups: HashMap<BindingKey, wgpu::BindGroup>,
    /// The staging buffer, which is mapped between calls.
    to_device: Buffer,
    from_device: Buffer,
    counter: CompletionCounter,
    sizer: SubmissionSizer,
}

/// Commands that the device has yet to finish, and when it can have started on them.
struct InFlight {
    index: Option<wgpu::SubmissionIndex>,
    commands: Range<usize>,
    began: Instant,
}

impl Queue for WebGpuQueue {
    fn load(&mut self, memory: &Memory, units: usize, unit_bytes: usize, fill: &Fill) -> Outcome<()> {
        let target: &Buffer = memory.raw();
        if target.starts_mapped {
            return write_mapped(target, units * unit_bytes, |out| fill(0, out));
        }
        for run in runs(units, (self.to_device.raw.size() as usize / unit_bytes).max(1)) {
            let [start, bytes] = [run.start, run.len()].map(|units| units * unit_bytes);
            write_mapped(&self.to_device, bytes, |out| fill(run.start, out))?;
            let mut encoder = self.device.raw.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(&self.to_device.raw, 0, &target.raw, start as u64, bytes as u64);
            // The completion counter shows that the copy ran too.
            self.encode_pass(&mut encoder, &[], None);
            self.counter.expected = self.counter.expected.wrapping_add(1);
            self.fetch_counter(&mut encoder, 0);
            self.device.queue.submit([encoder.finish()]);
            self.finish(true, 0, &mut Vec::new())?;
            self.device.status.activity().count_wait(0, WORD);
        }
        Ok(())
    }

    fn run(&mut self, batch: Batch, inbox: &mut Vec<u32>) -> Outcome<()> {
        let sent = size_of_val(batch.outbox);
        if sent > 0 {
            write_mapped(&self.to_device, sent, |mut out| {
                out.copy_from_slice(bytemuck::cast_slice(batch.outbox))
            })?;
        }
        let last = self.submit(batch)?;
        self.finish(sent > 0, batch.fetched, inbox)?;
        last.into_iter().for_each(|last| self.learn(batch, last));
        self.device.status.activity().count_wait(sent, (batch.fetched + 1) * WORD);
        Ok(())
    }

    fn most_macs(&self, kernel: &Pipeline) -> usize {
        self.sizer.most_macs(kernel.id())
    }

    fn forget_bindings(&mut self) {
        self.bind_groups.clear();
    }
}

impl WebGpuQueue {
    pub fn new(device: Arc<WebGpu>, words: usize, submission_time: Duration) -> Outcome<Self> {
        Ok(Self {
            bind_groups: HashMap::new(),
            to_device: device.buffer(words * WORD, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC, true)?,
            // With a word more for the completion counter.
            from_device: device.buffer(
                (words + 1) * WORD,
                BufferUsages::MAP_READ | BufferUsages::COPY_DST,
                false,
            )?,
            counter: CompletionCounter::new(&device)?,
            sizer: SubmissionSizer::new(submission_time),
            device,
        })
    }

    /// Each submission is awaited once the next is queued, which gives its time without leaving the device
    /// idle. The last is left to the caller.
    fn submit(&mut self, batch: Batch) -> Outcome<Option<InFlight>> {
        let is_timing = self.device.status.activity().is_timing;
        let timer = is_timing.then(|| Timer::new(&self.device));
        let (mut done, mut in_flight) = (0, None::<InFlight>);
        while done < batch.commands.len() {
            let mut encoder = self.device.raw.create_command_encoder(&Default::default());
            if !batch.outbox.is_empty() && done == 0 {
                let (table, sent) = (&batch.table.raw::<Buffer>().raw, size_of_val(batch.outbox) as u64);
                encoder.copy_buffer_to_buffer(&self.to_device.raw, 0, table, 0, sent);
            }
            let loads = batch.commands[done..].iter().map(load_of);
            let commands =
                done..done + self.sizer.fitting(loads.take(if is_timing { MOST_TIMED } else { usize::MAX }));
            let passes = self.encode(&mut encoder, &batch.commands[commands.clone()], timer.as_ref());
            (done, self.counter.expected) = (commands.end, self.counter.expected.wrapping_add(passes));
            if done == batch.commands.len() {
                self.fetch_counter(&mut encoder, batch.fetched);
            }
            let index = self.device.queue.submit([encoder.finish()]);
            let dispatches = batch.commands[commands.clone()].iter().filter_map(Command::as_dispatch);
            self.device.status.activity().count_submission(dispatches.clone().count() + passes as usize);
            if let Some(timer) = &timer {
                timer.report(&self.device, dispatches)?;
                continue;
            }
            if let Some(earlier) = in_flight {
                self.device.wait(earlier.index.clone())?;
                self.learn(batch, earlier);
            }
            in_flight = Some(InFlight { index, commands, began: Instant::now() });
        }
        Ok(in_flight)
    }

    fn fetch_counter(&self, encoder: &mut wgpu::CommandEncoder, after_words: usize) {
        let [at, bytes] = [after_words * WORD, WORD].map(|bytes| bytes as u64);
        encoder.copy_buffer_to_buffer(&self.counter.count.raw, 0, &self.from_device.raw, at, bytes);
    }

    /// Waits for all that has been submitted, takes the fetched words, and checks the completion counter
    /// after them.
    fn finish(&mut self, has_sent: bool, fetched: usize, inbox: &mut Vec<u32>) -> Outcome<()> {
        let (from_device, awaited) = (&self.from_device.raw, ((fetched + 1) * WORD) as u64);
        // If a mapping fails, so does the next look at its range.
        if has_sent {
            self.to_device.raw.map_async(wgpu::MapMode::Write, .., drop);
        }
        from_device.map_async(wgpu::MapMode::Read, ..awaited, drop);
        self.device.wait(None)?;
        let staged = from_device.get_mapped_range(..awaited).map_err(|error| error.to_string())?;
        let (results, count) = bytemuck::cast_slice::<u8, u32>(&staged).split_at(fetched);
        inbox.extend(results);
        let verdict = self.counter.check(count[0]);
        drop(staged);
        from_device.unmap();
        verdict
    }

    fn learn(&mut self, batch: Batch, finished: InFlight) {
        self.sizer.learn(batch.commands[finished.commands].iter().map(load_of), finished.began.elapsed());
    }

    /// Consecutive dispatches share a pass, unless they are timed: Apple's GPUs can time only whole passes.
    /// Returns how many passes increment the completion counter.
    fn encode(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        commands: &[Command],
        timer: Option<&Timer>,
    ) -> u32 {
        let mut passes = 0;
        for run in commands.chunk_by(|a, b| timer.is_none() && shares_passes(a) && shares_passes(b)) {
            if let [Command::Copy(Transfer { from, to, words })] = run {
                let [source, target, bytes] = [from.1, to.1, *words].map(|words| (words * WORD) as u64);
                let into = to.0.as_ref().map_or(&self.from_device, Memory::raw);
                encoder.copy_buffer_to_buffer(&from.0.raw::<Buffer>().raw, source, &into.raw, target, bytes);
                continue;
            }
            self.encode_pass(encoder, run, timer.map(|timer| timer.around(passes)));
            passes += 1;
        }
        if timer.is_some() { 0 } else { passes }
    }

    fn encode_pass(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        dispatches: &[Command],
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        let is_timed = timestamp_writes.is_some();
        let mut pass =
            encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        let mut dispatch =
            |program: &Program, bind_group: &wgpu::BindGroup, params: &[u32], [x, y, z]: [u32; 3]| {
                pass.set_pipeline(&program.raw);
                pass.set_bind_group(0, bind_group, &[]);
                pass.set_immediates(0, bytemuck::cast_slice(&params[..program.params_words]));
                pass.dispatch_workgroups(x, y, z);
            };
        for Dispatch { pipeline, bindings, params, groups, .. } in
            dispatches.iter().filter_map(Command::as_dispatch)
        {
            let program: &Program = pipeline.raw();
            let key = (program.layout.clone(), bindings.iter().map(Memory::id).collect());
            let bind_group = self.bind_groups.entry(key).or_insert_with(|| {
                self.device.status.activity().bind_groups += 1;
                self.device.bind_group(program, bindings.iter().map(Memory::raw))
            });
            dispatch(program, bind_group, params, *groups);
        }
        if !is_timed {
            dispatch(&self.counter.program, &self.counter.bind_group, &[0; MOST_PARAMS], [1; 3]);
        }
    }
}

/// Fills the start of a mapped buffer, and hands the buffer to the device.
fn write_mapped(buffer: &Buffer, bytes: usize, fill: impl FnOnce(wgpu::WriteOnly<[u8]>)) -> Outcome<()> {
    fill(buffer.raw.get_mapped_range_mut(..).map_err(|error| error.to_string())?.slice(..bytes));
    buffer.raw.unmap();
    Ok(())
}

fn load_of(command: &Command) -> CommandLoad {
    let load = |dispatch: &Dispatch| CommandLoad { kernel: dispatch.pipeline.id(), macs: dispatch.work.macs };
    command.as_dispatch().map(load).unwrap_or_default()
}

fn shares_passes(command: &Command) -> bool {
    command.as_dispatch().is_some_and(|dispatch| !dispatch.pipeline.raw::<Program>().runs_alone)
}

#[test]
#[ignore = "needs a GPU"]
fn a_pass_that_the_gpu_dropped_is_an_error() {
    let device =
        Arc::new(WebGpu::open(&super::adapter::found()[0], Default::default(), &Arc::default()).unwrap());
    let mut queue = WebGpuQueue::new(device, 1, Duration::MAX).unwrap();
    let mut pass = |runs: bool| {
        let mut encoder = queue.device.raw.create_command_encoder(&Default::default());
        if runs {
            queue.encode_pass(&mut encoder, &[], None);
        }
        queue.counter.expected += 1;
        queue.fetch_counter(&mut encoder, 0);
        queue.device.queue.submit([encoder.finish()]);
        queue.finish(false, 0, &mut Vec::new())
    };
    assert_eq!([pass(true), pass(false)], [Ok(()), Err("it did not finish its work".into())]);
}
