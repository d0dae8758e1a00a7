//! Times each kernel by the device's own clock.

use std::time::Duration;

use wgpu::BufferUsages;

use super::WebGpu;
use crate::executor::Dispatch;

/// Dispatches that one set of queries has room for.
pub const MOST_TIMED: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;
const TICKS_BYTES: u64 = (MOST_TIMED * size_of::<[u64; 2]>()) as u64;

pub struct Timer {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    staged: wgpu::Buffer,
}

impl Timer {
    pub fn new(device: &WebGpu) -> Self {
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
        device: &WebGpu,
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
        let mut activity = device.status.activity();
        for (dispatch, [start, end]) in dispatches.zip(bytemuck::cast_slice::<u8, [u64; 2]>(&ticks)) {
            activity.count_time(dispatch, Duration::from_secs_f64(end.saturating_sub(*start) as f64 * tick));
        }
        drop(ticks);
        self.staged.unmap();
        Ok(())
    }
}
