//! A decoded image, read a row at a time as it is meant to be seen, so that it is never copied.

use image::metadata::Orientation;

use crate::Size;

#[derive(Clone, Copy)]
pub struct Header {
    /// As stored.
    pub size: Size,
    pub orientation: Orientation,
}

impl Header {
    /// Whether the rows that are seen are stored as columns, and whether they are then stored
    /// backwards and in reverse order.
    fn transform(self) -> [bool; 3] {
        match self.orientation {
            Orientation::NoTransforms => [false, false, false],
            Orientation::FlipHorizontal => [false, true, false],
            Orientation::FlipVertical => [false, false, true],
            Orientation::Rotate180 => [false, true, true],
            Orientation::Rotate90FlipH => [true, false, false],
            Orientation::Rotate90 => [true, true, false],
            Orientation::Rotate270 => [true, false, true],
            Orientation::Rotate270FlipH => [true, true, true],
        }
    }

    pub fn upright(self) -> Size {
        let Size { width, height } = self.size;
        if self.transform()[0] { Size { width: height, height: width } } else { self.size }
    }
}

pub struct Raster {
    pub header: Header,
    /// Grey, grey and alpha, RGB or RGBA, a byte each.
    pub samples: Vec<u8>,
}

impl Raster {
    pub fn read_row(&self, y: usize, row: &mut [[u8; 3]]) {
        let [is_transposed, is_backwards, is_reversed] = self.header.transform();
        let (stored, seen) = (self.header.size, self.header.upright());
        let channels = self.samples.len() / stored.pixels();
        let (x_step, y_step) = if is_transposed { (stored.width, 1) } else { (1, stored.width) };
        let start = y_step * if is_reversed { seen.height - 1 - y } else { y };
        for (x, pixel) in row.iter_mut().enumerate() {
            let sample = &self.samples[(start + x * x_step) * channels..][..channels];
            *pixel = match *sample {
                [red, green, blue] | [red, green, blue, 255] => [red, green, blue],
                [red, green, blue, alpha] => [red, green, blue].map(|value| on_white(value, alpha)),
                [grey, alpha] => [on_white(grey, alpha); 3],
                _ => [sample[0]; 3],
            };
        }
        if is_backwards {
            row.reverse();
        }
    }
}

fn on_white(value: u8, alpha: u8) -> u8 {
    255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8
}
