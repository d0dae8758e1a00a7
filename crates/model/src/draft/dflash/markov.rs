//! DSpark's Markov head: a low-rank bias on every logit, from the token just chosen.

use riffle_ops::Backend;

use super::part::Part;
use super::weights::Group;
use crate::Result;
use crate::weights::Loader;

pub struct Markov<B: Backend> {
    table: B::Matrix,
    matrix: B::Matrix,
    /// `[sequences, rank]`
    embedded: B::Buffer,
    /// `[sequences, scored tokens]`
    biased: B::Buffer,
}

impl<B: Backend> Markov<B> {
    pub fn load(loader: &mut Loader<B>, outer: &Group, rank: usize) -> Result<Self> {
        let matrix = &outer[&Part::MarkovOut];
        let sequences = loader.capacity.slots.min(loader.capacity.outputs);
        Ok(Self {
            table: loader.table(&outer[&Part::MarkovIn])?,
            matrix: loader.matrix(matrix)?,
            embedded: loader.backend.buffer(sequences, rank)?,
            biased: loader.backend.buffer(sequences, matrix.tensor().rows())?,
        })
    }

    /// `logits[row] + matrix · table[previous]`, for one row of each sequence.
    pub fn bias(
        &mut self,
        backend: &mut B,
        logits: &B::Buffer,
        rows: &[usize],
        previous: &[u32],
    ) -> &B::Buffer {
        backend.gather(logits, rows, &mut self.biased);
        backend.embed(previous, &self.table, &mut self.embedded);
        backend.matmul_add(&self.embedded, &self.matrix, &mut self.biased);
        &self.biased
    }
}
