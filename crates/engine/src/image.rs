//! An image in a prompt.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use riffle_model::Grid;

/// Decodes an image on demand. An image that is in the encoder cache or the prefix cache is never decoded.
pub trait Pixels: Send + Sync {
    /// Rows of red, green and blue bytes, with the model's `token_edge` pixels for each cell of the grid.
    /// It runs on the engine's thread.
    fn rgb(&self) -> Result<Arc<Vec<u8>>, String>;
}

impl Pixels for Arc<Vec<u8>> {
    fn rgb(&self) -> Result<Arc<Vec<u8>>, String> {
        Ok(self.clone())
    }
}

#[derive(Clone)]
pub struct Image {
    /// The index of the image's first token in the prompt. It has a token for each cell of its grid.
    pub at: usize,
    pub grid: Grid,
    /// Images with equal digests and grids must have equal pixels.
    pub digest: [u8; 32],
    pub pixels: Arc<dyn Pixels>,
}

impl Image {
    pub fn tokens(&self) -> Range<usize> {
        self.at..self.at + self.grid.cells()
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        (self.at, self.grid, self.digest) == (other.at, other.grid, other.digest)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {}", self.grid, self.at)
    }
}
