//! A model before it is loaded: everything that can be known from headers.

mod load;

use std::collections::BTreeMap;
use std::sync::Arc;

use riffle_formats::{Checkpoint, DType, Tensor};
use riffle_ops::{Backend, KvFormat};

pub use load::MemoryEstimate;

use crate::config::{Config, MixerKind};
use crate::draft::Plan;
use crate::gemma;
use crate::vision;
use crate::weights::{Kind, Part, Weight, Weights, adjusted};
use crate::{DraftShape, Error, Result, VisionShape};

/// A checkpoint that is known to be runnable. It is cheap to clone, and can be loaded more than once.
#[derive(Clone, Debug)]
pub struct ModelSpec {
    /// Where an MTP layer is looked for.
    tensors: Arc<BTreeMap<String, Tensor>>,
    config: Arc<Config>,
    weights: Arc<Weights>,
    to_q8_0: bool,
    draft: Option<Arc<Plan>>,
    keeps_draft_exact: bool,
    tower: Option<Arc<vision::Plan>>,
    repacked: usize,
}

/// What tells one published model from another, and so which draft is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Its GGUF name, whatever the source.
    pub architecture: &'static str,
    /// Without any MTP layer.
    pub layers: usize,
    pub hidden: usize,
    pub vocabulary: usize,
    /// 0 in a dense model.
    pub experts: usize,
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

/// How many matrices may be either repacked or left in their files. A stack of experts is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repackable {
    pub all: usize,
    /// Those that are not experts, which are repacked first.
    pub dense: usize,
}

impl ModelSpec {
    /// Checks every key and every tensor's shape, without touching a weight.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        Self::check(checkpoint).map_err(|mut faults| faults.swap_remove(0))
    }

    /// Like [`read`](Self::read), but gives every fault that it can find, and so at least one. Tensors that
    /// are [`unreadable`](Checkpoint::unreadable) are among them.
    pub fn check(checkpoint: &Checkpoint) -> Result<Self, Vec<Error>> {
        let (config, mut faults) = Config::read(checkpoint);
        let unreadable = checkpoint.unreadable();
        faults.extend(unreadable.iter().map(|(name, problem)| Error::tensor(name, problem)));
        let Some(config) = config else { return Err(faults) };
        let integers = checkpoint.integers().keys().filter(|name| !config.sets_aside(name));
        faults.extend(
            integers
                .map(|name| Error::tensor(name, "holds integers, which have no place in a language model")),
        );
        let tensors = adjusted(checkpoint, &config).unwrap_or_else(|fault| {
            faults.push(fault);
            checkpoint.tensors().clone()
        });
        let weights = match Weights::find(&config, &tensors) {
            Ok(weights) if faults.is_empty() => weights,
            found => {
                let is_new = |fault: &Error| !matches!(fault, Error::Tensor { name, .. } if unreadable.contains_key(name));
                faults.extend(found.err().into_iter().flatten().filter(is_new));
                return Err(faults);
            }
        };
        Ok(Self {
            tensors: tensors.into(),
            config: config.into(),
            weights: weights.into(),
            to_q8_0: false,
            draft: None,
            keeps_draft_exact: false,
            tower: None,
            repacked: usize::MAX,
        })
    }

    /// Adds a DFlash, DSpark or stand-alone MTP draft, or Gemma's assistant, once its headers are seen to fit this model.
    pub fn with_draft(&self, checkpoint: &Checkpoint) -> Result<Self> {
        Ok(self.with_plan(Plan::read(checkpoint, &self.config)?))
    }

    /// Adds the model's own MTP layer as its draft, if it has one.
    pub fn with_mtp(&self) -> Result<Option<Self>> {
        Ok(Plan::inside(&self.tensors, &self.config)?.map(|plan| self.with_plan(plan)))
    }

    /// Keeps a draft's float matrices as they are. Otherwise DFlash's and an assistant's are loaded as Q8_0.
    pub fn exact_draft(&self) -> Self {
        Self { keeps_draft_exact: true, ..self.clone() }
    }

    pub fn draft(&self) -> Option<DraftShape> {
        self.draft.as_deref().map(Plan::shape)
    }

    /// Adds the vision tower of a projector or a checkpoint, if it has one, for images of up to `max_pixels`.
    pub fn with_vision(&self, checkpoint: &Checkpoint, max_pixels: usize) -> Result<Option<Self>> {
        let Some(plan) = vision::Plan::read(checkpoint, self.config.hidden, max_pixels)? else {
            return Ok(None);
        };
        if !self.can_see() {
            return Err(Error::VisionUnsupported(self.config.architecture.name()));
        }
        Ok(Some(Self { tower: Some(plan.into()), ..self.clone() }))
    }

    /// Whether the architecture can take a tower.
    pub fn can_see(&self) -> bool {
        self.config.architecture.is_qwen()
    }

    pub fn vision(&self) -> Option<VisionShape> {
        self.tower.as_deref().map(vision::Plan::shape)
    }

    pub fn geometry(&self) -> Geometry {
        let config = &self.config;
        Geometry {
            architecture: config.architecture.name(),
            layers: config.mixers.len(),
            hidden: config.hidden,
            vocabulary: config.vocabulary,
            experts: config.experts.map_or(0, |shape| shape.experts),
        }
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

    pub fn repackable(&self) -> Repackable {
        let dense = self.mappable().filter(|weight| !weight.is_experts()).count();
        Repackable { all: self.mappable().count(), dense }
    }

    /// Has loading repack only this many of the [`repackable`](Self::repackable) matrices. The results
    /// keep their bits.
    pub fn repacking(&self, matrices: usize) -> Self {
        Self { repacked: matrices, ..self.clone() }
    }

    /// The size of the weights in their loaded types, before any padding by a back end.
    pub fn weight_bytes(&self) -> usize {
        self.all_weights().map(|(weight, to_q8_0)| weight.bytes(to_q8_0)).sum()
    }

    /// Of the model alone, without its draft.
    pub fn traffic(&self) -> Traffic {
        let mut traffic = Traffic::default();
        for (part, weight) in self.weights.iter() {
            let used = |total: usize| match self.config.experts {
                Some(shape) if part.kind() == Kind::Experts => total / shape.experts * shape.used,
                _ => total,
            };
            match part {
                Part::Embedding if !self.weights.tied() => continue,
                Part::InputTable => continue,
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
        let draft = self.draft.iter().flat_map(|plan| plan.attentions());
        let draft: usize = draft.map(|shape| backend.page_bytes(shape, format)).sum();
        draft + self.config.paged_layers() * backend.page_bytes(self.config.attention, format)
    }

    /// The size of one sequence's recurrent state or sliding windows, over all layers.
    pub fn state_bytes(&self, backend: &impl Backend, format: KvFormat) -> usize {
        let recurrent = self.config.mixers.iter().map(|mixer| match *mixer {
            MixerKind::Attention => 0,
            MixerKind::Delta(shape) => backend.state_len(shape),
        });
        let windows = self.config.gemma.as_ref().map(|config| gemma::windows_len(backend, config, format));
        recurrent.chain(windows).chain(self.draft.as_deref().map(Plan::state_len)).sum::<usize>()
            * size_of::<f32>()
    }

    /// If so, its state is stored keys and values, which rounding as floats would destroy.
    pub fn has_windows(&self) -> bool {
        self.config.gemma.is_some()
    }

    fn with_plan(&self, plan: Plan) -> Self {
        Self { draft: Some(plan.into()), ..self.clone() }
    }

    fn quantizes(&self, plan: &Plan) -> bool {
        !self.keeps_draft_exact && (self.to_q8_0 || plan.is_quantized_by_default())
    }

    /// The draft's and the tower's too, each with whether it is quantized at load.
    fn all_weights(&self) -> impl Iterator<Item = (&Weight, bool)> {
        let draft = self
            .draft
            .iter()
            .flat_map(|plan| plan.weights().into_iter().map(|weight| (weight, self.quantizes(plan))));
        let tower = self.tower.iter().flat_map(|plan| plan.weights());
        let own = self.weights.iter().map(|(_, weight)| weight);
        own.chain(tower).map(|weight| (weight, self.to_q8_0)).chain(draft)
    }

    fn mappable(&self) -> impl Iterator<Item = &Weight> {
        self.all_weights().filter_map(|(weight, to_q8_0)| weight.can_stay_mapped(to_q8_0).then_some(weight))
    }
}
