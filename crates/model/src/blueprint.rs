//! A model before it is loaded: everything that can be known from headers.

use std::sync::Arc;

use riffle_formats::{Checkpoint, DType};
use riffle_ops::{Backend, Footprint, KvFormat};

use crate::config::{Config, MixerKind};
use crate::decoder::Decoder;
use crate::weights::{Kind, Loader, Part, Weights};
use crate::{Capacity, Error, Model, Result};

/// Reading a mapped tensor brings this much of its neighbours in with it.
const READ_AROUND: usize = 128 << 10;

/// A checkpoint that is known to be runnable. It is cheap to clone, and can be loaded more than once.
#[derive(Clone, Debug)]
pub struct Blueprint {
    config: Arc<Config>,
    weights: Arc<Weights>,
    to_q8_0: bool,
}

/// What one token costs, leaving out attention and the recurrence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Read to decode one token: only the experts that it uses, and no table that is only looked up.
    pub weight_bytes: usize,
    /// Multiply-adds a row in the layers' matrices.
    pub layer_macs: usize,
    /// Multiply-adds in the output matrix, for a row that asks for logits.
    pub output_macs: usize,
}

/// Upper bounds on the memory that a model will occupy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// As the back end holds them.
    pub weights: usize,
    /// All else once it is loaded: activations, scratch, states, tapes and pages.
    pub working: usize,
    /// Everything, at the worst moment of loading.
    pub loading: usize,
}

impl Blueprint {
    /// Checks every key and every tensor's shape, without touching a weight.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let config = Config::read(checkpoint)?;
        let weights = Weights::find(&config, checkpoint.tensors())?;
        Ok(Self { config: config.into(), weights: weights.into(), to_q8_0: false })
    }

    /// The architecture's GGUF name, whatever the source.
    pub fn architecture(&self) -> &str {
        self.config.architecture.name()
    }

    /// The length that the model was trained for.
    pub fn context(&self) -> usize {
        self.config.context
    }

    pub fn vocabulary(&self) -> usize {
        self.config.vocabulary
    }

    /// Has loading convert float matrices. Routers, and matrices whose rows are not whole blocks, stay.
    pub fn quantize(&self, dtype: DType) -> Result<Self> {
        match dtype {
            DType::Q8_0 => Ok(Self { to_q8_0: true, ..self.clone() }),
            _ => Err(Error::Quantize(dtype)),
        }
    }

    /// The size of the weights in their loaded types, before any padding by a back end.
    pub fn weight_bytes(&self) -> usize {
        self.weights.iter().map(|(_, weight)| weight.bytes(self.to_q8_0)).sum()
    }

    pub fn traffic(&self) -> Traffic {
        let mut traffic = Traffic::default();
        for (part, weight) in self.weights.iter() {
            let used = |total: usize| match self.config.experts {
                Some(shape) if part.kind() == Kind::Experts => total / shape.experts * shape.used,
                _ => total,
            };
            match part {
                Part::Embedding if !self.weights.tied() => continue,
                Part::Embedding | Part::Output => traffic.output_macs += weight.values(),
                _ if part.kind().is_matrix() => traffic.layer_macs += used(weight.values()),
                _ => {}
            }
            traffic.weight_bytes += used(weight.bytes(self.to_q8_0));
        }
        traffic
    }

    /// The size of one page of keys and values, over all layers.
    pub fn page_bytes(&self, backend: &impl Backend, format: KvFormat) -> usize {
        self.sum_over_mixers(|mixer| match mixer {
            MixerKind::Attention => backend.page_bytes(self.config.attention, format),
            MixerKind::Delta(_) => 0,
        })
    }

    /// The size of one sequence's recurrent state, over all layers.
    pub fn state_bytes(&self, backend: &impl Backend) -> usize {
        self.sum_over_mixers(|mixer| match mixer {
            MixerKind::Attention => 0,
            MixerKind::Delta(shape) => backend.state_len(shape) * size_of::<f32>(),
        })
    }

    /// Rehearses [`load`](Self::load) on a back end like this one, with `capacity.rows` as its most rows.
    /// The code that allocates is the code that is measured. It takes milliseconds.
    pub fn demand<B: Backend>(&self, backend: &B, capacity: Capacity, kv_format: KvFormat) -> Result<Demand> {
        let mut backend = backend.rehearsal(capacity.rows)?;
        let mut loader = Loader { is_rehearsal: true, ..self.loader(&mut backend, capacity, kv_format) };
        Decoder::load(&mut loader, &self.weights)?;
        let loading = loader.peak.saturating_add(self.weights.iter().count() * READ_AROUND);
        let Footprint { weights, total } = backend.footprint();
        Ok(Demand { weights, working: total - weights, loading })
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
        let decoder = Decoder::load(&mut self.loader(&mut backend, capacity, kv_format), &self.weights)?;
        // Each was released when it was read, and then brought back in part by reading its neighbours.
        self.weights.iter().for_each(|(_, weight)| weight.release());
        Ok(Box::new(decoder.on(backend)))
    }

    fn loader<'a, B>(&'a self, backend: &'a mut B, capacity: Capacity, kv_format: KvFormat) -> Loader<'a, B> {
        let (config, to_q8_0) = (&*self.config, self.to_q8_0);
        Loader { backend, config, capacity, kv_format, to_q8_0, is_rehearsal: false, peak: 0 }
    }

    fn sum_over_mixers(&self, size: impl Fn(MixerKind) -> usize) -> usize {
        self.config.mixers.iter().copied().map(size).sum()
    }
}
