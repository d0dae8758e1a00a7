//! Multi-token prediction: one more layer of the target's kind, run once for each proposed token.
//!
//! Index `i` of its keys and values comes from token `i` and the target's normed state at `i - 1`, which
//! is zero at index 0. So a page depends only on the tokens up to its end, like the target's own.

mod input;
mod plan;
mod sidecar;

use riffle_ops::{Backend, Result, Step};

use input::Input;
pub use plan::Plan;

use super::{Carry, Draft, Rounds, Target};
use crate::decoder::Layer;
use crate::{Choose, DraftShape};

/// Any depth would run. Published layers are measured up to this one.
const DEPTH: usize = 7;

struct Mtp<B: Backend> {
    shape: DraftShape,
    epsilon: f32,
    input: Input<B>,
    layer: Layer<B>,
    /// Absent where the target's serves.
    final_norm: Option<B::Vector>,
    head: Option<Head<B>>,
    carry: Carry<B>,
    rounds: Rounds,
    /// `[rows, hidden]`: the state that each row's token is paired with.
    before: B::Buffer,
    /// `[rows, hidden]`: the state that each row leaves for the next.
    after: B::Buffer,
    residual: B::Buffer,
}

struct Head<B: Backend> {
    matrix: B::Matrix,
    /// `[spans, rows of the matrix]`
    logits: B::Buffer,
}

impl<B: Backend> Draft<B> for Mtp<B> {
    fn shape(&self) -> DraftShape {
        self.shape
    }

    fn update(&mut self, backend: &mut B, target: Target<B>, step: &Step) {
        backend.rms_norm(target.residual, target.final_norm, self.epsilon, &mut self.after);
        self.carry.shift(backend, step, &self.after, &mut self.before);
        self.input.record(backend, step, target.scratch, target.embedding, &self.before, &mut self.residual);
        self.layer.store_kv(backend, step, target.scratch, &self.residual);
    }

    fn commit(&mut self, backend: &mut B, slot: usize, rows: usize) {
        self.carry.commit(backend, slot, rows);
    }

    fn propose(
        &mut self,
        backend: &mut B,
        target: Target<B>,
        step: &Step,
        depth: usize,
        choose: &mut Choose,
    ) -> Result<()> {
        let final_norm = self.final_norm.as_ref().unwrap_or(target.final_norm);
        let (head, logits) = match &mut self.head {
            Some(Head { matrix, logits }) => (&*matrix, logits),
            None => (target.output, target.logits),
        };
        self.rounds.start(step, depth.min(DEPTH));
        self.carry.recall(backend, self.rounds.step(), &mut self.before);
        while !self.rounds.step().spans().is_empty() {
            let round = self.rounds.step();
            self.input.record(
                backend,
                round,
                target.scratch,
                target.embedding,
                &self.before,
                &mut self.residual,
            );
            backend.rotations(round.positions(), target.rotary, &mut target.scratch.attention.rotations);
            self.layer.record(backend, round, target.scratch, &mut self.residual);
            backend.rms_norm(&self.residual, final_norm, self.epsilon, &mut self.after);
            backend.matmul(&self.after, &mut [(head, logits)]);
            let continuing = self.rounds.advance(backend, logits, step, choose)?;
            backend.copy_rows(&self.after, continuing, continuing.len(), &mut self.before);
        }
        Ok(())
    }

    fn page_bytes(&self) -> usize {
        self.layer.attention().page_bytes
    }

    fn export_page(&mut self, backend: &mut B, page: u32, out: &mut [u8]) -> Result<()> {
        backend.export_page(&self.layer.attention().pages, page, out)
    }

    fn import_page(&mut self, backend: &mut B, bytes: &[u8], page: u32) {
        backend.import_page(bytes, &mut self.layer.attention_mut().pages, page);
    }

    fn state_len(&self) -> usize {
        self.carry.width()
    }

    fn export_state(&mut self, backend: &mut B, slot: usize, out: &mut [f32]) -> Result<()> {
        self.carry.export(backend, slot, out)
    }

    fn import_state(&mut self, backend: &mut B, values: &[f32], slot: usize) {
        self.carry.import(backend, values, slot);
    }
}
