//! A tower without weights. A token's embedding is one pixel's red byte.

use riffle_model::{Encoding, VisionShape};
use riffle_ops::{Result, Step};

use super::{FakeModel, Work};

const PATCH_MACS: usize = 1000;

pub(super) struct FakeTower {
    token_edge: usize,
    max_tokens: usize,
    /// Of the image under way: a real tower holds its work, and a new one does not.
    progress: usize,
}

impl<F> FakeModel<F> {
    /// With tokens of one pixel, the sequences that the model reads show embeddings and positions. With
    /// larger ones they show only tokens.
    pub fn with_tower(self, token_edge: usize, max_tokens: usize) -> Self {
        Self { tower: Some(FakeTower { token_edge, max_tokens, progress: 0 }), ..self }
    }

    pub(super) fn vision_shape(&self) -> Option<VisionShape> {
        self.tower.as_ref().map(|tower| VisionShape {
            token_edge: tower.token_edge,
            max_tokens: tower.max_tokens,
            hidden: 1,
        })
    }

    pub(super) fn run_tower(&mut self, image: &mut Encoding, macs: usize) -> Result<usize> {
        let tower = self.tower.as_mut().expect("there is a tower");
        assert!([0, tower.progress].contains(&image.progress), "the tower has lost this image");
        let tokens = (macs / PATCH_MACS).clamp(1, image.grid.cells() - image.progress);
        let pixels = &image.rgb.as_chunks::<3>().0[image.progress..][..tokens];
        image.embeddings.extend(pixels.iter().map(|pixel| f32::from(pixel[0])));
        image.progress += tokens;
        tower.progress = image.progress;
        (self.meter)(Work::Encode { tokens });
        Ok(tokens * PATCH_MACS)
    }
}

/// A row's token, changed by its embedding if it brings one and by its position if that is not its `index`.
pub(super) fn perceived(shape: Option<VisionShape>, step: &Step, row: usize, index: usize) -> u32 {
    if shape.is_none_or(|shape| shape.token_edge > 1) {
        return step.tokens()[row];
    }
    let embedded = step.embedded().iter().find(|embedded| embedded.rows.contains(&row));
    let red = embedded.map(|embedded| embedded.embeddings[embedded.first + row - embedded.rows.start]);
    let lags = step.positions()[row].map(|position| index as u32 - position);
    step.tokens()[row]
        + red.map_or(0, |red| (1 + red as u32) << 8)
        + ((lags[0] + 3 * lags[1] + 7 * lags[2]) << 17)
}
