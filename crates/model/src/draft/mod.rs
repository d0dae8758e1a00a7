//! Drafts: small models that guess the target's next tokens from its hidden states.
//!
//! A draft's keys and values are further layers of the target's pages, and the rest of its context is
//! part of the target's slots. Whatever caches, suspends or restores a sequence carries them unawares.

mod carry;
mod dflash;
mod mtp;
mod plan;
mod rounds;
mod trimmed;

use riffle_ops::{Backend, Result, Rotary, Step};

pub use carry::Carry;
pub use plan::Plan;
pub use rounds::Rounds;

use crate::decoder::Scratch;
use crate::{Choose, DraftShape};

/// What a draft may borrow from its target.
pub struct Target<'a, B: Backend> {
    pub embedding: &'a B::Matrix,
    pub final_norm: &'a B::Vector,
    pub output: &'a B::Matrix,
    pub rotary: &'a Rotary,
    /// `[rows, hidden]`. In [`Draft::update`], what left the last layer, before the final norm.
    pub residual: &'a B::Buffer,
    /// Free to overwrite. In [`Draft::update`] it holds the step's rotations.
    pub scratch: &'a mut Scratch<B>,
    /// `[outputs, vocabulary]`, free to overwrite.
    pub logits: &'a mut B::Buffer,
}

/// A loaded draft. Methods that share a name with one of [`Model`](crate::Model) do the draft's part of it.
pub trait Draft<B: Backend>: Send {
    fn shape(&self) -> DraftShape;

    /// Shows it the residual that leaves each of the target's layers.
    fn see(&mut self, _backend: &mut B, _layer: usize, _residual: &B::Buffer) {}

    /// Adds every row of a step to its context, speculative rows too, after the target's last layer.
    fn update(&mut self, backend: &mut B, target: Target<B>, step: &Step);

    fn commit(&mut self, _backend: &mut B, _slot: usize, _rows: usize) {}

    fn propose(
        &mut self,
        backend: &mut B,
        target: Target<B>,
        step: &Step,
        depth: usize,
        choose: &mut Choose,
    ) -> Result<()>;

    fn page_bytes(&self) -> usize;
    fn export_page(&mut self, backend: &mut B, page: u32, out: &mut [u8]) -> Result<()>;
    fn import_page(&mut self, backend: &mut B, bytes: &[u8], page: u32);

    fn state_len(&self) -> usize {
        0
    }

    fn export_state(&mut self, _backend: &mut B, _slot: usize, _out: &mut [f32]) -> Result<()> {
        Ok(())
    }

    fn import_state(&mut self, _backend: &mut B, _values: &[f32], _slot: usize) {}
}
