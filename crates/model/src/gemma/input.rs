//! What a layer of the small models gets from the token itself: a row of a table and a projection of its
//! embedding, gated by the residual.

use std::f32::consts::FRAC_1_SQRT_2;

use riffle_ops::{Activation, Backend};

use crate::Result;
use crate::weights::{Group, Loader, Part};

pub struct Input<B: Backend> {
    layer: u32,
    projection: B::Matrix,
    norm: B::Vector,
    gate: B::Matrix,
    out: B::Matrix,
    pub out_norm: B::Vector,
    epsilon: f32,
}

pub struct InputScratch<B: Backend> {
    /// `[token, layer]`
    table: B::Matrix,
    layers: u32,
    rows: Vec<u32>,
    input: B::Buffer,
    gate: B::Buffer,
}

impl<B: Backend> Input<B> {
    pub fn load(loader: &mut Loader<B>, outer: &Group, layer: &Group, index: usize) -> Result<Self> {
        Ok(Self {
            layer: index as u32,
            projection: loader.matrix(&layer[&Part::InputMatrix])?,
            norm: loader.vector(&outer[&Part::InputNorm])?,
            gate: loader.matrix(&layer[&Part::InputGate])?,
            out: loader.matrix(&layer[&Part::InputOut])?,
            out_norm: loader.vector(&layer[&Part::InputOutNorm])?,
            epsilon: loader.config.epsilon,
        })
    }

    pub fn record(
        &self,
        backend: &mut B,
        tokens: &[u32],
        [embeddings, x]: [&B::Buffer; 2],
        scratch: &mut InputScratch<B>,
        out: &mut B::Buffer,
    ) {
        let InputScratch { table, layers, rows, input, gate } = scratch;
        rows.clear();
        rows.extend(tokens.iter().map(|token| token * *layers + self.layer));
        backend.embed(rows, table, input);
        backend.matmul(embeddings, &mut [(&self.projection, gate)]);
        backend.add_normed(gate, &self.norm, self.epsilon, FRAC_1_SQRT_2, input);
        backend.matmul(x, &mut [(&self.gate, gate)]);
        backend.glu(Activation::GeluTanh, gate, input, None);
        backend.matmul(gate, &mut [(&self.out, out)]);
    }
}

impl<B: Backend> InputScratch<B> {
    pub fn new(loader: &mut Loader<B>, outer: &Group) -> Result<Self> {
        let gemma = loader.config.gemma();
        Ok(Self {
            table: loader.table(&outer[&Part::InputTable])?,
            layers: gemma.layers.len() as u32,
            rows: Vec::with_capacity(loader.capacity.rows),
            input: loader.rows(gemma.input_width)?,
            gate: loader.rows(gemma.input_width)?,
        })
    }
}
