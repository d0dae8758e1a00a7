//! Turns recorded commands into submissions, and waits for them.

use super::activity::{MOST_TIMED, Timer};
use super::{Command, Dispatch, Recorder};
use crate::memory::WORD;

/// Multiply-adds in a submission. Windows resets a GPU that spends two seconds on one; this is about half
/// a second on a slow integrated GPU.
pub const SUBMISSION_MACS: usize = 1 << 37;

impl Recorder {
    pub(super) fn run(&mut self) -> Result<(), String> {
        let (sent, awaited) = ((self.outbox.len() * WORD) as u64, (self.awaited * WORD) as u64);
        let (to_device, from_device) = (self.to_device.raw(), self.from_device.raw());
        if sent > 0 {
            let mut staged = to_device.get_mapped_range_mut(..sent).map_err(|error| error.to_string())?;
            staged.copy_from_slice(bytemuck::cast_slice(&self.outbox));
            drop(staged);
            to_device.unmap();
        }
        let is_timing = self.device.activity().is_timing;
        let timer = is_timing.then(|| Timer::new(&self.device));
        let mut rest = &self.commands[..];
        while !rest.is_empty() {
            let mut encoder = self.device.raw.create_command_encoder(&Default::default());
            if sent > 0 && rest.len() == self.commands.len() {
                encoder.copy_buffer_to_buffer(to_device, 0, self.table.raw(), 0, sent);
            }
            let batch;
            (batch, rest) = rest.split_at(first_batch(rest, if is_timing { MOST_TIMED } else { usize::MAX }));
            encode(&mut encoder, batch, timer.as_ref());
            self.device.queue.submit([encoder.finish()]);
            let dispatches = batch.iter().filter_map(Command::as_dispatch);
            self.device.activity().count_submission(dispatches.clone().count());
            timer.as_ref().map_or(Ok(()), |timer| timer.report(&self.device, dispatches))?;
        }

        // If a mapping fails, so does the next look at its range.
        if sent > 0 {
            to_device.map_async(wgpu::MapMode::Write, .., drop);
        }
        if awaited > 0 {
            from_device.map_async(wgpu::MapMode::Read, ..awaited, drop);
        }
        self.device.wait()?;
        if awaited > 0 {
            let staged = from_device.get_mapped_range(..awaited).map_err(|error| error.to_string())?;
            self.inbox.extend(bytemuck::cast_slice::<u8, u32>(&staged));
            drop(staged);
            from_device.unmap();
        }
        self.device.activity().count_traffic(sent as usize, awaited as usize);
        Ok(())
    }
}

impl Command {
    fn as_dispatch(&self) -> Option<&Dispatch> {
        match self {
            Self::Dispatch(dispatch) => Some(dispatch),
            Self::Copy { .. } => None,
        }
    }
}

/// How many commands go in the next submission: at least one.
fn first_batch(commands: &[Command], most: usize) -> usize {
    let mut macs = 0;
    let fitting = commands.iter().take(most).take_while(|command| {
        macs += command.as_dispatch().map_or(0, |dispatch| dispatch.work.macs);
        macs <= SUBMISSION_MACS
    });
    fitting.count().max(1)
}

/// Consecutive dispatches share a pass, unless they are timed: Apple's GPUs can time only whole passes.
fn encode(encoder: &mut wgpu::CommandEncoder, commands: &[Command], timer: Option<&Timer>) {
    let mut passes = 0;
    for run in commands.chunk_by(|a, b| timer.is_none() && a.as_dispatch().and(b.as_dispatch()).is_some()) {
        if let [Command::Copy { from, to, words }] = run {
            let [source, target, bytes] = [from.1, to.1, *words].map(|words| (words * WORD) as u64);
            encoder.copy_buffer_to_buffer(from.0.raw(), source, to.0.raw(), target, bytes);
            continue;
        }
        let timestamp_writes = timer.map(|timer| timer.around(passes));
        let mut pass =
            encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        for Dispatch { pipeline, bind_group, params, groups: [x, y, z], .. } in
            run.iter().filter_map(Command::as_dispatch)
        {
            pass.set_pipeline(&pipeline.raw);
            pass.set_bind_group(0, bind_group, &[]);
            pass.set_immediates(0, bytemuck::cast_slice(params));
            pass.dispatch_workgroups(*x, *y, *z);
        }
        passes += 1;
    }
}
