//! What the runner asks of an architecture: a forward pass through its layers.

use riffle_ops::{Backend, Place, Step};

use super::Pass;
use crate::Capacity;
use crate::loader::Loader;
use crate::scratch::Scratch;

/// Is shown the residual stream as it leaves each layer, with the layer's index.
pub type Tap<'a, B> = dyn FnMut(&mut B, usize, &<B as Backend>::Buffer) + 'a;

/// All the layers between the embedding and the final norm.
pub trait Layers<B: Backend>: Send {
    /// Replaces the embeddings in `x` with the hidden states that leave the last layer.
    fn forward(&mut self, pass: &mut Pass<B>, x: &mut B::Buffer, tap: &mut Tap<B>);

    /// Leaves the same state as `forward`, but only the tail's hidden states, in its buffer. An architecture
    /// can override this to skip the other rows once no more state depends on them.
    fn forward_tail(&mut self, pass: &mut Pass<B>, x: &mut B::Buffer, tail: &Tail) {
        self.forward(pass, x, &mut |_, _, _| ());
        if !tail.rows.is_empty() {
            pass.backend.gather(x, &tail.rows, &mut pass.buffer(tail.hidden));
        }
    }
}

/// The rows whose last hidden states are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowsRead {
    /// Those that ask for logits.
    Outputs,
    /// Also any row that a proposal may start from: a span's last, and every speculative one.
    Latest,
    All,
}

/// The last rows of each span, which are all that anything reads of a step. Most steps of a prompt have none,
/// and a decode step has no other rows.
pub struct Tail {
    /// Those rows as a step of their own, unless they are the whole step.
    step: Step,
    /// Their indices in the whole step.
    pub rows: Vec<usize>,
    pub hidden: Scratch,
}

impl Tail {
    /// It has no rows until it is [found](Self::find).
    pub fn new<B: Backend>(loader: &mut Loader<B>, read: RowsRead) -> Self {
        let Capacity { rows, outputs, pages, slots, speculative_rows } = loader.capacity;
        let (rows, spans) = match read {
            RowsRead::Outputs => (outputs, slots),
            RowsRead::Latest => (rows.min(outputs + slots * speculative_rows.max(1)), slots),
            RowsRead::All => (1, 0),
        };
        Self {
            step: Step::with_room(rows, spans, pages),
            rows: Vec::with_capacity(rows),
            hidden: loader.scratch.buffer("tail", rows, loader.config.hidden),
        }
    }

    /// Returns the tail of a step, unless all rows are read.
    pub fn find(&mut self, step: &Step, read: RowsRead) -> Option<&Self> {
        if read == RowsRead::All {
            return None;
        }
        self.step.clear();
        self.rows.clear();
        let kept = step.spans().iter().map(|span| {
            let outputs = step.outputs().iter().filter(|row| span.rows.contains(row)).count();
            let kept = match read {
                RowsRead::Latest if span.speculative => span.rows.len(),
                RowsRead::Latest => outputs.max(1),
                _ => outputs,
            };
            (span, span.rows.end - kept..span.rows.end, outputs)
        });
        self.rows.extend(kept.clone().flat_map(|(_, rows, _)| rows));
        // A decode step is its own tail, which saves a copy of page tables that grow with the context.
        if self.rows.len() == step.tokens().len() {
            return Some(self);
        }
        for (span, rows, outputs) in kept.filter(|(_, rows, _)| !rows.is_empty()) {
            let (past, pages) = (span.index_of(rows.start), step.pages(span));
            let place = Place { past, pages, slot: span.slot, speculative: span.speculative };
            self.step.push(&step.tokens()[rows], place, outputs);
        }
        for (position, &row) in self.step.positions_mut().iter_mut().zip(&self.rows) {
            *position = step.positions()[row];
        }
        Some(self)
    }

    /// Its rows of the `whole` step, as a step.
    pub fn step<'a>(&'a self, whole: &'a Step) -> &'a Step {
        if self.rows.len() == whole.tokens().len() { whole } else { &self.step }
    }
}
