//! Counts what a device is asked to do and, on request, times each kernel by the device's own clock.

use std::collections::BTreeMap;
use std::time::Duration;

use wgpu::BufferUsages;

use super::Dispatch;
use crate::Device;

/// Dispatches that one set of queries has room for.
pub const MOST_TIMED: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;
const TICKS_BYTES: u64 = (MOST_TIMED * size_of::<[u64; 2]>()) as u64;

#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub dispatches: usize,
    pub submissions: usize,
    /// Times that the host has waited for the device.
    pub waits: usize,
    pub bytes_sent: usize,
    pub bytes_read: usize,
    /// Those that had to be made.
    pub bind_groups: usize,
    /// By name. Empty unless they were timed.
    pub kernels: BTreeMap<String, KernelTime>,
    pub(crate) is_timing: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTime {
    pub dispatches: usize,
    pub time: Duration,
    /// Of weights, keys and values, or recurrent state.
    pub bytes: usize,
}

impl Activity {
    pub(super) fn count_submission(&mut self, dispatches: usize) {
        self.submissions += 1;
        self.dispatches += dispatches;
    }

    pub(super) fn count_traffic(&mut self, sent: usize, read: usize) {
        self.waits += 1;
        self.bytes_sent += sent;
        self.bytes_read += read;
    }
}

pub(super) struct Timer {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    staged: wgpu::Buffer,
}

impl Timer {
    pub fn new(device: &Device) -> Self {
        let (label, count) = (None, wgpu::QUERY_SET_MAX_QUERIES);
        let buffer = |usage| {
            device.raw.create_buffer(&wgpu::BufferDescriptor {
                label,
                size: TICKS_BYTES,
                usage,
                mapped_at_creation: false,
            })
        };
        Self {
            queries: device.raw.create_query_set(&wgpu::QuerySetDescriptor {
                label,
                ty: wgpu::QueryType::Timestamp,
                count,
            }),
            resolved: buffer(BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC),
            staged: buffer(BufferUsages::MAP_READ | BufferUsages::COPY_DST),
        }
    }

    pub fn around(&self, dispatch: u32) -> wgpu::ComputePassTimestampWrites<'_> {
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * dispatch),
            end_of_pass_write_index: Some(2 * dispatch + 1),
        }
    }

    /// Waits for the dispatches that were just submitted, and adds their times to the device's.
    pub fn report<'a>(
        &self,
        device: &Device,
        dispatches: impl Iterator<Item = &'a Dispatch> + Clone,
    ) -> Result<(), String> {
        device.wait(None)?;
        let mut encoder = device.raw.create_command_encoder(&Default::default());
        encoder.resolve_query_set(&self.queries, 0..2 * dispatches.clone().count() as u32, &self.resolved, 0);
        encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.staged, 0, TICKS_BYTES);
        device.queue.submit([encoder.finish()]);
        self.staged.map_async(wgpu::MapMode::Read, .., drop);
        device.wait(None)?;
        let ticks = self.staged.get_mapped_range(..).map_err(|error| error.to_string())?;
        let tick = f64::from(device.queue.get_timestamp_period()) / 1e9;
        let mut activity = device.activity();
        for (dispatch, [start, end]) in dispatches.zip(bytemuck::cast_slice::<u8, [u64; 2]>(&ticks)) {
            let kernel = activity.kernels.entry(dispatch.pipeline.name.clone()).or_default();
            kernel.dispatches += 1;
            kernel.time += Duration::from_secs_f64(end.saturating_sub(*start) as f64 * tick);
            kernel.bytes += dispatch.work.bytes;
        }
        drop(ticks);
        self.staged.unmap();
        Ok(())
    }
}
