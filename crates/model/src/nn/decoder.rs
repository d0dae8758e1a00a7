//! The usual pre-norm decoder, whose every block is: norm, mixer, add, norm, FFN, add.

use std::ops::Range;

use riffle_ops::Backend;

use super::{Layers, NORMED, Pass, RmsNorm, Tail, Tap};
use crate::Result;
use crate::loader::Loader;
use crate::scratch::Scratch;

/// A mixer or a feed-forward network.
pub trait Sublayer<B: Backend>: Send {
    /// `sum += f(x)`
    fn add(&self, pass: &mut Pass<B>, x: &B::Buffer, sum: &mut B::Buffer);

    /// Leaves the same state as `add`, for rows whose `sum` nothing reads.
    fn update_state(&self, pass: &mut Pass<B>, x: &B::Buffer, sum: &mut B::Buffer) {
        self.add(pass, x, sum);
    }
}

pub struct Block<B: Backend> {
    pub mixer_norm: RmsNorm<B>,
    pub mixer: Box<dyn Sublayer<B>>,
    pub ffn_norm: RmsNorm<B>,
    /// It must treat each row by itself, and keep no state.
    pub ffn: Box<dyn Sublayer<B>>,
}

pub struct Decoder<B: Backend> {
    blocks: Vec<Block<B>>,
    normed: Scratch,
}

impl<B: Backend> Decoder<B> {
    /// `block` loads the block of one index.
    pub fn boxed<'a>(
        loader: &mut Loader<'a, B>,
        indices: Range<usize>,
        block: impl Fn(&mut Loader<'a, B>, usize) -> Result<Block<B>>,
    ) -> Result<Box<dyn Layers<B>>> {
        let blocks =
            indices.map(|index| loader.layer(index, |loader| block(loader, index))).collect::<Result<_>>()?;
        Ok(Box::new(Self { blocks, normed: loader.scratch(NORMED, loader.config.hidden) }))
    }
}

impl<B: Backend> Layers<B> for Decoder<B> {
    fn forward(&mut self, pass: &mut Pass<B>, x: &mut B::Buffer, tap: &mut Tap<B>) {
        let normed = &mut *pass.buffer(self.normed);
        for (index, block) in self.blocks.iter().enumerate() {
            block.mix(pass, normed, x);
            block.feed_forward(pass, normed, x);
            tap(pass.backend, index, x);
        }
    }

    fn forward_tail(&mut self, pass: &mut Pass<B>, x: &mut B::Buffer, tail: &Tail) {
        let normed = &mut *pass.buffer(self.normed);
        let (last, earlier) = self.blocks.split_last().expect("a model has layers");
        for block in earlier {
            block.mix(pass, normed, x);
            block.feed_forward(pass, normed, x);
        }
        if tail.rows.is_empty() {
            last.mixer_norm.forward(pass, x, normed);
            return last.mixer.update_state(pass, normed, x);
        }
        let hidden = &mut *pass.buffer(tail.hidden);
        last.mix(pass, normed, x);
        pass.backend.gather(x, &tail.rows, hidden);
        last.feed_forward(&mut pass.over(tail.step(pass.step)), normed, hidden);
    }
}

impl<B: Backend> Block<B> {
    fn mix(&self, pass: &mut Pass<B>, normed: &mut B::Buffer, x: &mut B::Buffer) {
        self.mixer_norm.forward(pass, x, normed);
        self.mixer.add(pass, normed, x);
    }

    fn feed_forward(&self, pass: &mut Pass<B>, normed: &mut B::Buffer, x: &mut B::Buffer) {
        self.ffn_norm.forward(pass, x, normed);
        self.ffn.add(pass, normed, x);
    }
}
