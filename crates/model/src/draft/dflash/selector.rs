//! DFlash 2's candidate selector: how well each of a row's best tokens follows the one just chosen.
//!
//! It runs on the host, where the choices are made. A round reads about a hundred rows of its codebooks.

use riffle_formats::Tensor;
use riffle_ops::{Backend, Candidate};

use super::part::Part;
use super::weights::Group;
use crate::Result;
use crate::weights::Loader;

pub struct Selector<B: Backend> {
    projection: B::Matrix,
    /// `[outputs, rank]`, and the host's copy of it.
    projected: B::Buffer,
    on_host: Vec<f32>,
    /// `[vocabulary, rank]`
    predecessors: Tensor,
    successors: Tensor,
    /// `[rank]`
    wanted: Vec<f32>,
    offered: Vec<f32>,
}

impl<B: Backend> Selector<B> {
    pub fn load(loader: &mut Loader<B>, outer: &Group, rank: usize) -> Result<Self> {
        Ok(Self {
            projection: loader.matrix(&outer[&Part::SelectorHidden])?,
            projected: loader.outputs(rank)?,
            on_host: Vec::with_capacity(loader.capacity.outputs * rank),
            predecessors: outer[&Part::Predecessors].tensor().clone(),
            successors: outer[&Part::Successors].tensor().clone(),
            wanted: vec![0.0; rank],
            offered: vec![0.0; rank],
        })
    }

    /// Gives the projection, and where it must be read to before anything is rescored.
    pub fn project(&mut self, backend: &mut B, normed: &B::Buffer) -> (&B::Buffer, &mut Vec<f32>) {
        backend.matmul(normed, &mut [(&self.projection, &mut self.projected)]);
        (&self.projected, &mut self.on_host)
    }

    /// `logit += Σ predecessors[previous] ⊙ projected[row] ⊙ successors[token]`
    pub fn rescore(&mut self, row: usize, previous: u32, candidates: &mut [Candidate]) {
        look_up(&self.predecessors, previous, &mut self.wanted);
        let projected = &self.on_host[row * self.wanted.len()..];
        self.wanted.iter_mut().zip(projected).for_each(|(wanted, projected)| *wanted *= projected);
        for candidate in candidates {
            look_up(&self.successors, candidate.token, &mut self.offered);
            candidate.logit += self.wanted.iter().zip(&self.offered).map(|(a, b)| a * b).sum::<f32>();
        }
    }
}

fn look_up(codebook: &Tensor, token: u32, out: &mut [f32]) {
    codebook.read_row(token as usize, out);
}
