//! One layer: norm, mixer, add, norm, FFN, add.

use riffle_ops::{Backend, Embedded, Step};

use super::attention::{Attention, AttentionScratch};
use super::delta::{Delta, DeltaScratch};
use super::ffn::{Ffn, FfnScratch};
use crate::Result;
use crate::config::MixerKind;
use crate::weights::{Group, Loader, Part};

pub struct Layer<B: Backend> {
    mixer_norm: B::Vector,
    pub mixer: Mixer<B>,
    ffn_norm: B::Vector,
    ffn: Ffn<B>,
    epsilon: f32,
}

pub enum Mixer<B: Backend> {
    Attention(Attention<B>),
    Delta(Delta<B>),
}

/// The buffers that all layers take turns with.
pub struct Scratch<B: Backend> {
    /// `[rows, hidden]`
    normed: B::Buffer,
    pub attention: AttentionScratch<B>,
    delta: Option<DeltaScratch<B>>,
    ffn: FfnScratch<B>,
    moves: Vec<(usize, usize)>,
    hidden: usize,
}

impl<B: Backend> Layer<B> {
    pub fn load(loader: &mut Loader<B>, layer: &Group, mixer: MixerKind) -> Result<Self> {
        Ok(Self {
            mixer_norm: loader.vector(&layer[&Part::MixerNorm])?,
            mixer: match mixer {
                MixerKind::Attention => Mixer::Attention(Attention::load(loader, layer)?),
                MixerKind::Delta(shape) => Mixer::Delta(Delta::load(loader, layer, shape)?),
            },
            ffn_norm: loader.vector(&layer[&Part::FfnNorm])?,
            ffn: Ffn::load(loader, layer)?,
            epsilon: loader.config.epsilon,
        })
    }

    pub fn record(&mut self, backend: &mut B, step: &Step, scratch: &mut Scratch<B>, x: &mut B::Buffer) {
        self.mix(backend, step, scratch, x);
        self.feed_forward(backend, scratch, x);
    }

    /// Leaves the same state as [`record`](Self::record), but gives only the step's outputs, in `asking`.
    pub fn record_outputs(
        &mut self,
        backend: &mut B,
        step: &Step,
        scratch: &mut Scratch<B>,
        x: &mut B::Buffer,
        asking: &mut B::Buffer,
    ) {
        match (&self.mixer, step.outputs()) {
            (Mixer::Attention(_), []) => self.store_kv(backend, step, scratch, x),
            (Mixer::Delta(_), []) => self.mix(backend, step, scratch, x),
            (_, outputs) => {
                self.mix(backend, step, scratch, x);
                backend.gather(x, outputs, asking);
                self.feed_forward(backend, scratch, asking);
            }
        }
    }

    fn mix(&mut self, backend: &mut B, step: &Step, scratch: &mut Scratch<B>, x: &mut B::Buffer) {
        let Scratch { normed, attention, delta, .. } = scratch;
        backend.rms_norm(x, &self.mixer_norm, self.epsilon, normed);
        match &mut self.mixer {
            Mixer::Attention(mixer) => mixer.add(backend, step, normed, attention, x),
            Mixer::Delta(mixer) => mixer.add(backend, step, normed, delta.as_mut().expect("planned"), x),
        }
    }

    fn feed_forward(&self, backend: &mut B, scratch: &mut Scratch<B>, x: &mut B::Buffer) {
        backend.rms_norm(x, &self.ffn_norm, self.epsilon, &mut scratch.normed);
        self.ffn.add(backend, &scratch.normed, &mut scratch.ffn, x);
    }

    /// All that an attention layer must do for rows whose output nothing reads.
    pub fn store_kv(&mut self, backend: &mut B, step: &Step, scratch: &mut Scratch<B>, x: &B::Buffer) {
        backend.rms_norm(x, &self.mixer_norm, self.epsilon, &mut scratch.normed);
        self.attention_mut().store_kv(backend, step, &scratch.normed, &mut scratch.attention);
    }

    pub fn attention(&self) -> &Attention<B> {
        let Mixer::Attention(attention) = &self.mixer else { panic!("not an attention layer") };
        attention
    }

    pub fn attention_mut(&mut self) -> &mut Attention<B> {
        let Mixer::Attention(attention) = &mut self.mixer else { panic!("not an attention layer") };
        attention
    }
}

impl<B: Backend> Scratch<B> {
    pub fn new(loader: &mut Loader<B>) -> Result<Self> {
        let config = loader.config;
        Ok(Self {
            normed: loader.rows(config.hidden)?,
            attention: AttentionScratch::new(loader)?,
            delta: config.delta().map(|shape| DeltaScratch::new(loader, shape)).transpose()?,
            ffn: FfnScratch::new(loader)?,
            moves: Vec::with_capacity(loader.capacity.rows),
            hidden: config.hidden,
        })
    }

    /// Looks up a step's tokens, and then replaces the rows that bring their own embeddings.
    pub fn embed(&mut self, backend: &mut B, step: &Step, table: &B::Matrix, out: &mut B::Buffer) {
        backend.embed(step.tokens(), table, out);
        for Embedded { rows, embeddings, first } in step.embedded() {
            backend.write(&embeddings[first * self.hidden..][..rows.len() * self.hidden], &mut self.normed);
            self.moves.clear();
            self.moves.extend(rows.clone().enumerate());
            backend.copy_rows(&self.normed, &self.moves, step.tokens().len(), out);
        }
    }
}
