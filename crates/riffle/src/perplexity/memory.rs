//! Fits the models, their KV caches and a chunk's logits into memory, before any weight is loaded.

use riffle_model::Capacity;
use riffle_ops::PAGE_TOKENS;

use super::subject::Subject;
use crate::hardware::STEP_ROWS;
use crate::plan::Planner;
use crate::{ByteSize, Error, LoadOptions, Result, machine};

/// The most logits in a chunk, for each model: 128 MiB, which is 128 rows of the largest vocabularies.
const CHUNK_LOGITS: usize = 1 << 25;
/// A window is not shortened below this to fit.
const LEAST_WINDOW: usize = 256;

#[derive(Clone, Copy)]
pub struct Layout {
    /// Tokens in a window, with any BOS.
    pub window: usize,
    pub capacity: Capacity,
    /// If not, the weights stay in their files, and give the same bits more slowly.
    pub repacks: bool,
}

impl Layout {
    /// Gives up repacking first, and then halves a window that the options leave open.
    pub fn plan(subjects: &mut [Subject], wanted: usize, options: &LoadOptions) -> Result<Self> {
        let (limit, resident, mut window) = (options.memory_limit(), machine::resident(), wanted);
        let most_rows = (CHUNK_LOGITS / subjects[0].planner.spec.vocabulary()).clamp(PAGE_TOKENS, STEP_ROWS);
        let rows = most_rows - most_rows % PAGE_TOKENS;
        // As in a memory plan, weights are paged only under a limit that the user did not choose.
        let may_page = options.max_memory.is_none();
        let layout = loop {
            let pages = window.div_ceil(PAGE_TOKENS);
            let capacity = Capacity { rows, outputs: rows, pages, slots: 1, speculative_rows: 0 };
            offload(subjects, capacity)?;
            let [repacked, mapped] = [true, false].map(|repacks| Self { window, capacity, repacks });
            if resident + repacked.host_bytes(subjects, false)? <= limit.bytes {
                break repacked;
            }
            let least = resident + mapped.host_bytes(subjects, may_page)?;
            if least <= limit.bytes {
                break mapped;
            }
            if window <= LEAST_WINDOW {
                let least = ByteSize(least);
                return Err(Error::Load(format!(
                    "even a window of {window} tokens takes {least}, which is over {limit}"
                )));
            }
            window = window.next_power_of_two() / 2;
        };
        if window < wanted {
            if options.max_context.is_some() {
                return Err(Error::Load(format!(
                    "a window of {wanted} tokens does not fit in {limit}; --max-context {window} does"
                )));
            }
            tracing::warn!("to fit {limit}, shrank the window from {wanted} tokens to {window}");
        }
        if options.repack && !layout.repacks {
            tracing::warn!("to fit {limit}, left the weights in their files, where they are slower to use");
        }
        Ok(layout)
    }

    /// The most that the models occupy outside a GPU's own memory.
    fn host_bytes(self, subjects: &[Subject], is_paged: bool) -> Result<usize> {
        let bytes = |subject: &Subject| {
            let Planner { spec, hardware, options, .. } = &subject.planner;
            let spec = spec.repacking(subject.repacked(self.repacks));
            let estimate = hardware.estimate(&spec, self.capacity, options.kv_format)?;
            let logits = self.capacity.outputs * spec.vocabulary() * size_of::<f32>();
            let weights = estimate.weights - if is_paged { estimate.mapped } else { 0 };
            let gpu = hardware.gpu_memory();
            let shared =
                if gpu.is_shared() { estimate.device.total.saturating_sub(gpu.dedicated) } else { 0 };
            // Logits from a GPU pass through its inbox.
            let copies = 1 + usize::from(hardware.uses_gpu());
            Ok((weights + estimate.working + copies * logits).max(estimate.loading) + shared)
        };
        subjects.iter().map(bytes).sum()
    }
}

/// The model has the first claim on a GPU, and the reference gets what it leaves.
fn offload(subjects: &mut [Subject], capacity: Capacity) -> Result<()> {
    let mut taken = 0;
    for Subject { planner: Planner { spec, hardware, options, .. } } in subjects {
        let left = hardware.gpu_memory().limit.saturating_sub(taken);
        hardware.fit_within(spec, capacity, options.kv_format, left)?;
        taken += hardware.estimate(spec, capacity, options.kv_format)?.device.total;
    }
    Ok(())
}
