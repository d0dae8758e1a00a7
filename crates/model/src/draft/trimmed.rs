//! A trimmed vocabulary: a draft's head may have rows for only the commonest tokens.

use std::sync::Arc;

use riffle_formats::Checkpoint;
use riffle_ops::Candidate;

use crate::{Error, Result};

const TABLE: &str = "d2t";

/// The token that each row of the head scores.
#[derive(Clone, Debug)]
pub struct Trimmed(Arc<[u32]>);

impl Trimmed {
    /// A GGUF holds the tokens themselves, and safetensors hold each token less its row.
    pub fn read(checkpoint: &Checkpoint, vocabulary: usize) -> Result<Option<Self>> {
        if let Some(floats) = checkpoint.tensors().get(TABLE) {
            return Err(Error::tensor(TABLE, format!("is {}, but should be I32 or I64", floats.dtype())));
        }
        let Some(table) = checkpoint.integers().get(TABLE) else { return Ok(None) };
        if !matches!(table.shape(), &[rows] if (1..=vocabulary).contains(&rows)) {
            let problem = format!("has shape {:?}, but should list 1 to {vocabulary} tokens", table.shape());
            return Err(Error::tensor(TABLE, problem));
        }
        let has_offsets = matches!(checkpoint, Checkpoint::Folder(_));
        let mut is_taken = vec![false; vocabulary];
        let token = |(row, entry): (i64, i64)| {
            let token = entry.saturating_add(if has_offsets { row } else { 0 });
            let taken = usize::try_from(token).ok().and_then(|token| is_taken.get_mut(token));
            match taken.map(|taken| std::mem::replace(taken, true)) {
                Some(false) => Ok(token as u32),
                Some(true) => Err(Error::tensor(TABLE, format!("holds token {token} twice"))),
                None => Err(Error::tensor(
                    TABLE,
                    format!("holds {token}, which is not one of the model's {vocabulary} tokens"),
                )),
            }
        };
        (0..).zip(table.values()).map(token).collect::<Result<_>>().map(|tokens| Some(Self(tokens)))
    }

    pub fn rows(&self) -> usize {
        self.0.len()
    }

    /// From rows of the head to tokens.
    pub fn translate(&self, candidates: &mut [Candidate]) {
        candidates.iter_mut().for_each(|candidate| candidate.token = self.0[candidate.token as usize]);
    }
}
