//! The feed-forward network: one MLP, or routed experts beside a shared one.

use riffle_ops::{Backend, ExpertShape, Mlp};

use crate::Result;
use crate::weights::{Group, Loader, Part};

pub struct Ffn<B: Backend> {
    /// The dense MLP, or the shared expert.
    mlp: Mlp<B>,
    mixture: Option<Mixture<B>>,
}

struct Mixture<B: Backend> {
    router: B::Matrix,
    /// One row, which gives the shared expert its weight.
    shared_router: B::Matrix,
    experts: Mlp<B>,
}

pub struct FfnScratch<B: Backend> {
    gate: B::Buffer,
    up: B::Buffer,
    mixture: Option<MixtureScratch<B>>,
}

struct MixtureScratch<B: Backend> {
    scores: B::Buffer,
    shared_score: B::Buffer,
    work: B::ExpertScratch,
}

impl<B: Backend> Ffn<B> {
    pub fn load(loader: &mut Loader<B>, layer: &Group) -> Result<Self> {
        Ok(Self {
            mlp: loader.mlp(layer, Part::mlp(loader.config))?,
            mixture: loader.config.experts.map(|_| Mixture::load(loader, layer)).transpose()?,
        })
    }

    /// `sum += ffn(x)`
    pub fn add(&self, backend: &mut B, x: &B::Buffer, scratch: &mut FfnScratch<B>, sum: &mut B::Buffer) {
        let (mlp, FfnScratch { gate, up, mixture }) = (&self.mlp, scratch);
        if let Some(Mixture { router, shared_router, experts }) = &self.mixture {
            let MixtureScratch { scores, shared_score, work } = mixture.as_mut().expect("planned");
            backend.matmul(
                x,
                &mut [(&mlp.gate, gate), (&mlp.up, up), (router, scores), (shared_router, shared_score)],
            );
            backend.experts(x, scores, experts, work, sum);
            backend.glu(mlp.activation, gate, up, Some(shared_score));
        } else {
            backend.gate_up(x, mlp, gate, up);
        }
        backend.matmul_add(gate, &mlp.down, sum);
    }
}

impl<B: Backend> Mixture<B> {
    fn load(loader: &mut Loader<B>, layer: &Group) -> Result<Self> {
        Ok(Self {
            router: loader.matrix(&layer[&Part::Router])?,
            shared_router: loader.matrix(&layer[&Part::SharedRouter])?,
            experts: loader.mlp(layer, [Part::ExpertGate, Part::ExpertUp, Part::ExpertDown])?,
        })
    }
}

impl<B: Backend> FfnScratch<B> {
    pub fn new(loader: &mut Loader<B>) -> Result<Self> {
        let config = loader.config;
        Ok(Self {
            gate: loader.rows(config.ffn_width)?,
            up: loader.rows(config.ffn_width)?,
            mixture: config.experts.map(|shape| MixtureScratch::new(loader, shape)).transpose()?,
        })
    }
}

impl<B: Backend> MixtureScratch<B> {
    fn new(loader: &mut Loader<B>, shape: ExpertShape) -> Result<Self> {
        Ok(Self {
            scores: loader.rows(shape.experts)?,
            shared_score: loader.rows(1)?,
            work: loader.backend.expert_scratch(shape)?,
        })
    }
}
