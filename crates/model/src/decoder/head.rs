//! The final norm and the output matrix, for the rows that ask for logits.

use riffle_ops::{Backend, Map, Step};

use crate::Result;
use crate::weights::{Group, Loader, Part};

pub struct Head<B: Backend> {
    pub norm: B::Vector,
    epsilon: f32,
    soft_cap: Option<f32>,
    pub matrix: B::Matrix,
    /// `[outputs, hidden]`
    pub asking: B::Buffer,
    normed: B::Buffer,
    /// `[outputs, vocabulary]`
    pub logits: B::Buffer,
}

impl<B: Backend> Head<B> {
    /// With the embedding, unless the head's matrix is that too.
    pub fn load(loader: &mut Loader<B>, outer: &Group) -> Result<(Self, Option<B::Matrix>)> {
        let (config, embedding, output) = (loader.config, &outer[&Part::Embedding], outer.get(&Part::Output));
        let head = Self {
            norm: loader.vector(&outer[&Part::OutputNorm])?,
            epsilon: config.epsilon,
            soft_cap: config.gemma.as_ref().and_then(|gemma| gemma.soft_cap),
            matrix: loader.matrix(output.unwrap_or(embedding))?,
            asking: loader.outputs(config.hidden)?,
            normed: loader.outputs(config.hidden)?,
            logits: loader.outputs(config.vocabulary)?,
        };
        Ok((head, output.map(|_| loader.table(embedding)).transpose()?))
    }

    /// The logits of the rows in `asking`, if the step has any.
    pub fn record(&mut self, backend: &mut B, step: &Step) -> &B::Buffer {
        if step.outputs().is_empty() {
            // The buffer still has the rows of an earlier step.
            backend.write(&[], &mut self.logits);
        } else {
            backend.rms_norm(&self.asking, &self.norm, self.epsilon, &mut self.normed);
            backend.matmul(&self.normed, &mut [(&self.matrix, &mut self.logits)]);
            if let Some(cap) = self.soft_cap {
                backend.map(Map::SoftCap(cap), &mut self.logits);
            }
        }
        &self.logits
    }
}
