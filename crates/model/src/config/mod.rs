//! A model's geometry, in one form whichever kind of file it came from.

mod gguf;
mod hugging_face;
mod keys;
mod rope;

use riffle_formats::{Checkpoint, Gguf};
use riffle_ops::{AttentionShape, DeltaShape, ExpertShape};

pub use keys::{Keys, MAX_CONTEXT, MAX_LAYERS, flatten};
pub use rope::{DEFAULT_BASE, Rope, Scaling, pairs as rotary_pairs};

use crate::Result;

/// Unless the file says otherwise, every fourth layer of a hybrid model is attention.
const ATTENTION_INTERVAL: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    Llama,
    Qwen35,
    Qwen35Moe,
}

impl Architecture {
    const ALL: [Self; 3] = [Self::Llama, Self::Qwen35, Self::Qwen35Moe];

    pub fn name(self) -> &'static str {
        match self {
            Self::Llama => "llama",
            Self::Qwen35 => "qwen35",
            Self::Qwen35Moe => "qwen35moe",
        }
    }

    /// DeltaNet layers, M-RoPE, and attention with head norms and a gate.
    pub fn is_qwen(self) -> bool {
        self != Self::Llama
    }
}

/// Decides the tensors' names, and what has been done to their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Gguf,
    HuggingFace { prefix: &'static str },
}

#[derive(Clone, Copy, Debug)]
pub enum MixerKind {
    Attention,
    Delta(DeltaShape),
}

#[derive(Clone, Debug)]
pub struct Config {
    pub architecture: Architecture,
    pub source: Source,
    pub context: usize,
    pub vocabulary: usize,
    pub hidden: usize,
    pub epsilon: f32,
    /// One for each layer.
    pub mixers: Vec<MixerKind>,
    pub attention: AttentionShape,
    pub rope: Rope,
    /// Of the dense FFN, or of the shared expert if there are experts.
    pub ffn_width: usize,
    pub experts: Option<ExpertShape>,
    /// Whether the embedding may stand in for an absent output matrix.
    pub may_tie: bool,
    /// Prefixes of the tensors that are declared but not run: MTP layers and a vision tower.
    pub set_aside: Vec<String>,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        match checkpoint {
            Checkpoint::Gguf(file) => gguf::read(file),
            Checkpoint::Folder(folder) => hugging_face::read(folder),
        }
    }

    /// The geometry of a GGUF that holds an MTP layer, with or without the layers before it.
    pub fn read_mtp(file: &Gguf) -> Result<Option<Self>> {
        gguf::read_mtp(file)
    }

    pub fn sets_aside(&self, tensor: &str) -> bool {
        self.set_aside.iter().any(|prefix| tensor.starts_with(prefix))
    }

    /// The shape that all DeltaNet layers share, if there are any.
    pub fn delta(&self) -> Option<DeltaShape> {
        self.mixers.iter().find_map(|mixer| match *mixer {
            MixerKind::Attention => None,
            MixerKind::Delta(shape) => Some(shape),
        })
    }
}

fn hybrid_mixers(shape: DeltaShape, recurrent: impl IntoIterator<Item = bool>) -> Vec<MixerKind> {
    let mixer = |recurrent| if recurrent { MixerKind::Delta(shape) } else { MixerKind::Attention };
    recurrent.into_iter().map(mixer).collect()
}

/// Both kinds of file use this key when they do not list their layers.
fn mixers_by_interval(keys: &Keys, shape: DeltaShape, layers: usize) -> Result<Vec<MixerKind>> {
    let interval = keys.size_or("full_attention_interval", ATTENTION_INTERVAL)?;
    Ok(hybrid_mixers(shape, (1..=layers).map(|number| !number.is_multiple_of(interval))))
}
