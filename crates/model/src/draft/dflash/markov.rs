//! DSpark's Markov head: a low-rank bias on every logit, from the token just chosen.

use riffle_ops::Backend;

use crate::Result;
use crate::loader::Loader;

pub struct Markov<B: Backend> {
    table: B::Matrix,
    matrix: B::Matrix,
    /// `[sequences, rank]`
    embedded: B::Buffer,
    /// `[sequences, scored tokens]`
    biased: B::Buffer,
}

impl<B: Backend> Markov<B> {
    /// `scored` is the number of tokens that the draft's head scores.
    pub fn load(loader: &mut Loader<B>, rank: usize, scored: usize) -> Result<Self> {
        let table = loader
            .tensors
            .claim(["markov_w1.weight", "markov_head.markov_w1.weight"], &[loader.config.vocabulary, rank]);
        let sequences = loader.capacity.slots.min(loader.capacity.outputs);
        Ok(Self {
            table: loader.place_table(table.exact())?,
            matrix: loader.matrix(["markov_w2.weight", "markov_head.markov_w2.weight"], [scored, rank])?,
            embedded: loader.backend.buffer(sequences, rank)?,
            biased: loader.backend.buffer(sequences, scored)?,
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
