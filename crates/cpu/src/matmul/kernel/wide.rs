//! A block's products where dots fill whole lanes: exact within a group, then added up as floats.
//! Narrow dots come this way too if the groups' scales are floats, or the codes are widened to 16 bits.

use super::{Block, Tile, VECTORS, Weights};
use crate::dense::Sums;
use crate::matmul::layout::UNIT;
use crate::simd::{Math, Simd, unroll};

impl<S: Simd, const ID: u32, const T: usize, const EXPANDED: bool> Block<'_, S, ID, T, EXPANDED> {
    #[inline(always)]
    pub(super) unsafe fn add_wide(&self, tile: &mut Tile, totals: &mut Sums<S, T>) {
        unroll!(turn < VECTORS / S::TILE_VECTORS, at most 2, {
            let (first, mut sums) = (turn * S::TILE_VECTORS, [[self.s.zero(); T]; VECTORS]);
            for unit in 0..Self::LAYOUT.block / UNIT {
                self.look_ahead(tile, unit, turn);
                unroll!(part < UNIT / Self::LAYOUT.group, {
                    // SAFETY: the group is one of this block's.
                    unsafe { self.add_wide_group(unit, part, first, &mut sums) };
                });
            }
            for vector in first..first + S::TILE_VECTORS {
                for row in 0..T {
                    self.add_to_total(row, sums[vector][row], &mut totals[vector][row]);
                }
            }
        });
    }

    /// Adds one group's products for `S::TILE_VECTORS` vectors of rows, starting at vector `first`.
    #[inline(always)]
    unsafe fn add_wide_group(&self, unit: usize, part: usize, first: usize, sums: &mut Sums<S, T>) {
        let (s, group) = (self.s, unit * (UNIT / Self::LAYOUT.group) + part);
        let in_span = self.within * Self::LAYOUT.groups() + group;
        let mut dots = [[s.splat_int(0); T]; VECTORS];
        if const { Self::LAYOUT.offset != 0 && !Weights::<S, ID, EXPANDED>::SIGNED } {
            for vector in first..first + S::TILE_VECTORS {
                for row in 0..T {
                    dots[vector][row] = s.splat_int(self.correction(row, in_span));
                }
            }
        }
        // SAFETY: the group is one of this block's.
        unsafe {
            if const { EXPANDED && S::DOT.is_paired() } {
                self.add_paired_lines(unit, part * Self::LINES, first, &mut dots[first]);
            } else {
                unroll!(line < Self::LINES, {
                    unroll!(pass < Self::PASSES, at most 2, {
                        let levels = self.levels(unit, part * Self::LINES + line, pass, first);
                        self.add_line(&levels, unit, part * Self::LINES + line, pass, first, &mut dots);
                    });
                });
            }
            for vector in first..first + S::TILE_VECTORS {
                let step = self.weights.step(group, vector);
                for row in 0..T {
                    if const { S::DOT.is_narrow() && Self::PASSES == 1 } {
                        dots[vector][row] =
                            s.dot_halves(s.splat_int(0), dots[vector][row], s.splat_int(0x0001_0001));
                    }
                    sums[vector][row] = s.mul_add(s.to_floats(dots[vector][row]), step, sums[vector][row]);
                }
                if const { Self::LAYOUT.has_mins } {
                    let min = self.weights.min(group, vector);
                    for row in 0..T {
                        sums[vector][row] = s.mul_add(min, self.negated_sum(row, in_span), sums[vector][row]);
                    }
                }
            }
        }
    }

    /// A group's lines from `start` on, two at a time, for an even number of rows.
    #[inline(always)]
    unsafe fn add_paired_lines(&self, unit: usize, start: usize, vector: usize, dots: &mut [S::Ints; T]) {
        let (s, pairs) = (self.s, dots.as_chunks_mut::<2>().0);
        for pair in &mut *pairs {
            *pair = s.swap_pairs(*pair);
        }
        unroll!(index < Self::LINES / 2, {
            let line = start + 2 * index;
            // SAFETY: the lines are this block's, and so are their eight columns of each row.
            unsafe {
                let lines = [
                    self.weights.operand(unit, vector, line, 0),
                    self.weights.operand(unit, vector, line + 1, 0),
                ];
                for pair in 0..T / 2 {
                    let x = [
                        &*self.codes(2 * pair, 0, unit, line).cast(),
                        &*self.codes(2 * pair + 1, 0, unit, line).cast(),
                    ];
                    pairs[pair] = s.dot_pairs(pairs[pair], lines, x);
                }
            }
        });
        for pair in pairs {
            *pair = s.swap_pairs(*pair);
        }
    }
}
