//! Models of a true geometry and mix of types, made in memory from random weights. They cost what the
//! published ones cost to run, and say nothing of quality or of a draft's acceptance.

mod builder;
mod cost;
mod geometry;
mod qwen;
#[cfg(test)]
mod tests;
pub mod tiny;

use std::fmt;

use riffle_model::ModelSpec;

use builder::Entry;
pub use builder::{Builder, Fill};
pub use cost::Cost;
pub use geometry::Geometry;

/// It holds no weights until it is asked for a [`spec`](Self::spec).
pub struct Synthetic {
    geometry: Geometry,
    target: Builder,
    draft: Option<Builder>,
}

impl Synthetic {
    /// The rows of a draft's block, and so of its verification.
    pub const BLOCK: usize = 8;

    pub fn new(geometry: Geometry) -> Self {
        let draft = geometry.draft.map(|draft| qwen::draft(&geometry, &draft));
        Self { geometry, target: qwen::target(&geometry), draft }
    }

    pub fn has_draft(&self) -> bool {
        self.draft.is_some()
    }

    /// The memory that a spec of it holds, beside what a back end loads.
    pub fn source_bytes(&self) -> usize {
        self.draft.iter().chain([&self.target]).map(Builder::source_bytes).sum()
    }

    pub fn spec(&self) -> ModelSpec {
        let target = ModelSpec::read(&self.target.build()).expect("the tensors fit their keys");
        match &self.draft {
            Some(draft) => target.with_draft(&draft.build()).expect("the draft fits its target"),
            None => target,
        }
    }

    /// The keys and tensors of the model and of its draft.
    pub fn into_headers(self) -> (Builder, Option<Builder>) {
        (self.target, self.draft)
    }

    fn file_bytes(&self) -> usize {
        self.target.entries.iter().map(Entry::bytes).sum()
    }
}

impl fmt::Display for Synthetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Geometry { name, layers, .. } = self.geometry;
        write!(f, "synthetic {name} ({layers} layers, {:.2} GB)", self.file_bytes() as f64 / 1e9)
    }
}
