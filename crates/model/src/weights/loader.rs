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
    /// Reads no weight: the back end is there to be measured.
    pub is_rehearsal: bool,
    /// The most memory that was in use while a matrix was being copied.
    pub peak: usize,
}

impl<B: Backend> Loader<'_, B> {
    pub fn matrix(&mut self, weight: &Weight) -> Result<B::Matrix> {
        self.place(weight, Role::Product)
    }

    /// A matrix that is only looked up.
    pub fn table(&mut self, weight: &Weight) -> Result<B::Matrix> {
        self.place(weight, Role::Lookup)
    }

    fn place(&mut self, weight: &Weight, role: Role) -> Result<B::Matrix> {
        let stack =
            if self.is_rehearsal { weight.stand_ins(self.to_q8_0) } else { weight.matrices(self.to_q8_0) };
        let matrix = self.backend.matrix(&stack, role)?;
        self.peak =
            self.peak.max(self.backend.footprint().total.saturating_add(weight.source_bytes(self.to_q8_0)));
        Ok(matrix)
    }

    pub fn vector(&mut self, weight: &Weight) -> Result<B::Vector> {
        let values = if self.is_rehearsal { vec![0.0; weight.values()] } else { weight.vector(self.config) };
        Ok(self.backend.vector(&values)?)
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
