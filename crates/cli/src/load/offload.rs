//! How much of a model stays on the CPU, so that the rest fits on the GPU.

use anyhow::Result;
use riffle_engine::{Placement, Settings, Shape};
use riffle_gpu::Offload;
use riffle_model::{Capacity, Geometry, ModelSpec};
use riffle_ops::{KvFormat, PAGE_TOKENS};

use super::memory::Budget;
use super::{EngineArgs, Hardware, Plan};
use crate::machine;

/// Layers leave the GPU rather than have an automatic context fall below this. With the shape, it is the
/// memory plan's second tier.
pub const LEAST_CONTEXT: usize = 16 << 10;
const LEAST_SHAPE: Shape = Shape { lanes: 4, rows: 256, speculative_rows: 8 };
/// In the half of shared memory that is planned, what the process and its snapshots are left.
const PAGED_PROCESS_BYTES: usize = 2 << 30;

impl Plan {
    pub(super) fn make_room_to_serve(&mut self, args: &EngineArgs, settings: &Settings) -> Result<()> {
        let context = args.max_context.0.unwrap_or(self.spec.context().min(LEAST_CONTEXT));
        let shape = Shape {
            lanes: LEAST_SHAPE.lanes.min(settings.max_running),
            speculative_rows: if args.draft.speculation().ngrams { LEAST_SHAPE.speculative_rows } else { 0 },
            ..LEAST_SHAPE
        };
        let (capacity, room) = (shape.capacity(context.div_ceil(PAGE_TOKENS)), self.hardware.room());
        self.make_room(capacity)?;
        // What the CPU has must then be paged in from the file, and that takes half of the memory.
        let is_paged = || {
            Budget::plan(self, args, settings).is_ok_and(|budget| budget.plan.placement == Placement::Paged)
        };
        if room.is_shared() && self.hardware.offload != Offload::default() && is_paged() {
            let limit = room.dedicated + (machine::memory().bytes / 2).saturating_sub(PAGED_PROCESS_BYTES);
            self.hardware.make_room(&self.spec, capacity, self.kv_format, limit.min(room.limit))?;
        }
        Ok(())
    }

    pub fn make_room(&mut self, capacity: Capacity) -> Result<()> {
        self.hardware.make_room(&self.spec, capacity, self.kv_format, self.hardware.room().limit)
    }
}

impl Hardware {
    /// Takes the least offload that the flags allow under which `limit` bytes of the GPU have this capacity,
    /// or else the most.
    pub fn make_room(
        &mut self,
        spec: &ModelSpec,
        capacity: Capacity,
        format: KvFormat,
        limit: usize,
    ) -> Result<()> {
        if self.gpu().is_none() {
            return Ok(());
        }
        let ladder = ladder(spec.geometry(), self.args.n_gpu_layers.0, self.args.expert_layers());
        let (mut least, mut most) = (0, ladder.len() - 1);
        while least < most {
            // Most models fit whole, so that is tried first.
            let rung = if least == 0 { 0 } else { least.midpoint(most) };
            self.offload = ladder[rung];
            let used = self.estimate(spec, Capacity { pages: 0, ..capacity }, format)?.device;
            let pages = capacity.pages.min(used.most_pages.unwrap_or(0));
            match used.total + pages * used.page <= limit {
                true => most = rung,
                false => least = rung + 1,
            }
        }
        self.offload = ladder[most];
        Ok(())
    }
}

/// From the least offload to the most. Experts go first: they are most of the bytes, and a step reads few.
fn ladder(
    Geometry { layers: all, experts, .. }: Geometry,
    on_gpu: Option<usize>,
    expert_layers: Option<usize>,
) -> Vec<Offload> {
    let choices = |fixed: Option<usize>| fixed.map_or(0..=all, |count| count.min(all)..=count.min(all));
    let layers = choices(on_gpu.map(|count| all.saturating_sub(count)));
    let expert_layers = choices(if experts == 0 { Some(0) } else { expert_layers });
    let (fewest_layers, most_experts) = (*layers.start(), *expert_layers.end());
    let first = expert_layers.map(|expert_layers| Offload { layers: fewest_layers, expert_layers });
    first.chain(layers.skip(1).map(|layers| Offload { layers, expert_layers: most_experts })).collect()
}

#[test]
fn experts_leave_before_layers_and_a_flag_fixes_its_own_count() {
    let dense = Geometry { architecture: "qwen35", layers: 2, hidden: 64, vocabulary: 100, experts: 0 };
    let sparse = Geometry { experts: 8, ..dense };
    for (geometry, on_gpu, expert_layers, expected) in [
        (dense, None, Some(1), &[(0, 0), (1, 0), (2, 0)][..]),
        (dense, Some(99), None, &[(0, 0)]),
        (sparse, None, None, &[(0, 0), (0, 1), (0, 2), (1, 2), (2, 2)]),
        (sparse, Some(usize::MAX), None, &[(0, 0), (0, 1), (0, 2)]),
        (sparse, None, Some(1), &[(0, 1), (1, 1), (2, 1)]),
        (sparse, Some(1), Some(usize::MAX), &[(1, 2)]),
    ] {
        let rungs =
            ladder(geometry, on_gpu, expert_layers).into_iter().map(|rung| (rung.layers, rung.expert_layers));
        assert_eq!(rungs.collect::<Vec<_>>(), expected);
    }
}
