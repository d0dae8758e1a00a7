//! One layer of a draft: attention over the context and the block, and then an MLP.

use riffle_ops::{Activation, AttentionShape, Backend, HeadNorms, KvInputs, Mlp, Step};

use super::branch::{Branch, BranchScratch};
use super::config::DflashConfig;
use super::part::Part;
use super::weights::Group;
use crate::Result;
use crate::weights::Loader;

pub struct Layer<B: Backend> {
    around_attention: Branch<B>,
    query: B::Matrix,
    key: B::Matrix,
    value: B::Matrix,
    norms: HeadNorms<B>,
    out: B::Matrix,
    around_ffn: Branch<B>,
    mlp: Mlp<B>,
    pub pages: B::KvPages,
}

/// The buffers that all layers take turns with. The first three also hold rows of context.
pub struct Scratch<B: Backend> {
    pub rotations: B::Buffer,
    keys: B::Buffer,
    values: B::Buffer,
    queries: B::Buffer,
    heads: B::Buffer,
    gate: B::Buffer,
    up: B::Buffer,
    branch: BranchScratch<B>,
}

impl<B: Backend> Layer<B> {
    pub fn load(
        loader: &mut Loader<B>,
        config: &DflashConfig,
        layer: &Group,
        shape: AttentionShape,
    ) -> Result<Self> {
        Ok(Self {
            around_attention: Branch::load(loader, config, layer, Part::AROUND_ATTENTION)?,
            query: loader.matrix(&layer[&Part::LogitsRequest])?,
            key: loader.matrix(&layer[&Part::Key])?,
            value: loader.matrix(&layer[&Part::Value])?,
            norms: HeadNorms {
                query: loader.vector(&layer[&Part::QueryNorm])?,
                key: loader.vector(&layer[&Part::KeyNorm])?,
                values: false,
                epsilon: config.epsilon,
            },
            out: loader.matrix(&layer[&Part::AttentionOut])?,
            around_ffn: Branch::load(loader, config, layer, Part::AROUND_FFN)?,
            mlp: Mlp {
                gate: loader.matrix(&layer[&Part::Gate])?,
                up: loader.matrix(&layer[&Part::Up])?,
                down: loader.matrix(&layer[&Part::Down])?,
                activation: Activation::Silu,
            },
            pages: loader.backend.kv_pages(shape, loader.kv_format, loader.capacity.pages)?,
        })
    }

    /// Rows of context only become keys and values. They skip the norm, the convolutions and the MLP.
    pub fn store(&mut self, backend: &mut B, step: &Step, context: &B::Buffer, scratch: &mut Scratch<B>) {
        let Scratch { rotations, keys, values, .. } = scratch;
        backend.matmul(context, &mut [(&self.key, keys), (&self.value, values)]);
        backend.store_kv(
            step,
            KvInputs { entries: Some([keys, values]), rotations, norms: Some(&self.norms) },
            &mut self.pages,
        );
    }

    pub fn record(&mut self, backend: &mut B, step: &Step, scratch: &mut Scratch<B>, x: &mut B::Buffer) {
        let Scratch { rotations, keys, values, queries, heads, gate, up, branch } = scratch;
        let input = self.around_attention.leave(backend, step, x, branch);
        backend.matmul(input, &mut [(&self.query, queries), (&self.key, keys), (&self.value, values)]);
        let inputs = KvInputs { entries: Some([keys, values]), rotations, norms: Some(&self.norms) };
        backend.attention(step, queries, inputs, &mut self.pages, heads);
        self.around_attention.rejoin(backend, step, (&self.out, heads), branch, x);

        let input = self.around_ffn.leave(backend, step, x, branch);
        backend.gate_up(input, &self.mlp, gate, up);
        self.around_ffn.rejoin(backend, step, (&self.mlp.down, gate), branch, x);
    }
}

impl<B: Backend> Scratch<B> {
    pub fn new(loader: &mut Loader<B>, config: &DflashConfig) -> Result<Self> {
        let shape = config.attentions[0];
        Ok(Self {
            rotations: loader.rows(2 * shape.rotary_pairs)?,
            keys: loader.rows(shape.kv_width())?,
            values: loader.rows(shape.kv_width())?,
            queries: loader.outputs(shape.heads * shape.head_dim)?,
            heads: loader.outputs(shape.heads * shape.head_dim)?,
            gate: loader.outputs(config.ffn_width)?,
            up: loader.outputs(config.ffn_width)?,
            branch: BranchScratch::new(loader, config)?,
        })
    }
}
