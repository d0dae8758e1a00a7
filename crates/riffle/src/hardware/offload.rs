//! How much of a model stays on the CPU, so that the rest fits on the GPU.

use riffle_model::{Capacity, Geometry, ModelSpec};

use super::Hardware;
use crate::{KvFormat, Result};

/// How many of a model's first layers stay on the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offload {
    pub layers: usize,
    /// Of these layers, only the routed experts stay.
    pub expert_layers: usize,
}

impl Hardware {
    /// Keeps as little of the model on the CPU as lets the rest fit on the GPU with this capacity. If nothing
    /// fits, it keeps as much there as the options allow.
    pub fn fit(&mut self, spec: &ModelSpec, capacity: Capacity, format: KvFormat) -> Result<()> {
        self.fit_within(spec, capacity, format, self.gpu_memory.limit)
    }

    /// Like [`fit`](Self::fit), in `limit` bytes of the GPU's memory.
    pub(crate) fn fit_within(
        &mut self,
        spec: &ModelSpec,
        capacity: Capacity,
        format: KvFormat,
        limit: usize,
    ) -> Result<()> {
        if !self.uses_gpu() {
            return Ok(());
        }
        let choices = offloads(spec.geometry(), self.options.n_gpu_layers, self.options.n_cpu_moe);
        let (mut least, mut most) = (0, choices.len() - 1);
        while least < most {
            // Most models fit whole, so that is tried first.
            let index = if least == 0 { 0 } else { least.midpoint(most) };
            self.offload = choices[index];
            let used = self.estimate(spec, Capacity { pages: 0, ..capacity }, format)?.device;
            let pages = capacity.pages.min(used.most_pages.unwrap_or(0));
            match used.total + pages * used.page <= limit {
                true => most = index,
                false => least = index + 1,
            }
        }
        self.offload = choices[most];
        Ok(())
    }
}

/// The choices, from the least offload to the most. Experts go first: they are most of the bytes, and a step reads few.
fn offloads(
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
        let found = offloads(geometry, on_gpu, expert_layers)
            .into_iter()
            .map(|offload| (offload.layers, offload.expert_layers));
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}
