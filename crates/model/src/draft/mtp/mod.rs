//! Multi-token prediction: one more layer of the target's architecture, run once for each proposed token.
//!
//! Index `i` of its KV cache comes from token `i` and the target's normed hidden state at `i - 1`, which
//! is zero at index 0. So a page depends only on the tokens up to its end, like the target's own.

mod spec;

use riffle_ops::Backend;

pub use spec::MtpSpec;

use super::rounds::Rounds;
use super::trimmed::Trimmed;
use super::{Draft, Scorer, Target};
use crate::config::{Config, Name};
use crate::loader::{Component, Loader};
use crate::nn::{Embedding, Layers, LmHead, NORMED, Pass, RmsNorm, RowsRead, Tail};
use crate::scratch::Scratch;
use crate::weights::{Weight, unused_by_model};
use crate::{Choose, DraftShape, Result};

/// Any depth would run. Published layers are measured up to this one.
const DEPTH: usize = 7;

pub struct Mtp<B: Backend> {
    shape: DraftShape,
    input: Input<B>,
    layer: Box<dyn Layers<B>>,
    /// An empty tail, with which the layer only stores keys and values.
    no_rows: Tail,
    /// Absent if the layer uses the target's.
    final_norm: Option<RmsNorm<B>>,
    rounds: Rounds<B>,
    /// The hidden state that each row's token is paired with, and the one that the row leaves for the next.
    before: B::Buffer,
    after: B::Buffer,
    residual: B::Buffer,
}

/// What enters the layer: a token's embedding and the hidden state before it, each normed, projected together.
struct Input<B: Backend> {
    /// Tied to the target's, unless the layer has its own.
    embedding: Embedding<B>,
    embedding_norm: RmsNorm<B>,
    hidden_norm: RmsNorm<B>,
    projection: B::Matrix,
    hidden: usize,
    normed: Scratch,
    /// `[rows, 2 · hidden]`, the embedding first.
    joined: B::Buffer,
}

impl MtpSpec {
    pub fn load<'a, B: Backend>(&'a self, loader: &mut Loader<'a, B>) -> Result<Mtp<B>> {
        let Config { architecture, hidden, layers, .. } = self.config;
        loader.open(Component::Draft, &self.tensors, &self.config)?;
        loader.add_carry(hidden)?;
        let head = self.claim_head(loader);
        let mtp = Mtp {
            shape: self.shape(),
            rounds: Rounds::load(loader, head, self.trimmed.as_ref())?,
            input: loader.under(self.prefix(), Input::load)?,
            layer: self.architecture.load(loader, layers..layers + 1)?,
            no_rows: Tail::new(loader, RowsRead::All),
            final_norm: self.final_norm(loader)?,
            before: loader.rows(hidden)?,
            after: loader.rows(hidden)?,
            residual: loader.rows(hidden)?,
        };
        loader
            .tensors
            .refuse_unclaimed(|name| self.is_in_layer(name).then(|| unused_by_model(name, architecture)));
        Ok(mtp)
    }

    fn scored_tokens(&self) -> usize {
        self.trimmed.as_ref().map_or(self.config.vocabulary, Trimmed::rows)
    }

    /// The layer's own, or else a sidecar's output matrix if that was trimmed. A whole one is only a copy of the target's.
    fn claim_head<B: Backend>(&self, loader: &mut Loader<B>) -> Option<Weight> {
        let (shape, is_trimmed) = ([self.scored_tokens(), self.config.hidden], self.trimmed.is_some());
        let own = loader.under(self.prefix(), |loader| {
            loader.tensors.claim_if_present(["shared_head_head.weight", "lm_head.weight"], &shape)
        });
        if own.is_some() || !self.is_sidecar {
            return own;
        }
        LmHead::claim_matrix(loader, shape[0], is_trimmed).filter(|_| is_trimmed)
    }

    fn final_norm<B: Backend>(&self, loader: &mut Loader<B>) -> Result<Option<RmsNorm<B>>> {
        const OWN: Name = ["shared_head_norm.weight", "norm.weight"];
        let own = loader.under(self.prefix(), |loader| {
            (loader.tensors.has(OWN) || !self.config.source.is_gguf()).then(|| RmsNorm::load(loader, OWN))
        });
        own.or_else(|| self.is_sidecar.then(|| RmsNorm::load(loader, LmHead::<B>::NORM))).transpose()
    }
}

impl<B: Backend> Input<B> {
    fn load(loader: &mut Loader<B>) -> Result<Self> {
        let Config { hidden, vocabulary, .. } = *loader.config;
        let table = loader.tensors.claim_if_present(["embed_tokens.weight"; 2], &[vocabulary, hidden]);
        Ok(Self {
            embedding: Embedding::place(loader, table.map(Weight::exact))?,
            projection: loader.matrix(["eh_proj.weight", "fc.weight"], [hidden, 2 * hidden])?,
            embedding_norm: RmsNorm::load(loader, ["enorm.weight", "pre_fc_norm_embedding.weight"])?,
            hidden_norm: RmsNorm::load(loader, ["hnorm.weight", "pre_fc_norm_hidden.weight"])?,
            hidden,
            normed: loader.scratch(NORMED, hidden),
            joined: loader.rows(2 * hidden)?,
        })
    }

    fn forward(&mut self, pass: &mut Pass<B>, target: Target<B>, before: &B::Buffer, out: &mut B::Buffer) {
        self.embedding.forward(pass, target.embedding_table(), out);
        let normed = &mut *pass.buffer(self.normed);
        for (x, norm, column) in [(&*out, &self.embedding_norm, 0), (before, &self.hidden_norm, self.hidden)]
        {
            norm.forward(pass, x, normed);
            pass.backend.tap(normed, column, &mut self.joined);
        }
        pass.backend.matmul(&self.joined, &mut [(&self.projection, out)]);
    }
}

impl<B: Backend> Draft<B> for Mtp<B> {
    fn shape(&self) -> DraftShape {
        self.shape
    }

    fn scorer(&mut self) -> &mut Scorer<B> {
        &mut self.rounds.scorer
    }

    fn update(&mut self, pass: &mut Pass<B>, target: Target<B>, hidden: &B::Buffer) {
        target.head.norm.forward(pass, hidden, &mut self.after);
        pass.states.carry().shift(pass.backend, pass.step, &self.after, &mut self.before);
        self.input.forward(pass, target, &self.before, &mut self.residual);
        self.layer.forward_tail(pass, &mut self.residual, &self.no_rows);
    }

    fn propose(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        depth: usize,
        choose: &mut Choose,
    ) -> riffle_ops::Result<()> {
        let final_norm = self.final_norm.as_ref().unwrap_or(&target.head.norm);
        self.rounds.start(pass.step, depth.min(DEPTH));
        pass.states.carry().recall(pass.backend, self.rounds.step(), &mut self.before);
        while !self.rounds.step().spans().is_empty() {
            let round = &mut pass.over(self.rounds.step());
            self.input.forward(round, target, &self.before, &mut self.residual);
            self.layer.forward(round, &mut self.residual, &mut |_, _, _| ());
            final_norm.forward(round, &self.residual, &mut self.after);
            let continuing = self.rounds.advance(pass, target, &self.after, choose)?;
            pass.backend.copy_rows(&self.after, continuing, continuing.len(), &mut self.before);
        }
        Ok(())
    }
}
