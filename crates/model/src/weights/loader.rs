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
    /// The matrices that are not to be repacked.
    pub in_place: &'a [&'a Weight],
    /// Reads no weight: the back end is there to be measured.
    pub is_dry_run: bool,
    pub tally: &'a mut Tally,
}

/// What loading costs, beyond what the back end counts.
#[derive(Default)]
pub struct Tally {
    /// The most memory that was in use while a matrix was being copied.
    pub peak: usize,
    /// The bytes that have been left in their files. Loading does not touch them.
    pub mapped: usize,
}

impl<B: Backend> Loader<'_, B> {
    /// For a draft with a configuration of its own. It adds to the same tally.
    pub fn with<'b>(&'b mut self, config: &'b Config, capacity: Capacity) -> Loader<'b, B> {
        Loader { backend: &mut *self.backend, tally: &mut *self.tally, config, capacity, ..*self }
    }

    pub fn matrix(&mut self, weight: &Weight) -> Result<B::Matrix> {
        let stays = self.in_place.iter().any(|&other| std::ptr::eq(other, weight));
        self.place(weight, if stays { Role::InPlace } else { Role::Product })
    }

    /// A matrix that is only looked up.
    pub fn table(&mut self, weight: &Weight) -> Result<B::Matrix> {
        self.place(weight, Role::Lookup)
    }

    fn place(&mut self, weight: &Weight, role: Role) -> Result<B::Matrix> {
        let stack =
            if self.is_dry_run { weight.stand_ins(self.to_q8_0) } else { weight.matrices(self.to_q8_0) };
        let on_device = self.backend.footprint().device.weights;
        let matrix = self.backend.matrix(&stack, role)?;
        let is_uploaded = self.backend.footprint().device.weights > on_device;
        if role != Role::Product && !is_uploaded && weight.can_stay_mapped(self.to_q8_0) {
            self.tally.mapped += weight.bytes(self.to_q8_0);
        } else {
            let held = self.backend.footprint().total.saturating_sub(self.tally.mapped);
            self.tally.peak = self.tally.peak.max(held.saturating_add(weight.source_bytes(self.to_q8_0)));
        }
        Ok(matrix)
    }

    pub fn vector(&mut self, weight: &Weight) -> Result<B::Vector> {
        let values = if self.is_dry_run { vec![0.0; weight.values()] } else { weight.vector(self.config) };
        Ok(self.backend.vector(&values)?)
    }

    pub fn mlp(&mut self, layer: &Group, parts: [Part; 3]) -> Result<Mlp<B>> {
        let [gate, up, down] = parts.map(|part| &layer[&part]);
        Ok(Mlp {
            gate: self.matrix(gate)?,
            up: self.matrix(up)?,
            down: self.matrix(down)?,
            activation: self.config.architecture.activation(),
        })
    }

    pub fn rotary(&self, outer: &Group) -> Rotary {
        let divisors = outer.get(&Part::RopeDivisors).map(|weight| weight.vector(self.config));
        let turning = self.config.gemma.as_ref().map_or(usize::MAX, |gemma| gemma.turning_pairs);
        let plain = (0..self.config.attention.rotary_pairs)
            .map(|pair| if pair < turning { 1.0 } else { f32::INFINITY });
        self.config.rope.rotary(&divisors.unwrap_or_else(|| plain.collect()))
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
