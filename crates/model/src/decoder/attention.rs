//! Grouped-query attention. Qwen's also norms each head and gates its output.

use riffle_ops::{Backend, HeadNorms, KvInputs, Step};

use crate::Result;
use crate::weights::{Group, Loader, Part};

pub struct Attention<B: Backend> {
    query: B::Matrix,
    key: B::Matrix,
    value: B::Matrix,
    norms: Option<HeadNorms<B>>,
    out: B::Matrix,
    pub pages: B::KvPages,
    pub page_bytes: usize,
}

pub struct AttentionScratch<B: Backend> {
    /// Filled once a step, for all layers.
    pub rotations: B::Buffer,
    queries: B::Buffer,
    keys: B::Buffer,
    values: B::Buffer,
    heads: B::Buffer,
}

impl<B: Backend> Attention<B> {
    pub fn load(loader: &mut Loader<B>, layer: &Group) -> Result<Self> {
        let (shape, epsilon) = (loader.config.attention, loader.config.epsilon);
        let norms = match (layer.get(&Part::QueryNorm), layer.get(&Part::KeyNorm)) {
            (Some(query), Some(key)) => Some(HeadNorms {
                query: loader.vector(query)?,
                key: loader.vector(key)?,
                values: false,
                epsilon,
            }),
            _ => None,
        };
        Ok(Self {
            query: loader.matrix(&layer[&Part::LogitsRequest])?,
            key: loader.matrix(&layer[&Part::Key])?,
            value: loader.matrix(&layer[&Part::Value])?,
            norms,
            out: loader.matrix(&layer[&Part::AttentionOut])?,
            pages: loader.backend.kv_pages(shape, loader.kv_format, loader.capacity.pages)?,
            page_bytes: loader.backend.page_bytes(shape, loader.kv_format),
        })
    }

    /// `sum += attention(x)`
    pub fn add(
        &mut self,
        backend: &mut B,
        step: &Step,
        x: &B::Buffer,
        scratch: &mut AttentionScratch<B>,
        sum: &mut B::Buffer,
    ) {
        let AttentionScratch { rotations, queries, keys, values, heads } = scratch;
        backend.matmul(x, &mut [(&self.query, queries), (&self.key, keys), (&self.value, values)]);
        let inputs = KvInputs { entries: Some([keys, values]), rotations, norms: self.norms.as_ref() };
        backend.attention(step, queries, inputs, &mut self.pages, heads);
        backend.matmul_add(heads, &self.out, sum);
    }

    pub fn store_kv(
        &mut self,
        backend: &mut B,
        step: &Step,
        x: &B::Buffer,
        scratch: &mut AttentionScratch<B>,
    ) {
        let AttentionScratch { rotations, keys, values, .. } = scratch;
        backend.matmul(x, &mut [(&self.key, keys), (&self.value, values)]);
        let inputs = KvInputs { entries: Some([keys, values]), rotations, norms: self.norms.as_ref() };
        backend.store_kv(step, inputs, &mut self.pages);
    }
}

impl<B: Backend> AttentionScratch<B> {
    pub fn new(loader: &mut Loader<B>) -> Result<Self> {
        let shape = loader.config.attention;
        Ok(Self {
            rotations: loader.rows(2 * shape.rotary_pairs)?,
            queries: loader.rows(shape.heads * shape.query_stride())?,
            keys: loader.rows(shape.kv_width())?,
            values: loader.rows(shape.kv_width())?,
            heads: loader.rows(shape.heads * shape.head_dim)?,
        })
    }
}
