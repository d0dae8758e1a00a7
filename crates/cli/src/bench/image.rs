//! The time of one image in the vision tower.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use riffle_model::{Encoding, Grid, Model, VisionShape};
use riffle_ops::conformance::Random;

const MOST_PIXELS: usize = *riffle::IMAGE_PIXELS.end();

#[derive(Clone, Copy)]
pub struct ImageSize {
    pub width: usize,
    pub height: usize,
}

impl ImageSize {
    pub fn parse(text: &str) -> Result<Self, String> {
        let side = |side: &str| side.parse().ok().filter(|side| (1..=MOST_PIXELS).contains(side));
        let size = text
            .split_once(['x', 'X'])
            .and_then(|(width, height)| Some(Self { width: side(width)?, height: side(height)? }));
        size.filter(|size| size.pixels() <= MOST_PIXELS)
            .ok_or(format!("expected WIDTHxHEIGHT, of up to {MOST_PIXELS} pixels"))
    }

    pub fn pixels(self) -> usize {
        self.width * self.height
    }

    pub fn grid(self, VisionShape { token_edge: edge, .. }: VisionShape) -> Result<Grid> {
        ensure!(
            self.width.is_multiple_of(edge) && self.height.is_multiple_of(edge),
            "--image must be whole tokens of {edge} pixels"
        );
        Ok(Grid { rows: self.height / edge, columns: self.width / edge })
    }
}

/// Gives the multiply-adds too.
pub fn time(model: &mut dyn Model, grid: Grid) -> Result<(Duration, usize)> {
    let (shape, mut random) = (model.vision().expect("a tower was loaded"), Random::new(0));
    let rgb = (0..3 * grid.cells() * shape.token_edge.pow(2)).map(|_| random.below(256) as u8).collect();
    let (mut image, began) = (Encoding::new(Arc::new(rgb), grid, shape), Instant::now());
    let macs = model.encode(&mut image, usize::MAX)?;
    Ok((began.elapsed(), macs))
}
