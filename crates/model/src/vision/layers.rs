//! The tower's layers, over one chunk of an image's patches.

use riffle_ops::{Activation, Backend, KvInputs, LayerNorm, Step};

use super::config::{Config, MERGE};
use super::plan::{self, Affine, Plan};
use crate::Result;
use crate::weights::Loader;

pub struct Linear<B: Backend> {
    pub matrix: B::Matrix,
    pub bias: B::Vector,
}

pub struct Block<B: Backend> {
    attention_norm: LayerNorm<B>,
    query: Linear<B>,
    key: Linear<B>,
    value: Linear<B>,
    attention_out: Linear<B>,
    ffn_norm: LayerNorm<B>,
    up: Linear<B>,
    down: Linear<B>,
}

pub struct Merger<B: Backend> {
    norm: LayerNorm<B>,
    first: Linear<B>,
    second: Linear<B>,
    /// `[tokens, 4 · width]`
    joined: B::Buffer,
    hidden: B::Buffer,
    /// `[tokens, output]`
    pub tokens: B::Buffer,
    rows: Vec<usize>,
    width: usize,
}

/// What a run of patches keeps from layer to layer.
pub struct Chunk<B: Backend> {
    pub residual: B::Buffer,
    pub rotations: B::Buffer,
}

/// What chunks and layers take turns with.
pub struct Scratch<B: Backend> {
    /// One layer's keys and values, for the whole image.
    pub pages: B::KvPages,
    /// Each `[rows, width]`.
    pub normed: B::Buffer,
    pub projected: [B::Buffer; 2],
    /// `[rows, ffn_width]`
    pub hidden: B::Buffer,
}

fn load_norm<B: Backend>(loader: &mut Loader<B>, norm: &Affine, epsilon: f32) -> Result<LayerNorm<B>> {
    Ok(LayerNorm { weight: loader.vector(&norm.weight)?, bias: loader.vector(&norm.bias)?, epsilon })
}

impl<B: Backend> Linear<B> {
    fn load(loader: &mut Loader<B>, affine: &Affine) -> Result<Self> {
        Ok(Self { matrix: loader.matrix(&affine.weight)?, bias: loader.vector(&affine.bias)? })
    }

    fn apply(&self, backend: &mut B, x: &B::Buffer, activation: Activation, out: &mut B::Buffer) {
        backend.matmul(x, &mut [(&self.matrix, out)]);
        backend.add_bias(&self.bias, activation, out);
    }

    pub fn add(&self, backend: &mut B, x: &B::Buffer, sum: &mut B::Buffer) {
        backend.matmul_add(x, &self.matrix, sum);
        backend.add_bias(&self.bias, Activation::Identity, sum);
    }
}

impl<B: Backend> Block<B> {
    pub fn load(loader: &mut Loader<B>, block: &plan::Block, epsilon: f32) -> Result<Self> {
        let [query, key, value] = &block.query_key_value;
        Ok(Self {
            attention_norm: load_norm(loader, &block.attention_norm, epsilon)?,
            query: Linear::load(loader, query)?,
            key: Linear::load(loader, key)?,
            value: Linear::load(loader, value)?,
            attention_out: Linear::load(loader, &block.attention_out)?,
            ffn_norm: load_norm(loader, &block.ffn_norm, epsilon)?,
            up: Linear::load(loader, &block.up)?,
            down: Linear::load(loader, &block.down)?,
        })
    }

    /// Every chunk must do this before any can [`advance`](Self::advance).
    pub fn store_kv(&self, backend: &mut B, step: &Step, chunk: &Chunk<B>, scratch: &mut Scratch<B>) {
        let Scratch { pages, normed, projected: [keys, values], .. } = scratch;
        backend.layer_norm(&chunk.residual, &self.attention_norm, normed);
        self.key.apply(backend, normed, Activation::Identity, keys);
        self.value.apply(backend, normed, Activation::Identity, values);
        let inputs = KvInputs { entries: Some([&*keys, &*values]), rotations: &chunk.rotations, norms: None };
        backend.store_kv(step, inputs, pages);
    }

    pub fn advance(&self, backend: &mut B, step: &Step, chunk: &mut Chunk<B>, scratch: &mut Scratch<B>) {
        let Scratch { pages, normed, projected: [queries, heads], hidden } = scratch;
        let Chunk { residual, rotations } = chunk;
        backend.layer_norm(residual, &self.attention_norm, normed);
        self.query.apply(backend, normed, Activation::Identity, queries);
        backend.attention(step, queries, KvInputs { entries: None, rotations, norms: None }, pages, heads);
        self.attention_out.add(backend, heads, residual);

        backend.layer_norm(residual, &self.ffn_norm, normed);
        self.up.apply(backend, normed, Activation::GeluTanh, hidden);
        self.down.add(backend, hidden, residual);
    }
}

impl<B: Backend> Merger<B> {
    pub fn load(loader: &mut Loader<B>, plan: &Plan, tokens: usize) -> Result<Self> {
        let Config { width, output, epsilon, .. } = plan.config;
        Ok(Self {
            norm: load_norm(loader, &plan.merger_norm, epsilon)?,
            first: Linear::load(loader, &plan.merger[0])?,
            second: Linear::load(loader, &plan.merger[1])?,
            joined: loader.backend.buffer(tokens, MERGE.pow(2) * width)?,
            hidden: loader.backend.buffer(tokens, MERGE.pow(2) * width)?,
            tokens: loader.backend.buffer(tokens, output)?,
            rows: Vec::with_capacity(tokens),
            width,
        })
    }

    /// Makes a token of every four patches.
    pub fn merge(&mut self, backend: &mut B, patches: usize, chunk: &Chunk<B>, scratch: &mut Scratch<B>) {
        let Scratch { normed, projected: [corners, _], .. } = scratch;
        backend.layer_norm(&chunk.residual, &self.norm, normed);
        for corner in 0..MERGE.pow(2) {
            self.rows.clear();
            self.rows.extend((corner..patches).step_by(MERGE.pow(2)));
            backend.gather(normed, &self.rows, corners);
            backend.tap(corners, corner * self.width, &mut self.joined);
        }
        self.first.apply(backend, &self.joined, Activation::GeluErf, &mut self.hidden);
        self.second.apply(backend, &self.hidden, Activation::Identity, &mut self.tokens);
    }
}
