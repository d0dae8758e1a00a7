//! Gated DeltaNet.

use riffle_ops::{Backend, DeltaInputs, DeltaShape, DeltaWeights, Step};

use crate::weights::{Group, Loader, Part};
use crate::{Capacity, Result};

pub struct Delta<B: Backend> {
    qkv: B::Matrix,
    gate: B::Matrix,
    alpha: B::Matrix,
    beta: B::Matrix,
    weights: DeltaWeights<B>,
    out: B::Matrix,
    pub states: B::DeltaStates,
    pub state_len: usize,
}

pub struct DeltaScratch<B: Backend> {
    mixed: B::Buffer,
    gate: B::Buffer,
    alpha: B::Buffer,
    beta: B::Buffer,
    heads: B::Buffer,
}

impl<B: Backend> Delta<B> {
    pub fn load(loader: &mut Loader<B>, layer: &Group, shape: DeltaShape) -> Result<Self> {
        let Capacity { slots, speculative_rows, .. } = loader.capacity;
        Ok(Self {
            qkv: loader.matrix(&layer[&Part::DeltaQkv])?,
            gate: loader.matrix(&layer[&Part::DeltaGate])?,
            alpha: loader.matrix(&layer[&Part::Alpha])?,
            beta: loader.matrix(&layer[&Part::Beta])?,
            weights: DeltaWeights {
                conv: loader.vector(&layer[&Part::Conv])?,
                decay_rate: loader.vector(&layer[&Part::DecayRate])?,
                alpha_bias: loader.vector(&layer[&Part::AlphaBias])?,
                norm: loader.vector(&layer[&Part::DeltaNorm])?,
                epsilon: loader.config.epsilon,
            },
            out: loader.matrix(&layer[&Part::DeltaOut])?,
            states: loader.backend.delta_states(shape, slots, speculative_rows)?,
            state_len: loader.backend.state_len(shape),
        })
    }

    /// `sum += delta_net(x)`
    pub fn add(
        &mut self,
        backend: &mut B,
        step: &Step,
        x: &B::Buffer,
        scratch: &mut DeltaScratch<B>,
        sum: &mut B::Buffer,
    ) {
        let DeltaScratch { mixed, gate, alpha, beta, heads } = scratch;
        backend.matmul(
            x,
            &mut [(&self.qkv, mixed), (&self.gate, gate), (&self.alpha, alpha), (&self.beta, beta)],
        );
        let inputs = DeltaInputs { mixed, gate, alpha, beta };
        backend.delta_net(step, inputs, &self.weights, &mut self.states, heads);
        backend.matmul_add(heads, &self.out, sum);
    }

    pub fn commit(&mut self, backend: &mut B, slot: usize, rows: usize) {
        backend.commit(&self.weights, &mut self.states, slot, rows);
    }
}

impl<B: Backend> DeltaScratch<B> {
    pub fn new(loader: &mut Loader<B>, shape: DeltaShape) -> Result<Self> {
        Ok(Self {
            mixed: loader.rows(shape.channels())?,
            gate: loader.rows(shape.value_width())?,
            alpha: loader.rows(shape.value_heads)?,
            beta: loader.rows(shape.value_heads)?,
            heads: loader.rows(shape.value_width())?,
        })
    }
}
