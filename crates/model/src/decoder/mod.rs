//! The decoder of Llama and of the Qwen family. They differ in each layer's mixer, and in whether there are experts.

mod attention;
mod delta;
mod ffn;
mod head;
mod layer;
mod loaded;

use riffle_ops::{Backend, Rotary, Step};

pub use head::Head;
pub use layer::{Layer, Scratch};
use loaded::Loaded;

use crate::draft::{Draft, Target};
use crate::vision::Tower;
use crate::weights::{Loader, Weights};
use crate::{Capacity, Result};

pub struct Decoder<B: Backend> {
    vocabulary: usize,
    capacity: Capacity,
    /// Absent if the head's matrix is the embedding too.
    embedding: Option<B::Matrix>,
    rotary: Rotary,
    layers: Vec<Layer<B>>,
    head: Head<B>,
    /// `[rows, hidden]`
    residual: B::Buffer,
    scratch: Scratch<B>,
}

impl<B: Backend> Decoder<B> {
    pub fn load(loader: &mut Loader<B>, weights: &Weights) -> Result<Self> {
        let config = loader.config;
        // A matrix is briefly in memory twice, so the largest go first, while there is most room.
        let (head, embedding) = Head::load(loader, &weights.outer)?;
        let layers = (weights.layers.iter().zip(&config.mixers).enumerate())
            .map(|(index, (layer, &mixer))| {
                loader.backend.enter_layer(Some(index));
                Layer::load(loader, layer, mixer)
            })
            .collect::<Result<_>>()?;
        loader.backend.enter_layer(None);
        Ok(Self {
            vocabulary: config.vocabulary,
            capacity: loader.capacity,
            embedding,
            rotary: loader.rotary(&weights.outer),
            layers,
            head,
            residual: loader.rows(config.hidden)?,
            scratch: Scratch::new(loader)?,
        })
    }

    /// Joins the decoder to its draft and tower, and to the back end that they were loaded on.
    pub fn on(self, backend: B, draft: Option<Box<dyn Draft<B>>>, tower: Option<Tower<B>>) -> Loaded<B> {
        Loaded { backend, decoder: self, draft, tower }
    }

    fn lend(&mut self) -> Target<'_, B> {
        Target {
            embedding: self.embedding.as_ref().unwrap_or(&self.head.matrix),
            final_norm: &self.head.norm,
            output: &self.head.matrix,
            rotary: &self.rotary,
            residual: &self.residual,
            scratch: &mut self.scratch,
            logits: &mut self.head.logits,
        }
    }

    /// Records a step, and gives the buffer that will hold the logits of its outputs.
    fn record(&mut self, backend: &mut B, step: &Step, draft: &mut Option<Box<dyn Draft<B>>>) -> &B::Buffer {
        let embedding = self.embedding.as_ref().unwrap_or(&self.head.matrix);
        self.scratch.embed(backend, step, embedding, &mut self.residual);
        backend.rotations(step.positions(), &self.rotary, &mut self.scratch.attention.rotations);
        if let Some(draft) = draft {
            for (index, layer) in self.layers.iter_mut().enumerate() {
                layer.record(backend, step, &mut self.scratch, &mut self.residual);
                draft.see(backend, index, &self.residual);
            }
            draft.update(backend, self.lend(), step);
            backend.gather(&self.residual, step.outputs(), &mut self.head.asking);
        } else {
            // Only the head reads what leaves the last layer.
            let (last, earlier) = self.layers.split_last_mut().expect("a model has layers");
            for layer in earlier {
                layer.record(backend, step, &mut self.scratch, &mut self.residual);
            }
            last.record_outputs(backend, step, &mut self.scratch, &mut self.residual, &mut self.head.asking);
        }
        self.head.record(backend, step)
    }
}
