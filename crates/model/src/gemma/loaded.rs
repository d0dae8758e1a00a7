//! Gemma with its back end, as the engine sees it. A page holds the global layers, and a slot the sliding
//! ones and then the assistant's state.

use riffle_ops::{Backend, Candidates, LogitsRequest, Result, Step};

use super::assistant::Target;
use super::{AssistantPlan, Gemma};
use crate::{Capacity, Choose, DraftShape, Model};

pub struct Loaded<B: Backend> {
    // Fields drop in order, and weights may need the back end that made them.
    pub(super) model: Gemma<B>,
    pub(super) backend: B,
}

impl<B: Backend> Model for Loaded<B> {
    fn vocabulary(&self) -> usize {
        self.model.vocabulary
    }

    fn capacity(&self) -> Capacity {
        self.model.capacity
    }

    fn is_lost(&self) -> bool {
        self.backend.is_lost()
    }

    fn forward(&mut self, step: &Step, queries: &[LogitsRequest], answers: &mut [Candidates]) -> Result<()> {
        let Capacity { rows, outputs, .. } = self.capacity();
        assert!(step.tokens().len() <= rows && step.outputs().len() <= outputs, "the step is over capacity");
        let logits = self.model.record(&mut self.backend, step);
        self.backend.submit(logits, queries, answers)
    }

    fn commit(&mut self, slot: usize, rows: usize) {
        self.model.context.commit(slot, rows);
        self.model
            .assistant
            .iter_mut()
            .for_each(|assistant| assistant.carry.commit(&mut self.backend, slot, rows));
    }

    fn draft(&self) -> Option<DraftShape> {
        self.model.assistant.as_ref().map(|_| AssistantPlan::SHAPE)
    }

    fn propose(&mut self, step: &Step, depth: usize, choose: &mut Choose) -> Result<()> {
        let Gemma { assistant: Some(assistant), embedding, embedding_scale, head, context, .. } =
            &mut self.model
        else {
            return Ok(());
        };
        let embedding = embedding.as_ref().unwrap_or(&head.matrix);
        let target =
            Target { embedding, embedding_scale: *embedding_scale, context, logits: &mut head.logits };
        assistant.propose(&mut self.backend, target, step, depth, choose)
    }

    fn page_bytes(&self) -> usize {
        self.model.context.page_bytes(false)
    }

    fn export_page(&mut self, page: u32, out: &mut [u8]) -> Result<()> {
        assert_eq!(out.len(), self.page_bytes());
        self.model.context.export_page(&mut self.backend, false, page, out)
    }

    fn import_page(&mut self, bytes: &[u8], page: u32) {
        assert_eq!(bytes.len(), self.page_bytes());
        self.model.context.import_page(&mut self.backend, false, bytes, page);
    }

    fn state_len(&self) -> usize {
        self.model.context.state_len
            + self.model.assistant.as_ref().map_or(0, |assistant| assistant.carry.width())
    }

    fn export_state(&mut self, slot: usize, out: &mut [f32]) -> Result<()> {
        assert_eq!(out.len(), self.state_len());
        let (windows, last) = out.split_at_mut(self.model.context.state_len);
        self.model.context.export_state(&mut self.backend, slot, windows)?;
        self.model
            .assistant
            .iter_mut()
            .try_for_each(|assistant| assistant.carry.export(&mut self.backend, slot, last))
    }

    fn import_state(&mut self, values: &[f32], slot: usize) {
        assert_eq!(values.len(), self.state_len());
        let (windows, last) = values.split_at(self.model.context.state_len);
        self.model.context.import_state(&mut self.backend, windows, slot);
        self.model
            .assistant
            .iter_mut()
            .for_each(|assistant| assistant.carry.import(&mut self.backend, last, slot));
    }
}
