//! All of a DeltaNet layer for some value heads of one key head of one sequence: convolution, recurrence and gated norm.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use riffle_ops::{DeltaShape, DeltaWeights};

use super::recurrence::Run;
use crate::buffer::{Buffer, SharedRows};
use crate::panel::PANEL;
use crate::simd::{LANES, Math, Simd, prefetch};
use crate::{Cpu, rows};

/// Rows that go through the recurrence together. Their inputs stay in L2.
const RUN_ROWS: usize = 64;
/// How many rows ahead the inputs are prefetched: rows are too far apart for the hardware prefetcher.
const PREFETCH_ROWS: usize = 8;

/// A key head's share of a state: the convolution's last inputs for its query and for its key, and then for each of its
/// value heads the recurrent state matrix and the last inputs for its value. Inputs are `[conv_taps - 1, dim]`.
#[derive(Clone, Copy)]
pub struct HeadLayout {
    pub shape: DeltaShape,
    key_dim: usize,
    value_dim: usize,
}

impl HeadLayout {
    pub fn new(shape: DeltaShape) -> Self {
        let [key_dim, value_dim] = [shape.key_dim, shape.value_dim].map(|dim| dim.next_multiple_of(PANEL));
        Self { shape, key_dim, value_dim }
    }

    pub fn value_heads(&self) -> usize {
        self.shape.value_heads / self.shape.key_heads
    }

    /// The part of the state that a key head's value heads share.
    pub fn shared_len(&self) -> usize {
        2 * (self.shape.conv_taps - 1) * self.key_dim
    }

    pub fn value_head_len(&self) -> usize {
        (self.key_dim + self.shape.conv_taps - 1) * self.value_dim
    }

    pub fn state_len(&self) -> usize {
        self.shared_len() + self.value_heads() * self.value_head_len()
    }

    fn window_rows(&self) -> usize {
        RUN_ROWS + self.shape.conv_taps - 1
    }

    pub fn scratch_len(&self) -> usize {
        self.window_rows() * (2 * self.key_dim + self.value_dim)
    }
}

/// One layer's weights and buffers.
pub struct Layer<'a> {
    pub layout: HeadLayout,
    pub weights: &'a DeltaWeights<Cpu>,
    /// The mixed inputs, alpha and beta.
    pub inputs: [&'a Buffer; 3],
    /// The gate and the outputs, unless only the state is wanted.
    pub output: Option<(&'a Buffer, SharedRows<'a>)>,
}

pub struct Head<'a> {
    pub key_head: usize,
    /// The first of the key head's value heads to run.
    pub first: usize,
    pub layer: &'a Layer<'a>,
}

impl Head<'_> {
    /// `states` is the part of the state that the value heads share, and the states of those to run.
    ///
    /// # Safety
    /// Nothing else may use the outputs of those value heads in these rows.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(
        &self,
        s: S,
        rows: Range<usize>,
        [shared, states]: [&mut [f32]; 2],
        scratch: &mut [f32],
    ) {
        let HeadLayout { shape, key_dim, value_dim } = self.layer.layout;
        let (query_history, key_history) = shared.split_at_mut(shared.len() / 2);

        for first in rows.clone().step_by(RUN_ROWS) {
            let rows = first..rows.end.min(first + RUN_ROWS);
            let (queries, scratch) = scratch.split_at_mut(self.layer.layout.window_rows() * key_dim);
            let (keys, values) = scratch.split_at_mut(queries.len());
            let channels =
                |start: usize, head: usize, dim: usize| start + head * dim..start + (head + 1) * dim;

            let queries =
                self.convolve(s, &rows, channels(0, self.key_head, shape.key_dim), query_history, queries);
            let keys = self.convolve(
                s,
                &rows,
                channels(shape.key_width(), self.key_head, shape.key_dim),
                key_history,
                keys,
            );
            set_lengths(s, queries, key_dim, (shape.key_dim as f32).sqrt().recip());
            set_lengths(s, keys, key_dim, 1.0);

            let heads = (0..shape.value_heads).filter(|&head| shape.key_head(head) == self.key_head);
            for (head, state) in
                heads.skip(self.first).zip(states.chunks_exact_mut(self.layer.layout.value_head_len()))
            {
                let (memory, history) = state.split_at_mut(key_dim * value_dim);
                let values = self.convolve(
                    s,
                    &rows,
                    channels(2 * shape.key_width(), head, shape.value_dim),
                    history,
                    values,
                );
                let mut gates = [[0.0; 2]; RUN_ROWS];
                gates.iter_mut().zip(rows.clone()).for_each(|(gates, row)| *gates = self.gates(row, head));
                let run = Run { queries, keys, key_dim, gates: &gates[..rows.len()] };
                s.vectorize(
                    #[inline(always)]
                    || run.advance(s, cast_slice_mut(memory), values),
                );
                // SAFETY: the caller's promise.
                unsafe { self.write_outputs(s, &rows, head, values) };
            }
        }
    }

    fn gates(&self, row: usize, head: usize) -> [f32; 2] {
        let [_, alpha, beta] = self.layer.inputs;
        let alpha = alpha.row(row)[head] + self.layer.weights.alpha_bias[head];
        let softplus = alpha.max(0.0) + (-alpha.abs()).exp().ln_1p();
        [(self.layer.weights.decay_rate[head] * softplus).exp(), rows::logistic(beta.row(row)[head])]
    }

    /// The causal convolution. Returns a padded row for each of `rows`, and advances `history` past them.
    /// `window` has room for the history and the rows.
    #[inline(always)]
    fn convolve<'w, S: Simd>(
        &self,
        s: S,
        rows: &Range<usize>,
        channels: Range<usize>,
        history: &mut [f32],
        window: &'w mut [f32],
    ) -> &'w mut [f32] {
        let (mixed, shape) = (self.layer.inputs[0], self.layer.layout.shape);
        let dim = channels.len().next_multiple_of(PANEL);
        let (window, len) = (&mut window[..history.len() + rows.len() * dim], rows.len() * dim);
        window[..history.len()].copy_from_slice(history);
        for (out, row) in window[history.len()..].chunks_exact_mut(dim).zip(rows.clone()) {
            prefetch_row(mixed, row + PREFETCH_ROWS, &channels);
            out[..channels.len()].copy_from_slice(&mixed.row(row)[channels.clone()]);
            out[channels.len()..].fill(0.0);
        }
        history.copy_from_slice(&window[len..]);

        // In place: a row's oldest input is needed by no later row. The padding meets other channels'
        // weights, and stays 0.
        let (vectors, stride) = (window.as_chunks_mut().0, dim / LANES);
        let (weights, weights_stride) = (&self.layer.weights.conv[channels.start..], shape.channels());
        for first in (0..len / LANES).step_by(stride) {
            for vector in 0..channels.len().div_ceil(LANES) {
                let mut sum = s.zero();
                for tap in 0..shape.conv_taps {
                    let weights = s.read(weights, tap * weights_stride + vector * LANES);
                    sum = s.mul_add(weights, s.load(&vectors[first + tap * stride + vector]), sum);
                }
                vectors[first + vector] = s.to_array(sum);
            }
        }
        // In a loop of its own, short enough for the long chains of several vectors to overlap.
        for vector in &mut vectors[..len / LANES] {
            *vector = s.to_array(s.silu(s.load(vector)));
        }
        &mut window[..len]
    }

    #[inline(always)]
    unsafe fn write_outputs<S: Simd>(&self, s: S, rows: &Range<usize>, head: usize, readings: &[f32]) {
        let Some((gates, out)) = self.layer.output else { return };
        let dim = self.layer.layout.shape.value_dim;
        let columns = head * dim..(head + 1) * dim;
        for (row, reading) in rows.clone().zip(readings.chunks_exact(self.layer.layout.value_dim)) {
            prefetch_row(gates, row + PREFETCH_ROWS, &columns);
            // SAFETY: `run`'s caller keeps this head of this row exclusive.
            let (gates, out) =
                (&gates.row(row)[columns.clone()], unsafe { out.part(row, columns.start, dim) });
            let scale = s.splat(s.inverse_rms(&reading[..dim], self.layer.weights.epsilon));
            for at in (0..dim).step_by(LANES) {
                let normed = s.mul(s.mul(s.read(reading, at), scale), s.read(&self.layer.weights.norm, at));
                s.write(out, at, s.mul(normed, s.silu(s.read(gates, at))));
            }
        }
    }
}

#[inline(always)]
fn set_lengths<S: Simd>(s: S, vectors: &mut [f32], dim: usize, length: f32) {
    for vector in vectors.chunks_exact_mut(dim) {
        rows::scale(s, vector, length / (s.sum_squares(vector) + DeltaShape::UNIT_EPSILON).sqrt());
    }
}

#[inline(always)]
fn prefetch_row(buffer: &Buffer, row: usize, columns: &Range<usize>) {
    if row < buffer.rows() {
        buffer.row(row)[columns.clone()].iter().step_by(LANES).for_each(|value| prefetch(value));
    }
}
