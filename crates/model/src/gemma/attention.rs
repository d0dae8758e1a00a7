//! Attention whose queries, keys and values are all normed. A layer may lack the last one or two.

use riffle_ops::{AttentionShape, Backend, HeadNorms, Step};

use super::context::{Access, Context};
use crate::Result;
use crate::weights::{Group, Loader, Part};

pub struct Attention<B: Backend> {
    query: B::Matrix,
    key: Option<B::Matrix>,
    /// Absent where the keys' projection serves.
    value: Option<B::Matrix>,
    pub access: Access<B>,
    out: B::Matrix,
}

/// For the layers of one kind.
pub struct AttentionScratch<B: Backend> {
    queries: B::Buffer,
    entries: [B::Buffer; 2],
    heads: B::Buffer,
}

impl<B: Backend> Access<B> {
    pub fn load(loader: &mut Loader<B>, layer: &Group, owner: usize, is_sliding: bool) -> Result<Self> {
        // The norms are applied where the pages are.
        loader.backend.enter_layer(Some(owner));
        let query = &layer[&Part::QueryNorm];
        let (query, key) =
            (loader.vector(query)?, loader.vector(layer.get(&Part::KeyNorm).unwrap_or(query))?);
        Ok(Self {
            owner,
            is_sliding,
            norms: HeadNorms { query, key, values: true, epsilon: loader.config.epsilon },
        })
    }
}

impl<B: Backend> Attention<B> {
    pub fn load(loader: &mut Loader<B>, layer: &Group, access: Access<B>) -> Result<Self> {
        Ok(Self {
            query: loader.matrix(&layer[&Part::LogitsRequest])?,
            key: layer.get(&Part::Key).map(|key| loader.matrix(key)).transpose()?,
            value: layer.get(&Part::Value).map(|value| loader.matrix(value)).transpose()?,
            access,
            out: loader.matrix(&layer[&Part::AttentionOut])?,
        })
    }

    /// Replaces `x` with its attention. Unless it `stores`, the rows' keys and values are in place already.
    pub fn record(
        &self,
        backend: &mut B,
        step: &Step,
        context: &mut Context<B>,
        scratch: &mut AttentionScratch<B>,
        x: &mut B::Buffer,
        stores: bool,
    ) {
        let AttentionScratch { queries, entries, heads } = scratch;
        backend.matmul(x, &mut [(&self.query, queries)]);
        let entries = if stores { self.project(backend, x, entries) } else { None };
        let (step, inputs, pages) = context.open(step, &self.access, entries);
        backend.attention(step, queries, inputs, pages, heads);
        backend.matmul(heads, &mut [(&self.out, x)]);
    }

    pub fn store_kv(
        &self,
        backend: &mut B,
        step: &Step,
        context: &mut Context<B>,
        scratch: &mut AttentionScratch<B>,
        x: &B::Buffer,
    ) {
        let (step, inputs, pages) =
            context.open(step, &self.access, self.project(backend, x, &mut scratch.entries));
        backend.store_kv(step, inputs, pages);
    }

    fn project<'a>(
        &self,
        backend: &mut B,
        x: &B::Buffer,
        [keys, values]: &'a mut [B::Buffer; 2],
    ) -> Option<[&'a B::Buffer; 2]> {
        let key = self.key.as_ref()?;
        match &self.value {
            Some(value) => backend.matmul(x, &mut [(key, keys), (value, values)]),
            None => backend.matmul(x, &mut [(key, keys)]),
        }
        Some([keys, if self.value.is_some() { values } else { keys }])
    }
}

impl<B: Backend> AttentionScratch<B> {
    pub fn new(loader: &mut Loader<B>, shape: AttentionShape) -> Result<Self> {
        Ok(Self {
            queries: loader.rows(shape.heads * shape.head_dim)?,
            entries: [loader.rows(shape.kv_width())?, loader.rows(shape.kv_width())?],
            heads: loader.rows(shape.heads * shape.head_dim)?,
        })
    }
}
