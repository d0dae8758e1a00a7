//! DFlash 2's candidate selector: how well each of a row's best tokens follows the one just chosen.
//!
//! It runs on the host, where the choices are made. A round reads about a hundred rows of its codebooks.

use riffle_formats::Tensor;
use riffle_ops::{Backend, Candidate};

use crate::Result;
use crate::loader::Loader;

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
    pub fn load(loader: &mut Loader<B>, rank: usize) -> Result<Self> {
        let name = ["selector_hidden.weight", "candidate_selector.hidden_projection.weight"];
        let projection = loader.matrix(name, [rank, loader.config.hidden])?;
        let mut codebook = |name| {
            let table = loader.tensors.claim_parameter(name, &[loader.config.vocabulary, rank]);
            loader.keep_on_host(table)
        };
        Ok(Self {
            projection,
            predecessors: codebook([
                "selector_predecessor.weight",
                "candidate_selector.predecessor_codebook",
            ])?,
            successors: codebook(["selector_successor.weight", "candidate_selector.successor_codebook"])?,
            projected: loader.outputs(rank)?,
            on_host: Vec::with_capacity(loader.capacity.outputs * rank),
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
        self.predecessors.read_row(previous as usize, &mut self.wanted);
        let projected = &self.on_host[row * self.wanted.len()..];
        self.wanted.iter_mut().zip(projected).for_each(|(wanted, projected)| *wanted *= projected);
        for candidate in candidates {
            self.successors.read_row(candidate.token as usize, &mut self.offered);
            candidate.logit += self.wanted.iter().zip(&self.offered).map(|(a, b)| a * b).sum::<f32>();
        }
    }
}
