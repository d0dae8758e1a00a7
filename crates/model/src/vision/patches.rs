//! What enters the tower, made on the host: each patch's pixels, and its entry in the table of positions.

use std::ops::Range;

use riffle_formats::Tensor;

use super::config::{CHANNELS, MERGE, TowerConfig};
use crate::Grid;

pub struct Patches {
    config: TowerConfig,
    /// `[table_edge², width]`
    table: Tensor,
    entry: Vec<f32>,
    values: Vec<f32>,
    places: Vec<[u32; 3]>,
}

/// The row and column of a patch. They go token by token, and within one row by row.
fn place(grid: Grid, patch: usize) -> (usize, usize) {
    let (token, within) = (patch / MERGE.pow(2), patch % MERGE.pow(2));
    (token / grid.columns * MERGE + within / MERGE, token % grid.columns * MERGE + within % MERGE)
}

/// The two entries around a patch along one axis, with their weights. The corners are aligned.
fn neighbours(index: usize, patches: usize, entries: usize) -> [(usize, f32); 2] {
    let (scaled, gaps) = (index * (entries - 1), patches - 1);
    let (below, share) = (scaled / gaps, (scaled % gaps) as f32 / gaps as f32);
    [(below, 1.0 - share), ((below + 1).min(entries - 1), share)]
}

impl Patches {
    pub fn new(config: TowerConfig, table: Tensor, rows: usize) -> Self {
        let (entry, values) = (vec![0.0; config.width], Vec::with_capacity(Self::len(&config, rows)));
        Self { config, table, entry, values, places: Vec::with_capacity(rows) }
    }

    /// The values that it holds.
    pub fn len(config: &TowerConfig, rows: usize) -> usize {
        rows * config.width.max(config.patch_len())
    }

    /// As positions for the rotary embedding.
    pub fn places(&mut self, grid: Grid, patches: Range<usize>) -> &[[u32; 3]] {
        self.places.clear();
        self.places.extend(patches.map(|patch| place(grid, patch)).map(|(y, x)| [0, y as u32, x as u32]));
        &self.places
    }

    /// `[patches, channel, y, x]`, normalized.
    pub fn pixels(&mut self, rgb: &[u8], grid: Grid, patches: Range<usize>) -> &[f32] {
        let TowerConfig { patch_edge: edge, mean, deviation, .. } = self.config;
        let line = grid.columns * self.config.token_edge();
        self.values.clear();
        for (y, x) in patches.map(|patch| place(grid, patch)) {
            for (channel, row) in
                (0..CHANNELS).flat_map(|channel| (y * edge..(y + 1) * edge).map(move |row| (channel, row)))
            {
                let pixels = &rgb.as_chunks::<CHANNELS>().0[row * line + x * edge..][..edge];
                let normalized = |pixel: &[u8; CHANNELS]| {
                    (f32::from(pixel[channel]) / 255.0 - mean[channel]) / deviation[channel]
                };
                self.values.extend(pixels.iter().map(normalized));
            }
        }
        &self.values
    }

    /// `[patches, width]`, interpolated.
    pub fn positions(&mut self, grid: Grid, patches: Range<usize>) -> &[f32] {
        let TowerConfig { width, table_edge, .. } = self.config;
        self.values.clear();
        self.values.resize(patches.len() * width, 0.0);
        for ((y, x), out) in patches.map(|patch| place(grid, patch)).zip(self.values.chunks_mut(width)) {
            for (row, row_weight) in neighbours(y, MERGE * grid.rows, table_edge) {
                for (column, weight) in neighbours(x, MERGE * grid.columns, table_edge) {
                    self.table.read_row(row * table_edge + column, &mut self.entry);
                    out.iter_mut()
                        .zip(&self.entry)
                        .for_each(|(out, value)| *out += row_weight * weight * value);
                }
            }
        }
        &self.values
    }
}
