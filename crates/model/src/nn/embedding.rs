//! From a step's tokens and images to the rows that enter the first layer.

use riffle_ops::{Backend, Embedded, Map};

use super::{NORMED, Pass};
use crate::Result;
use crate::config::Name;
use crate::loader::Loader;
use crate::scratch::{Scratch, refill};
use crate::weights::Weight;

pub struct Embedding<B: Backend> {
    /// Absent if it is tied to another matrix.
    table: Option<B::Matrix>,
    scale: Option<f32>,
    hidden: usize,
    /// An image's rows on their way in.
    staged: Scratch,
    moves: Vec<(usize, usize)>,
}

impl<B: Backend> Embedding<B> {
    pub const NAME: Name<'static> = ["token_embd.weight", "embed_tokens.weight"];

    pub fn place(loader: &mut Loader<B>, table: Option<Weight>) -> Result<Self> {
        let (config, rows) = (loader.config, loader.capacity.rows);
        Ok(Self {
            table: table.map(|table| loader.place_table(table)).transpose()?,
            scale: config.embedding_scale,
            hidden: config.hidden,
            staged: loader.scratch.buffer(NORMED, rows, config.hidden),
            moves: Vec::with_capacity(rows),
        })
    }

    /// `tied` serves if it has no table of its own.
    pub fn table<'a>(&'a self, tied: &'a B::Matrix) -> &'a B::Matrix {
        self.table.as_ref().unwrap_or(tied)
    }

    pub fn look_up(&self, pass: &mut Pass<B>, tied: &B::Matrix, out: &mut B::Buffer) {
        pass.backend.embed(pass.step.tokens(), self.table(tied), out);
        if let Some(scale) = self.scale {
            pass.backend.map(Map::Scale(scale), out);
        }
    }

    /// Looks the tokens up, and then replaces the rows that bring their own embeddings.
    pub fn forward(&mut self, pass: &mut Pass<B>, tied: &B::Matrix, out: &mut B::Buffer) {
        self.look_up(pass, tied, out);
        let staged = &mut *pass.buffer(self.staged);
        for Embedded { rows, embeddings, first } in pass.step.embedded() {
            pass.backend.write(&embeddings[first * self.hidden..][..rows.len() * self.hidden], staged);
            pass.backend.copy_rows(
                staged,
                refill(&mut self.moves, rows.clone().enumerate()),
                pass.step.tokens().len(),
                out,
            );
        }
    }
}
