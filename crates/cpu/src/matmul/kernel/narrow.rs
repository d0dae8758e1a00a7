//! A block's products where dots add up in 16 bits: exact over the whole block.
//!
//! A *run* is as many lines as fit 16 bits. A run's sum starts from the negation of what the weights' offset
//! will add, so the sum may wrap on the way and still ends right. Widening the sum also applies the group's
//! scale. With clipped codes a run is one line, and the offset is taken out once for the block.

use super::{Block, Dots, Tile, VECTORS, Weights};
use crate::dense::Sums;
use crate::matmul::activations::{Remainder, Remainders};
use crate::matmul::layout::UNIT;
use crate::simd::{Simd, unroll};

impl<S: Simd, const ID: u32, const T: usize, const EXPANDED: bool> Block<'_, S, ID, T, EXPANDED> {
    const RUN: usize = Self::LAYOUT.narrow_run();
    const IS_CLIPPED: bool = Weights::<S, ID, EXPANDED>::IS_CLIPPED;
    /// Runs in a unit.
    const RUNS: usize = UNIT / 4 / Self::RUN;
    const MIN_PAIRS: usize = Weights::<S, ID, EXPANDED>::MIN_FIELDS;

    #[inline(always)]
    pub(super) unsafe fn add_narrow(&self, tile: &mut Tile, totals: &mut Sums<S, T>) {
        // SAFETY: the units and vectors are this block's.
        unsafe {
            let remainders = if const { Self::IS_CLIPPED } { Some(&self.remainders()) } else { None };
            // Held in registers, they would be spilled inside the loops.
            let remainders = remainders.map(std::hint::black_box);
            unroll!(turn < VECTORS / S::TILE_VECTORS, at most 2, {
                let first = turn * S::TILE_VECTORS;
                let mut dots = remainders.map_or([[self.s.splat_int(0); T]; VECTORS], |sums| *sums);
                for unit in 0..Self::LAYOUT.block / UNIT {
                    let mut factors = [self.s.splat_int(0); VECTORS];
                    self.look_ahead(tile, unit, turn);
                    unroll!(run < Self::RUNS, {
                        self.add_run(unit, run * Self::RUN, first, &mut factors, &mut dots);
                    });
                }
                for vector in first..first + S::TILE_VECTORS {
                    self.scale_block(vector, &mut dots[vector], &mut totals[vector]);
                }
            });
        }
    }

    #[inline(always)]
    unsafe fn remainders(&self) -> Dots<S, T> {
        let (s, mut dots) = (self.s, [[self.s.splat_int(0); T]; VECTORS]);
        unroll!(row < T, {
            let remainders: &Remainders = bytemuck::cast_ref(&self.x[row * Self::RECORDS + 1]);
            let mut sums = [s.splat_int(0); VECTORS];
            for &Remainder { word, line, unit } in remainders.list() {
                for vector in 0..VECTORS {
                    // SAFETY: the line is one of the span's. A clipped type's block is a span, and its group a unit.
                    let (levels, factor) = unsafe {
                        (
                            self.weights.operand_at(line.into(), vector),
                            self.weights.factor(unit.into(), vector),
                        )
                    };
                    sums[vector] = s.dot_halves(sums[vector], s.dot(s.splat_int(0), levels, word), factor);
                }
            }
            for vector in 0..VECTORS {
                dots[vector][row] = sums[vector];
            }
        });
        dots
    }

    /// Adds the run from line `start` on for `S::TILE_VECTORS` vectors of rows, starting at vector `first`.
    #[inline(always)]
    unsafe fn add_run(
        &self,
        unit: usize,
        start: usize,
        first: usize,
        factors: &mut [S::Ints; VECTORS],
        dots: &mut Dots<S, T>,
    ) {
        let (s, vectors) = (self.s, first..first + S::TILE_VECTORS);
        let mut halves = [[s.splat_int(0); T]; VECTORS];
        if const { Self::LAYOUT.offset != 0 && !Self::IS_CLIPPED } {
            let in_span = (self.within * Self::LAYOUT.block / UNIT + unit) * Self::RUNS + start / Self::RUN;
            for vector in vectors.clone() {
                for row in 0..T {
                    halves[vector][row] = s.splat_int(self.correction(row, in_span));
                }
            }
        }
        // SAFETY: the run is one of this block's.
        unsafe {
            if const { Self::RUN == 1 } {
                // Widening each product at once keeps the registers free.
                let levels = self.levels(unit, start, 0, first);
                self.load_factors(unit, start, first, factors);
                for row in 0..T {
                    let x = *self.codes(row, 0, unit, start).cast();
                    for vector in vectors.clone() {
                        let products = s.dot(halves[vector][row], levels[vector], x);
                        dots[vector][row] = s.dot_halves(dots[vector][row], products, factors[vector]);
                    }
                }
                return;
            }
            unroll!(line < Self::RUN, {
                let levels = self.levels(unit, start + line, 0, first);
                self.add_line(&levels, unit, start + line, 0, first, &mut halves);
            });
            self.load_factors(unit, start, first, factors);
            for vector in vectors {
                for row in 0..T {
                    dots[vector][row] = s.dot_halves(dots[vector][row], halves[vector][row], factors[vector]);
                }
            }
        }
    }

    /// Loads the group's factors if it starts at this line. They are kept for its other runs.
    #[inline(always)]
    unsafe fn load_factors(&self, unit: usize, line: usize, first: usize, factors: &mut [S::Ints; VECTORS]) {
        if line.is_multiple_of(Self::LINES) {
            for vector in first..first + S::TILE_VECTORS {
                // SAFETY: the caller's line is one of this block's.
                factors[vector] =
                    unsafe { self.weights.factor((unit * UNIT / 4 + line) / Self::LINES, vector) };
            }
        }
    }

    #[inline(always)]
    unsafe fn scale_block(&self, vector: usize, dots: &mut [S::Ints; T], totals: &mut [S::Floats; T]) {
        let (s, mut mins) = (self.s, [self.s.splat_int(0); T]);
        // SAFETY: mins are asked for only where the type has them.
        unsafe {
            unroll!(pair < Self::MIN_PAIRS, {
                let pair_mins = self.weights.min_pair(pair, vector);
                let sums = if Self::IS_CLIPPED { &mut *dots } else { &mut mins };
                for row in 0..T {
                    sums[row] = s.dot_halves(sums[row], pair_mins, s.splat_int(self.correction(row, pair)));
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
