//! DSpark's Markov head: a low-rank bias on every logit, from the token just chosen.

use riffle_ops::Backend;

use crate::Result;
use crate::draft::Scorer;
use crate::loader::Loader;

pub struct Markov<B: Backend> {
    table: B::Matrix,
    /// `[sequences, rank]`
    embedded: B::Buffer,
}

impl<B: Backend> Markov<B> {
    /// Its matrix goes to the `scorer`, which has this many `scored` tokens.
    pub fn load(loader: &mut Loader<B>, rank: usize, scorer: &mut Scorer<B>, scored: usize) -> Result<Self> {
        let table = loader
            .tensors
            .claim(["markov_w1.weight", "markov_head.markov_w1.weight"], &[loader.config.vocabulary, rank]);
        let matrix =
            loader.tensors.claim(["markov_w2.weight", "markov_head.markov_w2.weight"], &[scored, rank]);
        let sequences = loader.capacity.slots.min(loader.capacity.outputs);
        scorer.add_bias(loader, matrix, sequences)?;
        Ok(Self {
            table: loader.place_table(table.exact())?,
            embedded: loader.backend.buffer(sequences, rank)?,
        })
    }

    /// What the matrix is multiplied by, for each sequence's previous token.
    pub fn embed(&mut self, backend: &mut B, previous: &[u32]) -> &B::Buffer {
        backend.embed(previous, &self.table, &mut self.embedded);
        &self.embedded
    }
}
