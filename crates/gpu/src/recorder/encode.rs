//! Turns recorded commands into submissions, and waits for them.

use std::ops::Range;
use std::time::Instant;

use super::activity::{MOST_TIMED, Timer};
use super::pace::Load;
use super::{Command, Dispatch, Recorder};
use crate::memory::WORD;

/// Commands that the device has yet to finish, and when it can have started on them.
struct InFlight {
    index: Option<wgpu::SubmissionIndex>,
    commands: Range<usize>,
    began: Instant,
}

impl Recorder {
    pub(super) fn run(&mut self) -> Result<(), String> {
        let (kernel, beats) = (self.pulse.kernel.clone(), self.pulse.beats.clone());
        let beat = self.prepare(&kernel, &[&beats], &[], [1; 3], Default::default());
        self.copy((beats, 0), (self.from_device.clone(), self.awaited), 1);

        self.note_kernels();

        let (sent, awaited) = ((self.outbox.len() * WORD) as u64, ((self.awaited + 1) * WORD) as u64);
        let (to_device, from_device) = (self.to_device.raw().clone(), self.from_device.raw().clone());
        if sent > 0 {
            let mut staged = to_device.get_mapped_range_mut(..sent).map_err(|error| error.to_string())?;
            staged.copy_from_slice(bytemuck::cast_slice(&self.outbox));
        }
        let is_sending = sent > 0 || self.is_uploading;
        if is_sending {
            to_device.unmap();
        }
        let last = self.submit(sent, &beat)?;

        // If a mapping fails, so does the next look at its range.
        if is_sending {
            to_device.map_async(wgpu::MapMode::Write, .., drop);
        }
        from_device.map_async(wgpu::MapMode::Read, ..awaited, drop);
        self.device.wait(None)?;
        last.into_iter().for_each(|last| self.learn(last));
        let staged = from_device.get_mapped_range(..awaited).map_err(|error| error.to_string())?;
        let (results, beats) = bytemuck::cast_slice::<u8, u32>(&staged).split_at(self.awaited);
        self.inbox.extend(results);
        let verdict = self.pulse.check(beats[0]);
        drop(staged);
        from_device.unmap();
        self.device.activity().count_traffic(sent as usize, awaited as usize);
        verdict
    }

    fn note_kernels(&self) {
        let mut dispatches = self.commands.iter().filter_map(Command::as_dispatch).peekable();
        let mut kernels = self.device.last_run();
        if dispatches.peek().is_some() {
            kernels.clear();
        }
        for Dispatch { pipeline, .. } in dispatches {
            if kernels.iter().all(|known| known.id() != pipeline.id()) {
                kernels.push(pipeline.clone());
            }
        }
    }

    /// The table's first `sent` bytes go first. Each submission is awaited once the next is queued, which
    /// gives its time without leaving the device idle. The last is left to the caller.
    fn submit(&mut self, sent: u64, beat: &Dispatch) -> Result<Option<InFlight>, String> {
        let is_timing = self.device.activity().is_timing;
        let timer = is_timing.then(|| Timer::new(&self.device));
        let (mut done, mut in_flight) = (0, None::<InFlight>);
        while done < self.commands.len() {
            let mut encoder = self.device.raw.create_command_encoder(&Default::default());
            if sent > 0 && done == 0 {
                encoder.copy_buffer_to_buffer(self.to_device.raw(), 0, self.table.raw(), 0, sent);
            }
            let loads = self.commands[done..].iter().map(Command::load);
            let commands =
                done..done + self.pace.fitting(loads.take(if is_timing { MOST_TIMED } else { usize::MAX }));
            let batch = &self.commands[commands.clone()];
            let passes = encode(&mut encoder, batch, timer.as_ref(), beat);
            let index = self.device.queue.submit([encoder.finish()]);
            (done, self.pulse.expected) = (commands.end, self.pulse.expected.wrapping_add(passes));
            let dispatches = batch.iter().filter_map(Command::as_dispatch);
            self.device.activity().count_submission(dispatches.clone().count() + passes as usize);
            if let Some(timer) = &timer {
                timer.report(&self.device, dispatches)?;
                continue;
            }
            if let Some(earlier) = in_flight {
                self.device.wait(earlier.index.clone())?;
                self.learn(earlier);
            }
            in_flight = Some(InFlight { index, commands, began: Instant::now() });
        }
        Ok(in_flight)
    }

    fn learn(&mut self, finished: InFlight) {
        self.pace.learn(self.commands[finished.commands].iter().map(Command::load), finished.began.elapsed());
    }
}

impl Command {
    fn as_dispatch(&self) -> Option<&Dispatch> {
        match self {
            Self::Dispatch(dispatch) => Some(dispatch),
            Self::Copy { .. } => None,
        }
    }

    fn load(&self) -> Load {
        let load = |dispatch: &Dispatch| Load { kernel: dispatch.pipeline.id(), macs: dispatch.work.macs };
        self.as_dispatch().map(load).unwrap_or_default()
    }

    fn shares_passes(&self) -> bool {
        self.as_dispatch().is_some_and(|dispatch| !dispatch.pipeline.runs_alone)
    }
}

/// Consecutive dispatches share a pass, unless they are timed: Apple's GPUs can time only whole passes.
/// Gives the number of passes that end with a `beat`.
fn encode(
    encoder: &mut wgpu::CommandEncoder,
    commands: &[Command],
    timer: Option<&Timer>,
    beat: &Dispatch,
) -> u32 {
    let mut passes = 0;
    for run in commands.chunk_by(|a, b| timer.is_none() && a.shares_passes() && b.shares_passes()) {
        if let [Command::Copy { from, to, words }] = run {
            let [source, target, bytes] = [from.1, to.1, *words].map(|words| (words * WORD) as u64);
            encoder.copy_buffer_to_buffer(from.0.raw(), source, to.0.raw(), target, bytes);
            continue;
        }
        let timestamp_writes = timer.map(|timer| timer.around(passes));
        let mut pass =
            encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        let dispatches = run.iter().filter_map(Command::as_dispatch).chain(timer.is_none().then_some(beat));
        for Dispatch { pipeline, bind_group, params, groups: [x, y, z], .. } in dispatches {
            pass.set_pipeline(&pipeline.raw);
            pass.set_bind_group(0, bind_group, &[]);
            pass.set_immediates(0, bytemuck::cast_slice(params));
            pass.dispatch_workgroups(*x, *y, *z);
        }
        passes += 1;
    }
    if timer.is_some() { 0 } else { passes }
}
