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
mod selector;

use riffle_formats::Checkpoint;
use riffle_ops::Backend;

use config::DflashConfig;
use head::Head;
use layer::Layer;

use super::trimmed::Trimmed;
use super::{Draft, Scorer, Target};
use crate::config::{Config, Source};
use crate::loader::{Component, Loader};
use crate::nn::{Embedding, Pass, RmsNorm, rope};
use crate::scratch::refill;
use crate::weights::{Tensors, prism};
use crate::{Choose, DraftShape, Result};

/// The engine decides how much to verify from its own measurements, and `verifier_*` serve training.
const SET_ASIDE: [&str; 4] = ["confidence_head.", "conf_proj.", "verifier_", "rotary_emb."];

#[derive(Debug)]
pub struct DflashSpec {
    own: DflashConfig,
    /// The target's sizes, with the draft's own conventions.
    config: Config,
    tensors: Tensors,
    trimmed: Option<Trimmed>,
}

pub struct Dflash<B: Backend> {
    shape: DraftShape,
    hidden: usize,
    taps: Vec<usize>,
    mask_token: u32,
    own_embedding: Option<B::Matrix>,
    fuse: B::Matrix,
    context_norm: RmsNorm<B>,
    layers: Vec<Layer<B>>,
    head: Head<B>,
    /// `[rows, taps, hidden]`
    tapped: B::Buffer,
    /// `[rows, hidden]`: the fused taps in an update, and the block's stream in a proposal.
    residual: B::Buffer,
    context: B::Buffer,
    tokens: Vec<u32>,
    positions: Vec<[u32; 3]>,
}

impl DflashSpec {
    /// `None` if the checkpoint is something else.
    pub fn read(checkpoint: &Checkpoint, target: &Config) -> Result<Option<Self>> {
        let (own, source) = match checkpoint {
            Checkpoint::Gguf(file) => (gguf::read(file, target)?, Source::Gguf),
            Checkpoint::Folder(folder) => {
                (hugging_face::read(folder, target)?, Source::HuggingFace { prefix: "", is_converted: false })
            }
        };
        let Some(own) = own else { return Ok(None) };
        prism::refuse(checkpoint)?;
        let (layers, epsilon) = (own.attentions.len(), own.epsilon);
        Ok(Some(Self {
            own,
            config: Config { source, layers, epsilon, has_zero_centered_norms: false, ..target.clone() },
            tensors: checkpoint.tensors().clone(),
            trimmed: Trimmed::read(checkpoint, target.vocabulary)?,
        }))
    }

    pub fn shape(&self) -> DraftShape {
        self.own.shape()
    }

    pub fn load<'a, B: Backend>(&'a self, loader: &mut Loader<'a, B>) -> Result<Dflash<B>> {
        let (own, &Config { hidden, vocabulary, .. }, rows) = (&self.own, &self.config, loader.capacity.rows);
        let tapped_width = own.taps.len() * hidden;
        loader.open(Component::Draft, &self.tensors, &self.config)?;
        // Only blocks go through whole layers.
        loader.layer_rows = loader.capacity.outputs;
        let rope = rope::with_divisors(loader, &own.rope, &vec![1.0; own.attentions[0].rotary_pairs]);
        let embedding = loader.tensors.claim_if_present(Embedding::<B>::NAME, &[vocabulary, hidden]);
        let dflash = Dflash {
            shape: own.shape(),
            hidden,
            taps: own.taps.clone(),
            mask_token: own.mask_token,
            // A matrix is briefly in memory twice, so the largest go first, while there is most room.
            head: Head::load(loader, own, self.trimmed.as_ref())?,
            own_embedding: embedding.map(|table| loader.place_table(table.exact())).transpose()?,
            fuse: loader.matrix(["fc.weight"; 2], [hidden, tapped_width])?,
            context_norm: RmsNorm::load(loader, ["enc.output_norm.weight", "hidden_norm.weight"])?,
            layers: (0..own.attentions.len())
                .map(|index| loader.layer(index, |loader| Layer::load(loader, own, index, rope)))
                .collect::<Result<_>>()?,
            tapped: loader.rows(tapped_width)?,
            residual: loader.rows(hidden)?,
            context: loader.rows(hidden)?,
            tokens: Vec::with_capacity(rows),
            positions: Vec::with_capacity(rows),
        };
        let is_set_aside = |name: &str| SET_ASIDE.iter().any(|start| name.starts_with(start));
        let problem = format!("has no place in a {} draft", own.shape().kind);
        loader.tensors.refuse_unclaimed(|name| (!is_set_aside(name)).then(|| problem.clone()));
        Ok(dflash)
    }
}

/// A draft counts tokens, whatever positions the target gives them.
fn at_token_indices<'a, B: Backend>(pass: &'a mut Pass<B>, positions: &'a mut Vec<[u32; 3]>) -> Pass<'a, B> {
    pass.at(refill(positions, pass.step.rows().map(|(span, row)| [span.index_of(row) as u32; 3])))
}

impl<B: Backend> Draft<B> for Dflash<B> {
    fn shape(&self) -> DraftShape {
        self.shape
    }

    fn scorer(&mut self) -> &mut Scorer<B> {
        &mut self.head.scorer
    }

    fn tap(&mut self, backend: &mut B, layer: usize, residual: &B::Buffer) {
        for (index, _) in self.taps.iter().enumerate().filter(|&(_, &tap)| tap == layer) {
            backend.tap(residual, index * self.hidden, &mut self.tapped);
        }
    }

    fn update(&mut self, pass: &mut Pass<B>, _: Target<B>, _: &B::Buffer) {
        let pass = &mut at_token_indices(pass, &mut self.positions);
        pass.backend.matmul(&self.tapped, &mut [(&self.fuse, &mut self.residual)]);
        self.context_norm.forward(pass, &self.residual, &mut self.context);
        self.layers.iter().for_each(|layer| layer.store_context(pass, &self.context));
    }

    fn propose(
        &mut self,
        pass: &mut Pass<B>,
        target: Target<B>,
        depth: usize,
        choose: &mut Choose,
    ) -> riffle_ops::Result<()> {
        let step = pass.step;
        if !self.head.prepare(step, depth) {
            return Ok(());
        }
        let pass = &mut at_token_indices(pass, &mut self.positions);
        let tokens = step
            .rows()
            .map(|(span, row)| if row == span.rows.start { step.tokens()[row] } else { self.mask_token });
        // As in `dflash`, the rows go in without the target's own embedding scale.
        let table = self.own_embedding.as_ref().unwrap_or(target.embedding_table());
        pass.backend.embed(refill(&mut self.tokens, tokens), table, &mut self.residual);
        self.layers.iter().for_each(|layer| layer.forward(pass, &mut self.residual));
        self.head.propose(pass, target, &self.residual, choose)
    }
}
