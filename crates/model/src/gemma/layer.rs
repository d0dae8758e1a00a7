//! One layer: attention, FFN and the token's input, each normed before it is added, and then a scale.

use riffle_ops::{Backend, Step};

use super::attention::{Attention, AttentionScratch};
use super::context::{Access, Context};
use super::ffn::{Ffn, FfnScratch};
use super::input::{Input, InputScratch};
use crate::Result;
use crate::weights::{Group, Loader, Part};

pub struct Layer<B: Backend> {
    attention_norm: B::Vector,
    attention: Attention<B>,
    attention_out_norm: B::Vector,
    ffn: Ffn<B>,
    ffn_out_norm: B::Vector,
    input: Option<Input<B>>,
    scale: f32,
    epsilon: f32,
}

/// What passes from layer to layer, each `[rows, hidden]`.
pub struct Stream<B: Backend> {
    pub residual: B::Buffer,
    /// What entered the first layer, if each layer has an input.
    embeddings: Option<B::Buffer>,
}

/// The buffers that all layers take turns with.
pub struct Scratch<B: Backend> {
    /// `[rows, hidden]`
    branch: B::Buffer,
    /// For global layers, and for sliding ones.
    attention: [AttentionScratch<B>; 2],
    ffn: FfnScratch<B>,
    input: Option<InputScratch<B>>,
}

impl<B: Backend> Layer<B> {
    /// `owner` is the model's layer whose keys and values it uses, and `home` that where it is to be placed.
    pub fn load(
        loader: &mut Loader<B>,
        outer: &Group,
        layer: &Group,
        index: usize,
        owner: usize,
        home: Option<usize>,
    ) -> Result<Self> {
        let (config, shape) = (loader.config, loader.config.gemma().layers[index]);
        let access = Access::load(loader, layer, owner, shape.is_sliding)?;
        loader.backend.enter_layer(home);
        Ok(Self {
            attention_norm: loader.vector(&layer[&Part::MixerNorm])?,
            attention: Attention::load(loader, layer, access)?,
            attention_out_norm: loader.vector(&layer[&Part::MixerOutNorm])?,
            ffn: Ffn::load(loader, layer, shape.ffn_width)?,
            ffn_out_norm: loader.vector(&layer[&Part::FfnOutNorm])?,
            input: (config.gemma().input_width > 0)
                .then(|| Input::load(loader, outer, layer, index))
                .transpose()?,
            scale: layer[&Part::LayerScale].vector(config)[0],
            epsilon: config.epsilon,
        })
    }

    /// Unless it `stores`, the rows' keys and values are in place already.
    pub fn record(
        &self,
        backend: &mut B,
        step: &Step,
        context: &mut Context<B>,
        scratch: &mut Scratch<B>,
        stream: &mut Stream<B>,
        stores: bool,
    ) {
        let (x, epsilon, Scratch { branch, attention, ffn, input }) =
            (&mut stream.residual, self.epsilon, scratch);
        backend.rms_norm(x, &self.attention_norm, epsilon, branch);
        self.attention.record(backend, step, context, &mut attention[self.kind()], branch, stores);
        backend.add_normed(branch, &self.attention_out_norm, epsilon, 1.0, x);
        self.ffn.record(backend, x, ffn, branch);
        let mut last_norm = &self.ffn_out_norm;
        if let (Some(own), Some(scratch), Some(embeddings)) = (&self.input, input, &stream.embeddings) {
            backend.add_normed(branch, last_norm, epsilon, 1.0, x);
            own.record(backend, step.tokens(), [embeddings, x], scratch, branch);
            last_norm = &own.out_norm;
        }
        backend.add_normed(branch, last_norm, epsilon, self.scale, x);
    }

    /// All that it must do for rows whose output nothing reads.
    pub fn store_kv(
        &self,
        backend: &mut B,
        step: &Step,
        context: &mut Context<B>,
        scratch: &mut Scratch<B>,
        x: &B::Buffer,
    ) {
        backend.rms_norm(x, &self.attention_norm, self.epsilon, &mut scratch.branch);
        self.attention.store_kv(backend, step, context, &mut scratch.attention[self.kind()], &scratch.branch);
    }

    fn kind(&self) -> usize {
        self.attention.access.is_sliding.into()
    }
}

impl<B: Backend> Stream<B> {
    pub fn new(loader: &mut Loader<B>) -> Result<Self> {
        let (hidden, has_inputs) = (loader.config.hidden, loader.config.gemma().input_width > 0);
        Ok(Self {
            residual: loader.rows(hidden)?,
            embeddings: has_inputs.then(|| loader.rows(hidden)).transpose()?,
        })
    }

    /// Comes once the residual holds the embeddings.
    pub fn start(&mut self, backend: &mut B) {
        self.embeddings.iter_mut().for_each(|embeddings| backend.tap(&self.residual, 0, embeddings));
    }

    pub fn gather(&mut self, backend: &mut B, all: &Self, rows: &[usize]) {
        backend.gather(&all.residual, rows, &mut self.residual);
        all.embeddings.iter().zip(&mut self.embeddings).for_each(|(all, own)| backend.gather(all, rows, own));
    }
}

impl<B: Backend> Scratch<B> {
    pub fn new(loader: &mut Loader<B>, outer: &Group) -> Result<Self> {
        let (config, gemma) = (loader.config, loader.config.gemma());
        Ok(Self {
            branch: loader.rows(config.hidden)?,
            attention: [
                AttentionScratch::new(loader, config.attention)?,
                AttentionScratch::new(loader, gemma.sliding)?,
            ],
            ffn: FfnScratch::new(loader)?,
            input: (gemma.input_width > 0).then(|| InputScratch::new(loader, outer)).transpose()?,
        })
    }
}
