//! The feed-forward network: one MLP, and in the sparse model routed experts beside it.

use std::collections::BTreeMap;

use riffle_ops::{Backend, Map, Mlp};

use crate::Result;
use crate::weights::{Group, Loader, Part};

pub struct Ffn<B: Backend> {
    norm: B::Vector,
    mlp: Mlp<B>,
    width: usize,
    mixture: Option<Mixture<B>>,
    epsilon: f32,
}

struct Mixture<B: Backend> {
    router_norm: B::Vector,
    router: B::Matrix,
    norm: B::Vector,
    experts: Mlp<B>,
    dense_out_norm: B::Vector,
    out_norm: B::Vector,
}

pub struct FfnScratch<B: Backend> {
    /// Gate and up, for each width that a layer has.
    halves: BTreeMap<usize, [B::Buffer; 2]>,
    mixture: Option<MixtureScratch<B>>,
}

struct MixtureScratch<B: Backend> {
    /// `[rows, hidden]`
    normed: B::Buffer,
    part: B::Buffer,
    scores: B::Buffer,
    work: B::ExpertScratch,
}

impl<B: Backend> Ffn<B> {
    pub fn load(loader: &mut Loader<B>, layer: &Group, width: usize) -> Result<Self> {
        Ok(Self {
            norm: loader.vector(&layer[&Part::FfnNorm])?,
            mlp: loader.mlp(layer, [Part::Gate, Part::Up, Part::Down])?,
            width,
            mixture: loader.config.experts.map(|_| Mixture::load(loader, layer)).transpose()?,
            epsilon: loader.config.epsilon,
        })
    }

    /// `out = ffn(x)`, with the norms that come before it.
    pub fn record(&self, backend: &mut B, x: &B::Buffer, scratch: &mut FfnScratch<B>, out: &mut B::Buffer) {
        let ([gate, up], epsilon) = (scratch.halves.get_mut(&self.width).expect("planned"), self.epsilon);
        backend.rms_norm(x, &self.norm, epsilon, out);
        backend.gate_up(out, &self.mlp, gate, up);
        let Some((mixture, scratch)) = self.mixture.as_ref().zip(scratch.mixture.as_mut()) else {
            return backend.matmul(gate, &mut [(&self.mlp.down, out)]);
        };
        let MixtureScratch { normed, part, scores, work } = scratch;
        backend.matmul(gate, &mut [(&self.mlp.down, part)]);
        backend.rms_norm(part, &mixture.dense_out_norm, epsilon, out);

        backend.rms_norm(x, &mixture.router_norm, epsilon, normed);
        backend.matmul(normed, &mut [(&mixture.router, scores)]);
        backend.rms_norm(x, &mixture.norm, epsilon, normed);
        backend.map(Map::Zero, part);
        backend.experts(normed, scores, &mixture.experts, work, part);
        backend.add_normed(part, &mixture.out_norm, epsilon, 1.0, out);
    }
}

impl<B: Backend> Mixture<B> {
    fn load(loader: &mut Loader<B>, layer: &Group) -> Result<Self> {
        Ok(Self {
            router_norm: loader.vector(&layer[&Part::RouterNorm])?,
            router: loader.matrix(&layer[&Part::Router])?,
            norm: loader.vector(&layer[&Part::ExpertsNorm])?,
            experts: loader.mlp(layer, [Part::ExpertGate, Part::ExpertUp, Part::ExpertDown])?,
            dense_out_norm: loader.vector(&layer[&Part::DenseOutNorm])?,
            out_norm: loader.vector(&layer[&Part::ExpertsOutNorm])?,
        })
    }
}

impl<B: Backend> FfnScratch<B> {
    pub fn new(loader: &mut Loader<B>) -> Result<Self> {
        let (config, mut halves) = (loader.config, BTreeMap::new());
        for layer in &config.gemma().layers {
            if !halves.keys().any(|&width| width == layer.ffn_width) {
                halves
                    .insert(layer.ffn_width, [loader.rows(layer.ffn_width)?, loader.rows(layer.ffn_width)?]);
            }
        }
        let Some(shape) = config.experts else { return Ok(Self { halves, mixture: None }) };
        let mixture = MixtureScratch {
            normed: loader.rows(config.hidden)?,
            part: loader.rows(config.hidden)?,
            scores: loader.rows(shape.experts)?,
            work: loader.backend.expert_scratch(shape)?,
        };
        Ok(Self { halves, mixture: Some(mixture) })
    }
}
