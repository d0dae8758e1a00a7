//! A block's products where dots add up in 16 bits: exact over the whole block.
//!
//! A *run* is as many lines as fit 16 bits. A run's sum starts from the negation of what the weights' offset
//! will add, so the sum may wrap on the way and still ends right. Widening the sum also applies the group's
//! scale.

use super::{Block, Dots, Tile, VECTORS};
use crate::dense::Sums;
use crate::matmul::layout::UNIT;
use crate::simd::{Simd, unroll};

impl<S: Simd, const ID: u32, const T: usize, const EXPANDED: bool> Block<'_, S, ID, T, EXPANDED> {
    const RUN: usize = Self::LAYOUT.narrow_run();
    /// The passes whose sums fit the registers at once, and so share their unpacking.
    const TOGETHER: usize = if Self::PASSES * T <= S::TILE_ROWS { Self::PASSES } else { 1 };
    /// Runs in a unit.
    const RUNS: usize = UNIT / 4 / Self::RUN;
    const MIN_PAIRS: usize = Self::LAYOUT.groups() / 2 * Self::LAYOUT.has_mins as usize;

    #[inline(always)]
    pub(super) unsafe fn add_narrow(&self, tile: &mut Tile, totals: &mut Sums<S, T>) {
        // SAFETY: the units and vectors are this block's.
        unsafe {
            unroll!(turn < VECTORS / S::TILE_VECTORS, at most 2, {
                let first = turn * S::TILE_VECTORS;
                let mut dots = [[self.s.splat_int(0); T]; VECTORS];
                for unit in 0..Self::LAYOUT.block / UNIT {
                    if turn == 0 {
                        self.look_ahead(tile);
                    }
                    unroll!(sweep < Self::PASSES / Self::TOGETHER, at most 2, {
                        unroll!(run < Self::RUNS, {
                            self.add_run(unit, run * Self::RUN, sweep, first, &mut dots);
                        });
                    });
                }
                for vector in first..first + S::TILE_VECTORS {
                    self.scale_block(vector, &dots[vector], &mut totals[vector]);
                }
            });
        }
    }

    /// Adds the run from line `start` on for `S::TILE_VECTORS` vectors of rows, starting at vector `first`.
    #[inline(always)]
    unsafe fn add_run(&self, unit: usize, start: usize, sweep: usize, first: usize, dots: &mut Dots<S, T>) {
        let (s, vectors) = (self.s, first..first + S::TILE_VECTORS);
        let passes = sweep * Self::TOGETHER..(sweep + 1) * Self::TOGETHER;
        let mut halves = [[[s.splat_int(0); T]; VECTORS]; 2];
        if const { Self::LAYOUT.offset != 0 } && passes.end == Self::PASSES {
            let in_span = (self.within * Self::LAYOUT.block / UNIT + unit) * Self::RUNS + start / Self::RUN;
            for vector in vectors.clone() {
                for row in 0..T {
                    halves[Self::PASSES - 1][vector][row] = s.splat_int(self.correction(row, in_span));
                }
            }
        }
        let group = unit * (UNIT / Self::LAYOUT.group) + start / Self::LINES;
        // SAFETY: the run is one of this block's.
        unsafe {
            unroll!(line < Self::RUN, {
                let levels = self.levels(unit, start + line, first);
                unroll!(index < Self::TOGETHER, at most 2, {
                    let pass = passes.start + index;
                    self.add_line(&levels, unit, start + line, pass, first, &mut halves[pass]);
                });
            });
            unroll!(index < Self::TOGETHER, at most 2, {
                let pass = passes.start + index;
                for vector in vectors.clone() {
                    let factor = self.weights.factor(group, vector, pass);
                    for row in 0..T {
                        dots[vector][row] =
                            s.dot_halves(dots[vector][row], halves[pass][vector][row], factor);
                    }
                }
            });
        }
    }

    #[inline(always)]
    unsafe fn scale_block(&self, vector: usize, dots: &[S::Ints; T], totals: &mut [S::Floats; T]) {
        let (s, mut mins) = (self.s, [self.s.splat_int(0); T]);
        // SAFETY: mins are asked for only where the type has them.
        unsafe {
            unroll!(pair < Self::MIN_PAIRS, {
                let pair_mins = self.weights.min_pair(pair, vector);
                for row in 0..T {
                    mins[row] = s.dot_halves(mins[row], pair_mins, s.splat_int(self.correction(row, pair)));
                }
            });
            let scale = self.weights.scale(vector);
            for row in 0..T {
                let mut sum = s.mul(s.to_floats(dots[row]), scale);
                if const { Self::LAYOUT.has_mins } {
                    let mins = match Self::LAYOUT.has_scales {
                        true => s.to_floats(mins[row]),
                        false => self.negated_sum(row, self.within),
                    };
                    sum = s.mul_add(mins, self.weights.min_scale(vector), sum);
                }
                self.add_to_total(row, sum, &mut totals[row]);
            }
        }
    }
}
