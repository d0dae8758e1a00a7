//! Turns recorded commands into submissions, and waits for them.

use super::activity::{MOST_TIMED, Timer};
use super::{Command, Dispatch, Recorder};
use crate::memory::WORD;

/// Multiply-adds in a submission. Windows resets a GPU that spends two seconds on one; this is about half
/// a second on a slow integrated GPU.
pub const SUBMISSION_MACS: usize = 1 << 37;

impl Recorder {
    pub(super) fn run(&mut self) -> Result<(), String> {
        let (kernel, beats) = (self.pulse.kernel.clone(), self.pulse.beats.clone());
        let beat = self.prepare(&kernel, &[&beats], &[], [1; 3], Default::default());
        self.copy((beats, 0), (self.from_device.clone(), self.awaited), 1);

        let (sent, awaited) = ((self.outbox.len() * WORD) as u64, ((self.awaited + 1) * WORD) as u64);
        let (to_device, from_device) = (self.to_device.raw(), self.from_device.raw());
        if sent > 0 {
            let mut staged = to_device.get_mapped_range_mut(..sent).map_err(|error| error.to_string())?;
            staged.copy_from_slice(bytemuck::cast_slice(&self.outbox));
            drop(staged);
            to_device.unmap();
        }
        self.pulse.expected = self.pulse.expected.wrapping_add(self.submit(sent, &beat)?);

        // If a mapping fails, so does the next look at its range.
        if sent > 0 {
            to_device.map_async(wgpu::MapMode::Write, .., drop);
        }
        from_device.map_async(wgpu::MapMode::Read, ..awaited, drop);
        self.device.wait()?;
        let staged = from_device.get_mapped_range(..awaited).map_err(|error| error.to_string())?;
        let (results, beats) = bytemuck::cast_slice::<u8, u32>(&staged).split_at(self.awaited);
        self.inbox.extend(results);
        let verdict = self.pulse.check(beats[0]);
        drop(staged);
        from_device.unmap();
        self.device.activity().count_traffic(sent as usize, awaited as usize);
        verdict
    }

    /// The table's first `sent` bytes go first. Gives the number of passes.
    fn submit(&self, sent: u64, beat: &Dispatch) -> Result<u32, String> {
        let is_timing = self.device.activity().is_timing;
        let timer = is_timing.then(|| Timer::new(&self.device));
        let (mut rest, mut all_passes) = (&self.commands[..], 0);
        while !rest.is_empty() {
            let mut encoder = self.device.raw.create_command_encoder(&Default::default());
            if sent > 0 && rest.len() == self.commands.len() {
                encoder.copy_buffer_to_buffer(self.to_device.raw(), 0, self.table.raw(), 0, sent);
            }
            let batch;
            (batch, rest) = rest.split_at(first_batch(rest, if is_timing { MOST_TIMED } else { usize::MAX }));
            let passes = encode(&mut encoder, batch, timer.as_ref(), beat);
            self.device.queue.submit([encoder.finish()]);
            all_passes += passes;
            let dispatches = batch.iter().filter_map(Command::as_dispatch);
            self.device.activity().count_submission(dispatches.clone().count() + passes as usize);
            timer.as_ref().map_or(Ok(()), |timer| timer.report(&self.device, dispatches))?;
        }
        Ok(all_passes)
    }
}

impl Command {
    fn as_dispatch(&self) -> Option<&Dispatch> {
        match self {
            Self::Dispatch(dispatch) => Some(dispatch),
            Self::Copy { .. } => None,
        }
    }

    fn shares_passes(&self) -> bool {
        self.as_dispatch().is_some_and(|dispatch| !dispatch.pipeline.runs_alone)
    }
}

/// How many commands go in the next submission: at least one.
fn first_batch(commands: &[Command], most: usize) -> usize {
    let mut macs = 0;
    let fitting = commands.iter().take(most).take_while(|command| {
        let own = command.as_dispatch().map_or(0, |dispatch| dispatch.work.macs);
        macs += own;
        macs <= SUBMISSION_MACS || macs == own
    });
    fitting.count()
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
