//! Gemma 4: sliding and global attention, a norm after every branch, and in the small models an input to
//! each layer and layers that borrow their keys and values.

mod assistant;
mod attention;
mod context;
mod ffn;
mod input;
mod layer;
mod loaded;
mod windows;

use riffle_ops::{Backend, Map, Place, Step};

use assistant::Assistant;
pub use assistant::Plan as AssistantPlan;
use context::Context;
use layer::{Layer, Scratch, Stream};
use loaded::Loaded;
pub use windows::exported_len as windows_len;

use crate::decoder::Head;
use crate::weights::{Loader, Weights};
use crate::{Capacity, Result};

pub struct Gemma<B: Backend> {
    vocabulary: usize,
    capacity: Capacity,
    /// Absent if the head's matrix is the embedding too.
    embedding: Option<B::Matrix>,
    embedding_scale: f32,
    layers: Vec<Layer<B>>,
    head: Head<B>,
    context: Context<B>,
    scratch: Scratch<B>,
    /// Of all the rows, and of those in the tail.
    streams: [Stream<B>; 2],
    /// The rows of a step whose state anything reads, as a step and as indices.
    tail: Step,
    tail_rows: Vec<usize>,
    assistant: Option<Assistant<B>>,
}

impl<B: Backend> Gemma<B> {
    pub fn load(loader: &mut Loader<B>, weights: &Weights) -> Result<Self> {
        let (config, capacity) = (loader.config, loader.capacity);
        let (head, embedding) = Head::load(loader, &weights.outer)?;
        let layers = (weights.layers.iter().enumerate())
            .map(|(index, group)| {
                let (gemma, is_sliding) = (config.gemma(), config.gemma().layers[index].is_sliding);
                let owner = if index < gemma.owners().len() { Some(index) } else { gemma.lender(is_sliding) };
                Layer::load(loader, &weights.outer, group, index, owner.expect("checked"), Some(index))
            })
            .collect::<Result<_>>()?;
        Ok(Self {
            vocabulary: config.vocabulary,
            capacity,
            embedding,
            embedding_scale: (config.hidden as f32).sqrt(),
            layers,
            head,
            context: Context::new(loader, &weights.outer)?,
            scratch: Scratch::new(loader, &weights.outer)?,
            streams: [Stream::new(loader)?, Stream::new(loader)?],
            tail: Step::with_room(capacity.rows, capacity.slots, capacity.pages),
            tail_rows: Vec::with_capacity(capacity.rows),
            assistant: None,
        })
    }

    pub fn load_assistant(&mut self, loader: &mut Loader<B>, plan: &AssistantPlan) -> Result<()> {
        plan.load(loader, &mut self.context).map(|assistant| self.assistant = Some(assistant))
    }

    pub fn on(self, backend: B) -> Loaded<B> {
        Loaded { model: self, backend }
    }

    fn find_tail(&mut self, step: &Step) {
        self.tail.clear();
        self.tail_rows.clear();
        for span in step.spans() {
            let outputs = step.outputs().iter().filter(|row| span.rows.contains(row)).count();
            // A draft starts from the last row's state, or from that of any row that may be committed.
            let kept = if span.speculative { span.rows.len() } else { self.assistant.is_some().into() };
            let rows = span.rows.end - outputs.max(kept)..span.rows.end;
            if !rows.is_empty() {
                let (past, pages) = (span.index_of(rows.start), step.pages(span));
                let place = Place { past, pages, slot: span.slot, speculative: span.speculative };
                self.tail.push(&step.tokens()[rows.clone()], place, outputs);
                self.tail_rows.extend(rows);
            }
        }
        for (position, &row) in self.tail.positions_mut().iter_mut().zip(&self.tail_rows) {
            *position = step.positions()[row];
        }
    }

    /// Records a step, and gives the buffer that will hold the logits of its outputs.
    fn record(&mut self, backend: &mut B, step: &Step) -> &B::Buffer {
        self.find_tail(step);
        let Self { layers, head, context, scratch, streams: [all, few], tail, .. } = self;
        backend.embed(step.tokens(), self.embedding.as_ref().unwrap_or(&head.matrix), &mut all.residual);
        backend.map(Map::Scale(self.embedding_scale), &mut all.residual);
        all.start(backend);
        context.advance(step);
        context.enter(backend, step);

        // Once the last keys and values are stored, only the tail has any further use.
        let is_cut = tail.tokens().len() < step.tokens().len();
        let (early, late) = layers.split_at(if is_cut { context.owners() - 1 } else { layers.len() });
        early.iter().for_each(|layer| layer.record(backend, step, context, scratch, all, true));
        let stream = if is_cut {
            late[0].store_kv(backend, step, context, scratch, &all.residual);
            if tail.tokens().is_empty() {
                return head.record(backend, tail);
            }
            few.gather(backend, all, &self.tail_rows);
            context.enter(backend, tail);
            late.iter().for_each(|layer| layer.record(backend, tail, context, scratch, few, false));
            few
        } else {
            all
        };
        if let Some(assistant) = &mut self.assistant {
            assistant.see(backend, tail, &stream.residual, &head.norm);
        }
        backend.gather(&stream.residual, tail.outputs(), &mut head.asking);
        head.record(backend, tail)
    }
}
