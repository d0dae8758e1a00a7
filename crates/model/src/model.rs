//! What the engine sees of a loaded model, whatever its architecture and device.

use riffle_ops::{Candidates, Query, Result, Step};

/// The room that a model is loaded with. Nothing grows afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Rows in a step.
    pub rows: usize,
    /// Rows of a step that may ask for logits.
    pub outputs: usize,
    /// Pages of keys and values, for all sequences together.
    pub pages: usize,
    /// Sequences that can hold recurrent state at once.
    pub slots: usize,
    /// Rows in a tentative span.
    pub tape_rows: usize,
}

pub trait Model: Send {
    fn vocabulary(&self) -> usize;
    fn capacity(&self) -> Capacity;

    /// Runs a step, and answers one query for each of its outputs. It allocates nothing.
    fn forward(&mut self, step: &Step, queries: &[Query], answers: &mut [Candidates]) -> Result<()>;

    /// Advances a slot by the first `rows` rows of its last tentative span.
    fn commit(&mut self, slot: usize, rows: usize);

    /// The size of one exported page, over all layers.
    fn page_bytes(&self) -> usize;
    fn export_page(&mut self, page: u32, out: &mut [u8]) -> Result<()>;
    fn import_page(&mut self, bytes: &[u8], page: u32);

    /// The values in one exported slot, over all layers. A model without recurrent layers has none.
    fn state_len(&self) -> usize;
    fn export_state(&mut self, slot: usize, out: &mut [f32]) -> Result<()>;
    fn import_state(&mut self, values: &[f32], slot: usize);
}
