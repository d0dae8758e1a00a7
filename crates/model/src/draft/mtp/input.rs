//! What enters the layer: a token's embedding and the state before it, each normed, projected together.

use riffle_ops::{Backend, Step};

use crate::Result;
use crate::decoder::Scratch;
use crate::weights::{Group, Loader, Part};

pub struct Input<B: Backend> {
    /// Absent where the target's serves.
    embedding: Option<B::Matrix>,
    embedding_norm: B::Vector,
    state_norm: B::Vector,
    projection: B::Matrix,
    hidden: usize,
    epsilon: f32,
    /// `[rows, hidden]`
    normed: B::Buffer,
    /// `[rows, 2 · hidden]`, the embedding first.
    joined: B::Buffer,
}

impl<B: Backend> Input<B> {
    pub fn load(loader: &mut Loader<B>, layer: &Group) -> Result<Self> {
        let config = loader.config;
        Ok(Self {
            embedding: layer.get(&Part::MtpEmbedding).map(|table| loader.table(table)).transpose()?,
            embedding_norm: loader.vector(&layer[&Part::MtpTokenNorm])?,
            state_norm: loader.vector(&layer[&Part::MtpStateNorm])?,
            projection: loader.matrix(&layer[&Part::MtpProjection])?,
            hidden: config.hidden,
            epsilon: config.epsilon,
            normed: loader.rows(config.hidden)?,
            joined: loader.rows(2 * config.hidden)?,
        })
    }

    pub fn record(
        &mut self,
        backend: &mut B,
        step: &Step,
        scratch: &mut Scratch<B>,
        target_embedding: &B::Matrix,
        states: &B::Buffer,
        out: &mut B::Buffer,
    ) {
        scratch.embed(backend, step, self.embedding.as_ref().unwrap_or(target_embedding), out);
        for (x, norm, column) in [(&*out, &self.embedding_norm, 0), (states, &self.state_norm, self.hidden)] {
            backend.rms_norm(x, norm, self.epsilon, &mut self.normed);
            backend.tap(&self.normed, column, &mut self.joined);
        }
        backend.matmul(&self.joined, &mut [(&self.projection, out)]);
    }
}
