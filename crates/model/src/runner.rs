//! Runs any architecture's layers as a [`Model`], with their state, a draft and a vision tower.

use riffle_ops::{Backend, Candidates, LogitsRequest, Result, Step};

use crate::draft::{Draft, Target};
use crate::nn::{Embedding, Layers, LmHead, Pass, RowsRead, Tail};
use crate::scratch::{Scratch, ScratchPool};
use crate::state::States;
use crate::vision::Tower;
use crate::{Capacity, Choose, DraftShape, Encoding, Model, StateFormat, StateSize, VisionShape};

/// All that was loaded from files.
pub struct Network<B: Backend> {
    pub embedding: Embedding<B>,
    pub layers: Box<dyn Layers<B>>,
    pub head: LmHead<B>,
    pub draft: Option<Box<dyn Draft<B>>>,
    pub tower: Option<Tower<B>>,
    /// `[rows, hidden]`
    pub residual: B::Buffer,
    pub rows_read: RowsRead,
    pub tail: Tail,
}

pub struct Runner<B: Backend> {
    pub vocabulary: usize,
    pub capacity: Capacity,
    pub network: Network<B>,
    pub states: States<B>,
    pub scratch: ScratchPool<B>,
    // Last, since fields drop in order and weights may need the back end that made them.
    pub backend: B,
}

impl<B: Backend> Runner<B> {
    /// Records a step as far as the final norm of its outputs.
    fn record(&mut self, step: &Step) {
        let Capacity { rows, outputs, .. } = self.capacity;
        assert!(step.tokens().len() <= rows && step.outputs().len() <= outputs, "the step is over capacity");
        self.states.advance(step);
        let Network { embedding, layers, head, draft, residual, rows_read, tail, .. } = &mut self.network;
        let pass = &mut Pass::new(&mut self.backend, &mut self.states, &self.scratch, step);
        embedding.forward(pass, &head.matrix, residual);
        let target = Target { embedding, head };
        match tail.find(step, *rows_read) {
            Some(tail) => {
                layers.forward_tail(pass, residual, tail);
                let hidden = pass.buffer(tail.hidden);
                finish(&mut pass.over(tail.step(step)), target, draft, &hidden);
            }
            None => {
                let tap = &mut |backend: &mut B, layer, x: &B::Buffer| {
                    draft.iter_mut().for_each(|draft| draft.tap(backend, layer, x))
                };
                layers.forward(pass, residual, tap);
                finish(pass, target, draft, residual);
            }
        }
    }

    /// Records a whole step, and returns the buffer that its logits will be in.
    fn record_logits(&mut self, step: &Step) -> Scratch {
        self.record(step);
        let (head, pass) =
            (&self.network.head, &mut Pass::new(&mut self.backend, &mut self.states, &self.scratch, step));
        if step.outputs().is_empty() {
            // The buffer still has the rows of an earlier step.
            pass.backend.write(&[], &mut pass.buffer(head.logits));
        } else {
            head.project(pass);
        }
        head.logits
    }
}

/// Gives the last layer's hidden states to the draft and to the head.
fn finish<B: Backend>(
    pass: &mut Pass<B>,
    target: Target<B>,
    draft: &mut Option<Box<dyn Draft<B>>>,
    hidden: &B::Buffer,
) {
    if let Some(draft) = draft.as_mut().filter(|_| !pass.step.tokens().is_empty()) {
        draft.update(pass, target, hidden);
    }
    if !pass.step.outputs().is_empty() {
        target.head.normalize(pass, hidden);
    }
}

impl<B: Backend> Model for Runner<B> {
    fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn is_lost(&self) -> bool {
        self.backend.is_lost()
    }

    fn forward(&mut self, step: &Step, requests: &[LogitsRequest], answers: &mut [Candidates]) -> Result<()> {
        let logits = self.record_logits(step);
        self.backend.submit(&self.scratch.buffer(logits), requests, answers)
    }

    fn logits(&mut self, step: &Step, out: &mut Vec<f32>) -> Result<()> {
        let logits = self.record_logits(step);
        self.backend.read_into(&self.scratch.buffer(logits), out)
    }

    fn hidden_states(&mut self, step: &Step, out: &mut Vec<f32>) -> Result<()> {
        if step.outputs().is_empty() {
            out.clear();
            return self.forward(step, &[], &mut []);
        }
        self.record(step);
        self.backend.read_into(&self.scratch.buffer(self.network.head.normed), out)
    }

    fn commit(&mut self, slot: usize, rows: usize) {
        self.states.commit(&mut self.backend, slot, rows);
    }

    fn draft(&self) -> Option<DraftShape> {
        self.network.draft.as_ref().map(|draft| draft.shape())
    }

    fn note_context(&mut self, slot: usize, tokens: &[u32]) {
        self.network.draft.iter_mut().for_each(|draft| draft.scorer().note_context(slot, tokens));
    }

    fn propose(&mut self, step: &Step, depth: usize, choose: &mut Choose) -> Result<()> {
        let (Capacity { rows, outputs, .. }, Network { embedding, head, draft, .. }) =
            (self.capacity, &mut self.network);
        assert!(step.tokens().len() <= rows.min(outputs), "the step is over capacity");
        let Some(draft) = draft.as_mut().filter(|_| depth > 0 && !step.spans().is_empty()) else {
            return Ok(());
        };
        let target = Target { embedding, head };
        draft.scorer().begin(&mut self.backend, target, step)?;
        let pass = &mut Pass::new(&mut self.backend, &mut self.states, &self.scratch, step);
        draft.propose(pass, target, depth, choose)
    }

    fn vision(&self) -> Option<VisionShape> {
        self.network.tower.as_ref().map(|tower| tower.shape)
    }

    fn encode(&mut self, image: &mut Encoding, macs: usize) -> Result<usize> {
        self.network.tower.as_mut().expect("the model has a tower").encode(&mut self.backend, image, macs)
    }

    fn page_bytes(&self) -> usize {
        self.states.page_bytes(&self.backend)
    }

    fn export_page(&mut self, page: u32, out: &mut [u8]) -> Result<()> {
        self.states.export_page(&mut self.backend, page, out)
    }

    fn import_page(&mut self, bytes: &[u8], page: u32) {
        self.states.import_page(&mut self.backend, bytes, page);
    }

    fn state_size(&self) -> StateSize {
        self.states.state_size(&self.backend)
    }

    fn export_state(&mut self, slot: usize, format: StateFormat, out: &mut [u8]) -> Result<()> {
        self.states.export_state(&mut self.backend, slot, format, out)
    }

    fn import_state(&mut self, bytes: &[u8], format: StateFormat, slot: usize) {
        self.states.import_state(&mut self.backend, bytes, format, slot);
    }
}
