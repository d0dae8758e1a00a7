//! The final norm and the output matrix, for the rows that ask for logits.

use riffle_ops::{Backend, Step};

use crate::Result;
use crate::weights::{Group, Loader, Part, Weight};

pub struct Head<B: Backend> {
    pub norm: B::Vector,
    epsilon: f32,
    pub matrix: B::Matrix,
    /// `[outputs, hidden]`
    pub asking: B::Buffer,
    normed: B::Buffer,
    /// `[outputs, vocabulary]`
    pub logits: B::Buffer,
}

impl<B: Backend> Head<B> {
    pub fn load(loader: &mut Loader<B>, matrix: &Weight, outer: &Group) -> Result<Self> {
        let config = loader.config;
        Ok(Self {
            norm: loader.vector(&outer[&Part::OutputNorm])?,
            epsilon: config.epsilon,
            matrix: loader.matrix(matrix)?,
            asking: loader.outputs(config.hidden)?,
            normed: loader.outputs(config.hidden)?,
            logits: loader.outputs(config.vocabulary)?,
        })
    }

    /// The logits of the rows in `asking`, if the step has any.
    pub fn record(&mut self, backend: &mut B, step: &Step) -> &B::Buffer {
        if step.outputs().is_empty() {
            // The buffer still has the rows of an earlier step.
            backend.write(&[], &mut self.logits);
        } else {
            backend.rms_norm(&self.asking, &self.norm, self.epsilon, &mut self.normed);
            backend.matmul(&self.normed, &mut [(&self.matrix, &mut self.logits)]);
        }
        &self.logits
    }
}
