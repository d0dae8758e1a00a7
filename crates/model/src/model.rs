//! What the engine sees of a loaded model, whatever its architecture and device.

use std::sync::Arc;

use riffle_ops::{Candidate, Candidates, LogitsRequest, Result, Step};

use crate::{StateFormat, StateSize};

/// The room that a model is loaded with. Nothing grows afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Rows in a step.
    pub rows: usize,
    /// Rows of a step that may ask for logits.
    pub outputs: usize,
    /// Pages of the KV cache, for all sequences together.
    pub pages: usize,
    /// Sequences that can hold recurrent state or sliding windows at once.
    pub slots: usize,
    /// Rows in a speculative span.
    pub speculative_rows: usize,
}

/// A draft that was loaded with the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DraftShape {
    /// Such as `dflash2` or `mtp`.
    pub kind: &'static str,
    /// The most tokens that it proposes in a round.
    pub depth: usize,
    /// The rows that each span of [`Model::propose`] needs for that many tokens.
    pub rows: usize,
    /// Whether each token costs a pass of its own. If not, they all come from one.
    pub is_sequential: bool,
}

/// The tokens that an image becomes, in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub rows: usize,
    pub columns: usize,
}

impl Grid {
    pub fn cells(self) -> usize {
        self.rows * self.columns
    }
}

/// A vision tower that was loaded with the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VisionShape {
    /// Pixels along each side of a token.
    pub token_edge: usize,
    /// In one image.
    pub max_tokens: usize,
    /// Values in a token's embedding.
    pub hidden: usize,
}

/// An image on its way through the tower.
pub struct Encoding {
    /// Rows of red, green and blue bytes.
    pub rgb: Arc<Vec<u8>>,
    pub grid: Grid,
    /// The tower's count of the chunks that it has done, over all its stages.
    pub progress: usize,
    /// `[tokens, hidden]`. The work is done when they are all there.
    pub embeddings: Vec<f32>,
}

impl Encoding {
    pub fn new(rgb: Arc<Vec<u8>>, grid: Grid, shape: VisionShape) -> Self {
        Self { rgb, grid, progress: 0, embeddings: Vec::with_capacity(grid.cells() * shape.hidden) }
    }
}

/// Given a span's index and the draft's best candidates for its next token, in no particular order,
/// picks one of them, or ends that span's proposal.
pub type Choose<'a> = dyn FnMut(usize, &mut [Candidate]) -> Option<u32> + 'a;

pub trait Model: Send {
    fn vocabulary(&self) -> usize;
    fn capacity(&self) -> Capacity;

    /// Whether its device has gone, with all that was on it. Loading it again may work.
    fn is_lost(&self) -> bool {
        false
    }

    /// Runs a step, and answers one request for each of its outputs. It allocates nothing.
    fn forward(&mut self, step: &Step, requests: &[LogitsRequest], answers: &mut [Candidates]) -> Result<()>;

    /// Runs a step as `forward` does, but replaces `out` with the `[outputs, hidden]` states that leave the final norm.
    fn hidden_states(&mut self, _step: &Step, _out: &mut Vec<f32>) -> Result<()> {
        panic!("this model has no hidden states")
    }

    /// Runs a step as `forward` does, but replaces `out` with all of its `[outputs, vocabulary]` logits.
    fn logits(&mut self, _step: &Step, _out: &mut Vec<f32>) -> Result<()> {
        panic!("this model gives only candidates")
    }

    /// Advances a slot by the first `rows` rows of its last speculative span.
    fn commit(&mut self, slot: usize, rows: usize);

    /// A draft's context is part of the pages and slots: `forward` and `commit` keep it up to date.
    fn draft(&self) -> Option<DraftShape> {
        None
    }

    /// Shows the draft all of a slot's tokens, before a proposal. Of a large vocabulary it scores only the frequent
    /// tokens and the latest of these. It allocates nothing.
    fn note_context(&mut self, _slot: usize, _tokens: &[u32]) {}

    /// Proposes up to `depth` tokens to follow each span's first token, which the model has yet to see.
    ///
    /// The span's other tokens are ignored. They only show how many positions in its pages the draft may
    /// use as scratch: with fewer than [`DraftShape::rows`], it proposes fewer tokens. Nothing
    /// that a later step reads is changed. It allocates nothing.
    fn propose(&mut self, _step: &Step, _depth: usize, _choose: &mut Choose) -> Result<()> {
        Ok(())
    }

    fn vision(&self) -> Option<VisionShape> {
        None
    }

    /// Encodes more of an image, at least one chunk and otherwise up to `macs` multiply-adds. Returns how many it took.
    /// Steps may come between two calls, but not the start of another image.
    fn encode(&mut self, _image: &mut Encoding, _macs: usize) -> Result<usize> {
        panic!("this model has no vision tower")
    }

    /// The size of one exported page, over all layers.
    fn page_bytes(&self) -> usize;
    fn export_page(&mut self, page: u32, out: &mut [u8]) -> Result<()>;
    fn import_page(&mut self, bytes: &[u8], page: u32);

    /// The size of one exported slot, over all layers. It is empty if the pages hold all of a sequence.
    fn state_size(&self) -> StateSize;
    fn export_state(&mut self, slot: usize, format: StateFormat, out: &mut [u8]) -> Result<()>;
    fn import_state(&mut self, bytes: &[u8], format: StateFormat, slot: usize);
}
