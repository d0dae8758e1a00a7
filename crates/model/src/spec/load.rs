//! Loads a spec, or rehearses that to learn what memory it takes.

use riffle_formats::Tensor;
use riffle_ops::{Backend, Footprint, KvFormat, OnDevice};

use super::ModelSpec;
use crate::decoder::Decoder;
use crate::draft::Plan;
use crate::gemma::Gemma;
use crate::vision::Tower;
use crate::weights::{Loader, Tally, Weight};
use crate::{Capacity, Error, Model, Result};

/// Reading a mapped tensor brings this much of its neighbours in with it.
const READ_AROUND: usize = 128 << 10;

/// Makes a model of what has been loaded, given the back end that it was loaded on.
type Join<B> = Box<dyn FnOnce(B) -> Box<dyn Model>>;

/// Upper bounds on the memory that a model will occupy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryEstimate {
    /// As the back end holds them.
    pub weights: usize,
    /// The part of `weights` that stays in the files, and that the system can therefore page.
    pub mapped: usize,
    /// All else once it is loaded: activations, scratch, states, tapes and pages.
    pub working: usize,
    /// Everything, at the worst moment of loading.
    pub loading: usize,
    /// What is on a GPU, and so in none of the above.
    pub device: OnDevice,
}

impl ModelSpec {
    /// Rehearses [`load`](Self::load) on a back end like this one, with `capacity.rows` as its most rows.
    /// The code that allocates is the code that is measured. It takes milliseconds.
    pub fn estimate<B: Backend>(
        &self,
        backend: &B,
        capacity: Capacity,
        kv_format: KvFormat,
    ) -> Result<MemoryEstimate> {
        let (mut backend, mut tally) = (backend.dry_run(capacity.rows)?, Tally::default());
        let in_place = &self.in_place(&backend);
        let loader = self.loader(&mut backend, &mut tally, capacity, kv_format);
        drop(self.load_parts(&mut Loader { is_dry_run: true, in_place, ..loader })?);
        let Footprint { weights, total, device } = backend.footprint();
        let on_host = self.draft.as_deref().map_or(0, Plan::host_bytes);
        Ok(MemoryEstimate {
            weights: weights + on_host,
            mapped: tally.mapped + on_host,
            working: total - weights
                + self.tower.as_deref().map_or(0, |plan| Tower::<B>::host_bytes(plan, capacity.rows)),
            loading: tally.peak.saturating_add(self.all_weights().count() * READ_AROUND),
            device,
        })
    }

    pub fn load<B: Backend>(
        &self,
        mut backend: B,
        capacity: Capacity,
        kv_format: KvFormat,
    ) -> Result<Box<dyn Model>> {
        if capacity.rows > backend.max_rows() {
            return Err(Error::Rows { rows: capacity.rows, limit: backend.max_rows() });
        }
        let (in_place, mut tally) = (&self.in_place(&backend), Tally::default());
        let loader = self.loader(&mut backend, &mut tally, capacity, kv_format);
        let join = self.load_parts(&mut Loader { in_place, ..loader })?;
        // Each was released when it was read, and then brought back in part by reading its neighbours.
        self.all_weights().for_each(|(weight, _)| weight.release());
        Ok(join(backend))
    }

    /// Those that repacking serves least: experts, of which a step reads few, then whatever grows most.
    fn in_place(&self, backend: &impl Backend) -> Vec<&Weight> {
        let percent = |matrix: &Tensor| 100 * backend.packed_bytes(matrix) / matrix.stored_bytes();
        let mut weights: Vec<_> = self.mappable().collect();
        weights.sort_by_key(|weight| (weight.is_experts(), percent(weight.tensor())));
        weights.into_iter().skip(self.repacked).collect()
    }

    fn load_parts<B: Backend>(&self, loader: &mut Loader<B>) -> Result<Join<B>> {
        let draft = self.draft.as_deref();
        if self.config.gemma.is_some() {
            let mut model = Gemma::load(loader, &self.weights)?;
            if let Some(plan @ Plan::Assistant(assistant)) = draft {
                loader.to_q8_0 = self.quantizes(plan);
                model.load_assistant(loader, assistant)?;
            }
            return Ok(Box::new(|backend| Box::new(model.on(backend))));
        }
        let decoder = Decoder::load(loader, &self.weights)?;
        let tower = self.tower.as_deref().map(|plan| Tower::load(loader, plan)).transpose()?;
        loader.to_q8_0 = draft.is_some_and(|plan| self.quantizes(plan));
        let draft = draft.map(|plan| plan.load(loader)).transpose()?;
        Ok(Box::new(|backend| Box::new(decoder.on(backend, draft, tower))))
    }

    fn loader<'a, B>(
        &'a self,
        backend: &'a mut B,
        tally: &'a mut Tally,
        capacity: Capacity,
        kv_format: KvFormat,
    ) -> Loader<'a, B> {
        let (config, to_q8_0) = (&*self.config, self.to_q8_0);
        Loader { backend, config, capacity, kv_format, to_q8_0, in_place: &[], is_dry_run: false, tally }
    }
}
