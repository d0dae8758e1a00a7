//! Drafts: small models that propose the target's next tokens from its hidden states.
//!
//! A draft's KV cache is further layers of the target's pages or rings, and the rest of its context is part of
//! the target's slots. So the prefix cache and preemption carry a draft's context without knowing of it.

mod assistant;
mod dflash;
mod mtp;
mod rounds;
mod scorer;
mod shortlist;
mod spec;
mod trimmed;

use riffle_ops::{Backend, Result};

use scorer::Scorer;
pub use shortlist::FrequentTokens;
pub use spec::DraftSpec;

use crate::nn::{Embedding, LmHead, Pass, RowsRead};
use crate::{Choose, DraftShape};

/// What a draft may borrow from its target, whatever the architecture. The head's buffers are free to overwrite.
pub struct Target<'a, B: Backend> {
    pub embedding: &'a Embedding<B>,
    pub head: &'a LmHead<B>,
}

pub trait Draft<B: Backend>: Send {
    fn shape(&self) -> DraftShape;

    fn scorer(&mut self) -> &mut Scorer<B>;

    /// The rows that [`update`](Self::update) needs.
    fn rows_read(&self) -> RowsRead {
        RowsRead::All
    }

    /// Is shown the residual stream as it leaves each of the target's layers, if it reads all rows.
    fn tap(&mut self, _backend: &mut B, _layer: usize, _residual: &B::Buffer) {}

    /// Adds a step's rows to its context, speculative rows too. `hidden` left the target's last layer.
    fn update(&mut self, pass: &mut Pass<B>, target: Target<B>, hidden: &B::Buffer);

    /// See [`Model::propose`](crate::Model::propose).
    fn propose(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        depth: usize,
        choose: &mut Choose,
    ) -> Result<()>;
}

impl<'a, B: Backend> Target<'a, B> {
    pub fn embedding_table(self) -> &'a B::Matrix {
        self.embedding.table(&self.head.matrix)
    }
}

impl<B: Backend> Clone for Target<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Target<'_, B> {}
