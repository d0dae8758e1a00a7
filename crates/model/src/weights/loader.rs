//! Puts weights and buffers on a back end.

use riffle_ops::{Backend, KvFormat, Mlp, Role, Rotary};

use super::{Group, Part, Weight};
use crate::config::Config;
use crate::{Capacity, Result};

pub struct Loader<'a, B> {
    pub backend: &'a mut B,
    pub config: &'a Config,
    pub capacity: Capacity,
    pub kv_format: KvFormat,
    pub to_q8_0: bool,
}

impl<B: Backend> Loader<'_, B> {
    pub fn matrix(&mut self, weight: &Weight) -> Result<B::Matrix> {
        Ok(self.backend.matrix(&weight.matrices(self.to_q8_0), Role::Product)?)
    }

    /// A matrix that is only looked up.
    pub fn table(&mut self, weight: &Weight) -> Result<B::Matrix> {
        Ok(self.backend.matrix(&weight.matrices(self.to_q8_0), Role::Lookup)?)
    }

    pub fn vector(&mut self, weight: &Weight) -> Result<B::Vector> {
        Ok(self.backend.vector(&weight.vector(self.config))?)
    }

    pub fn mlp(&mut self, layer: &Group, parts: [Part; 3]) -> Result<Mlp<B>> {
        let [gate, up, down] = parts.map(|part| &layer[&part]);
        Ok(Mlp { gate: self.matrix(gate)?, up: self.matrix(up)?, down: self.matrix(down)? })
    }

    pub fn rotary(&self, outer: &Group) -> Rotary {
        let divisors = outer.get(&Part::RopeDivisors).map(|weight| weight.vector(self.config));
        self.config.rope.rotary(&divisors.unwrap_or_else(|| vec![1.0; self.config.attention.rotary_pairs]))
    }

    /// A buffer with room for every row of a step.
    pub fn rows(&mut self, width: usize) -> Result<B::Buffer> {
        Ok(self.backend.buffer(self.capacity.rows, width)?)
    }

    /// A buffer with room for the rows that ask for logits.
    pub fn outputs(&mut self, width: usize) -> Result<B::Buffer> {
        Ok(self.backend.buffer(self.capacity.outputs, width)?)
    }
}
