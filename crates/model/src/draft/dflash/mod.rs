//! DFlash 1, DFlash 2 and DSpark: drafts that fill in a whole block of masks in one pass.
//!
//! The outputs of a few of the target's layers are fused into one row of context for each token, from
//! which every layer takes its keys and values. A block attends to that context and to itself. Its own
//! keys and values go where the context will be, and are overwritten when the target gets there.

mod branch;
mod config;
mod gguf;
mod head;
mod hugging_face;
mod layer;
mod markov;
mod part;
mod plan;
mod selector;
mod weights;

use riffle_ops::{Backend, Rotary, Step};

use head::{Head, refill};
use layer::{Layer, Scratch};
use part::Part;
pub use plan::Plan;

use super::{Draft, Target};
use crate::weights::Loader;
use crate::{Choose, DraftShape, Result};

pub struct Dflash<B: Backend> {
    shape: DraftShape,
    hidden: usize,
    epsilon: f32,
    taps: Vec<usize>,
    mask_token: u32,
    rotary: Rotary,
    own_embedding: Option<B::Matrix>,
    fuse: B::Matrix,
    context_norm: B::Vector,
    layers: Vec<Layer<B>>,
    layer_page_bytes: usize,
    head: Head<B>,
    /// `[rows, taps, hidden]`
    tapped: B::Buffer,
    /// `[rows, hidden]`: the fused taps in an update, and the block's stream in a proposal.
    residual: B::Buffer,
    context: B::Buffer,
    scratch: Scratch<B>,
    tokens: Vec<u32>,
    positions: Vec<[u32; 3]>,
}

impl<B: Backend> Dflash<B> {
    pub fn load(loader: &mut Loader<B>, plan: &Plan) -> Result<Self> {
        let (config, outer) = (&plan.config, &plan.weights.outer);
        let (hidden, rows) = (loader.config.hidden, loader.capacity.rows);
        Ok(Self {
            shape: config.shape(),
            hidden,
            epsilon: config.epsilon,
            taps: config.taps.clone(),
            mask_token: config.mask_token,
            rotary: config.rope.rotary(&vec![1.0; config.attentions[0].rotary_pairs]),
            // A matrix is briefly in memory twice, so the largest go first, while there is most room.
            head: Head::load(loader, plan)?,
            own_embedding: outer.get(&Part::Embedding).map(|table| loader.table(table)).transpose()?,
            fuse: loader.matrix(&outer[&Part::Fuse])?,
            context_norm: loader.vector(&outer[&Part::ContextNorm])?,
            layers: (plan.weights.layers.iter().zip(&config.attentions))
                .map(|(layer, &shape)| Layer::load(loader, config, layer, shape))
                .collect::<Result<_>>()?,
            layer_page_bytes: loader.backend.page_bytes(config.attentions[0], loader.kv_format),
            tapped: loader.rows(config.taps.len() * hidden)?,
            residual: loader.rows(hidden)?,
            context: loader.rows(hidden)?,
            scratch: Scratch::new(loader, config)?,
            tokens: Vec::with_capacity(rows),
            positions: Vec::with_capacity(rows),
        })
    }

    /// A draft counts tokens, whatever positions the target gives them.
    fn rotate(&mut self, backend: &mut B, step: &Step) {
        refill(&mut self.positions, step.rows().map(|(span, row)| [span.index_of(row) as u32; 3]));
        backend.rotations(&self.positions, &self.rotary, &mut self.scratch.rotations);
    }
}

impl<B: Backend> Draft<B> for Dflash<B> {
    fn shape(&self) -> DraftShape {
        self.shape
    }

    fn see(&mut self, backend: &mut B, layer: usize, residual: &B::Buffer) {
        for (index, _) in self.taps.iter().enumerate().filter(|&(_, &tap)| tap == layer) {
            backend.tap(residual, index * self.hidden, &mut self.tapped);
        }
    }

    fn update(&mut self, backend: &mut B, _: Target<B>, step: &Step) {
        backend.matmul(&self.tapped, &mut [(&self.fuse, &mut self.residual)]);
        backend.rms_norm(&self.residual, &self.context_norm, self.epsilon, &mut self.context);
        self.rotate(backend, step);
        self.layers.iter_mut().for_each(|layer| layer.store(backend, step, &self.context, &mut self.scratch));
    }

    fn propose(
        &mut self,
        backend: &mut B,
        target: Target<B>,
        step: &Step,
        depth: usize,
        choose: &mut Choose,
    ) -> riffle_ops::Result<()> {
        if !self.head.prepare(step, depth) {
            return Ok(());
        }
        let tokens = step
            .rows()
            .map(|(span, row)| if row == span.rows.start { step.tokens()[row] } else { self.mask_token });
        refill(&mut self.tokens, tokens);
        backend.embed(
            &self.tokens,
            self.own_embedding.as_ref().unwrap_or(target.embedding),
            &mut self.residual,
        );
        self.rotate(backend, step);
        for layer in &mut self.layers {
            layer.record(backend, step, &mut self.scratch, &mut self.residual);
        }
        self.head.propose(backend, target, &self.residual, choose)
    }

    fn page_bytes(&self) -> usize {
        self.layers.len() * self.layer_page_bytes
    }

    fn export_page(&mut self, backend: &mut B, page: u32, out: &mut [u8]) -> riffle_ops::Result<()> {
        let mut parts = self.layers.iter().zip(out.chunks_exact_mut(self.layer_page_bytes));
        parts.try_for_each(|(layer, part)| backend.export_page(&layer.pages, page, part))
    }

    fn import_page(&mut self, backend: &mut B, bytes: &[u8], page: u32) {
        for (layer, part) in self.layers.iter_mut().zip(bytes.chunks_exact(self.layer_page_bytes)) {
            backend.import_page(part, &mut layer.pages, page);
        }
    }
}
