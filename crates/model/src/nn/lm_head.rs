//! The final norm and the output matrix, for the rows that ask for logits.

use riffle_ops::{Backend, Map};

use super::{Embedding, Pass, RmsNorm};
use crate::Result;
use crate::config::Name;
use crate::loader::Loader;
use crate::scratch::Scratch;
use crate::weights::Weight;

pub struct LmHead<B: Backend> {
    pub norm: RmsNorm<B>,
    pub matrix: B::Matrix,
    soft_cap: Option<f32>,
    /// `[outputs, hidden]`, before the norm and after it.
    pub gathered: Scratch,
    pub normed: Scratch,
    /// `[outputs, vocabulary]`
    pub logits: Scratch,
}

impl<B: Backend> LmHead<B> {
    pub const NORM: Name<'static> = ["output_norm.weight", "norm.weight"];
    /// The name of its scratch, which a draft shares.
    pub const LOGITS: &'static str = "logits";

    /// With the embedding, since the two may be one matrix.
    pub fn load(loader: &mut Loader<B>) -> Result<(Self, Embedding<B>)> {
        let (config, outputs) = (loader.config, loader.capacity.outputs);
        let embedding = loader.tensors.claim(Embedding::<B>::NAME, &[config.vocabulary, config.hidden]);
        let norm = RmsNorm::load(loader, Self::NORM)?;
        let (matrix, table) = match Self::claim_matrix(loader, config.vocabulary, !config.may_tie) {
            Some(matrix) => (matrix, Some(embedding)),
            None => (embedding, None),
        };
        loader.output_matrix = matrix.clone();
        let head = Self {
            norm,
            matrix: loader.place(matrix)?,
            soft_cap: config.logit_soft_cap,
            gathered: loader.scratch.buffer("outputs", outputs, config.hidden),
            normed: loader.scratch.buffer("normed outputs", outputs, config.hidden),
            logits: loader.scratch.buffer(Self::LOGITS, outputs, config.vocabulary),
        };
        Ok((head, Embedding::place(loader, table)?))
    }

    /// The output matrix, with a row for each token that it scores, if the file has one or must have one.
    pub fn claim_matrix(loader: &mut Loader<B>, rows: usize, is_required: bool) -> Option<Weight> {
        const NAME: Name = ["output.weight", "lm_head.weight"];
        loader.under(loader.config.source.lm_head_prefix(), |loader| {
            (is_required || loader.tensors.has(NAME))
                .then(|| loader.tensors.claim(NAME, &[rows, loader.config.hidden]))
        })
    }

    /// Puts the final hidden states of the pass's outputs in `normed`.
    pub fn normalize(&self, pass: &mut Pass<B>, hidden: &B::Buffer) {
        let [gathered, normed] = &mut pass.buffers([self.gathered, self.normed]);
        if pass.step.outputs().len() == pass.step.tokens().len() {
            return self.norm.forward(pass, hidden, normed);
        }
        pass.backend.gather(hidden, pass.step.outputs(), gathered);
        self.norm.forward(pass, gathered, normed);
    }

    /// From `normed` to `logits`.
    pub fn project(&self, pass: &mut Pass<B>) {
        let [normed, logits] = &mut pass.buffers([self.normed, self.logits]);
        pass.backend.matmul(normed, &mut [(&self.matrix, logits)]);
        if let Some(cap) = self.soft_cap {
            pass.backend.map(Map::SoftCap(cap), logits);
        }
    }
}
