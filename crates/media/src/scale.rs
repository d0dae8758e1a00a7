//! The size at which a model sees an image.

use crate::error::{Result, refuse};
use crate::limits::{IMAGE_PIXELS, RATIO};

/// Smaller images are enlarged, as Qwen's processor is configured to do.
const MIN_PIXELS: usize = 1 << 16;

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub fn pixels(self) -> usize {
        self.width.saturating_mul(self.height)
    }

    pub(crate) fn allowed(width: u32, height: u32) -> Result<Self> {
        let size = Self { width: width as usize, height: height as usize };
        let problem = match size.pixels() {
            0 => "is empty".into(),
            pixels if pixels > IMAGE_PIXELS => format!("has more than the {IMAGE_PIXELS} that are allowed"),
            _ if size.width.max(size.height) > RATIO * size.width.min(size.height) => {
                format!("is more than {RATIO} times as long as it is wide")
            }
            _ => return Ok(size),
        };
        refuse(format!("an image of {width}x{height} pixels {problem}"))
    }
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub token_edge: usize,
    pub max_pixels: usize,
}

impl Scale {
    /// Whole tokens on each side, by transformers' rule.
    pub fn fit(self, size: Size) -> Size {
        let (edge, pixels) = (self.token_edge as f64, size.pixels() as f64);
        let (least, most) = (MIN_PIXELS.min(self.max_pixels) as f64, self.max_pixels as f64);
        let sides = [size.width as f64, size.height as f64];
        let nearest = sides.map(|side| (side / edge).round_ties_even());
        let tokens = match nearest[0] * nearest[1] * edge * edge {
            area if area > most => sides.map(|side| (side / (pixels / most).sqrt() / edge).floor().max(1.0)),
            area if area < least => sides.map(|side| (side * (least / pixels).sqrt() / edge).ceil()),
            _ => nearest,
        };
        let [mut width, mut height] = tokens.map(|count| count as usize * self.token_edge);
        // That rule can overshoot a small budget, and memory is planned for the budget.
        while width * height > self.max_pixels && width.max(height) > self.token_edge {
            *(if width > height { &mut width } else { &mut height }) -= self.token_edge;
        }
        Size { width, height }
    }
}

#[test]
fn no_shape_goes_over_the_budget() {
    for max_pixels in [1024, 5000, 65536, 70000, 1 << 20] {
        for (width, height) in [(1, 1), (1, 200), (200, 1), (33, 6600), (255, 257), (5000, 4000)] {
            let size = Scale { token_edge: 32, max_pixels }.fit(Size { width, height });
            assert!((1024..=max_pixels).contains(&size.pixels()), "{width}x{height}: {size:?}");
            assert_eq!((size.width % 32, size.height % 32), (0, 0));
        }
    }
}
