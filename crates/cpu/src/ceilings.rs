//! Measures the CPU's peak memory bandwidth and arithmetic rate, with the threads and the instruction set
//! that the kernels use.

use std::hint::black_box;

use riffle_ops::{Ceilings, Result, peak_rate};

use crate::Cpu;
use crate::isa::vectorized;
use crate::memory::Arena;
use crate::simd::{LINE, Simd, prefetch, unroll};

/// More than any CPU's cache.
const READ_BYTES: usize = 2 << 30;
const TASK_BYTES: usize = 2 << 20;
/// The memory is timed this much at a time, in rotation, since in a virtual machine parts of it can be slower.
const WINDOW_TASKS: usize = 256;
/// How many streams a core reads at once; the faster count is reported. On Zen 5 one is a third faster than
/// four, but a core with less eager prefetchers needs several.
const STREAMS: [usize; 2] = [1, 4];
/// How far ahead of its use a line is prefetched, over all streams.
const AHEAD_LINES: usize = 64;
/// A task's inputs. They fit in the first-level cache.
const INPUT_LINES: usize = 256;

impl Cpu {
    /// Takes about two seconds, and up to `room` bytes of memory.
    pub fn ceilings(&mut self, room: usize) -> Result<Ceilings> {
        let bytes = (room.min(READ_BYTES) / TASK_BYTES).max(1) * TASK_BYTES;
        let (pool, instructions) = (&mut self.pool, self.instructions);
        let mut memory = Arena::default().allocate_apart::<u8>(bytes)?;
        let mut parts: Vec<_> = memory.chunks_mut(TASK_BYTES).collect();
        // Pages that were never written are all the same page.
        pool.each(&mut parts, |index, part| part.fill(index as u8 | 1));
        let all = parts.len();
        let mut windows =
            (0..all).step_by(WINDOW_TASKS).map(|first| first..all.min(first + WINDOW_TASKS)).cycle();
        let mut bytes_per_second = 0f64;
        for streams in STREAMS {
            bytes_per_second = bytes_per_second.max(peak_rate(|repeats| {
                let mut tasks = 0;
                for window in windows.by_ref().take(repeats) {
                    tasks += window.len();
                    pool.each(
                        &mut parts[window],
                        |_, part| vectorized!(instructions, s => read(s, part, streams)),
                    );
                }
                Ok(tasks * TASK_BYTES)
            })?);
        }

        let (inputs, mut macs) = ([[[1i8; 8]; 8]; INPUT_LINES], vec![0; 16 * pool.threads()]);
        let macs_per_second = peak_rate(|repeats| {
            pool.each(&mut macs, |_, macs| {
                *macs = vectorized!(instructions, s => multiply(s, &inputs, repeats))
            });
            Ok(macs.iter().sum())
        })?;
        Ok(Ceilings { bytes_per_second, macs_per_second, instructions: "int8" })
    }
}

#[inline(always)]
fn read<S: Simd>(s: S, bytes: &[u8], streams: usize) {
    let (lines, mut seen) = (bytes.as_chunks::<LINE>().0, s.splat_int(0));
    let (each, ahead) = (lines.len() / streams, AHEAD_LINES / streams);
    for first in 0..each {
        for stream in 0..streams {
            let line = &lines[stream * each + first];
            prefetch(std::ptr::from_ref(line).wrapping_add(ahead));
            seen = s.or(seen, s.load_bytes(line));
        }
    }
    black_box(seen);
}

/// The innermost loop of a product, with its weights in registers. Gives the number of multiply-adds.
#[inline(always)]
fn multiply<S: Simd>(s: S, inputs: &[[[i8; 8]; 8]; INPUT_LINES], repeats: usize) -> usize {
    let weights = black_box([s.splat_int(1), s.splat_int(2)]);
    for _ in 0..repeats {
        let mut sums = [[s.splat_int(0); 2]; 8];
        for x in black_box(inputs) {
            if const { S::DOT.is_paired() } {
                unroll!(pair < S::TILE_ROWS / 2, {
                    sums[pair] = s.dot_pairs(sums[pair], weights, x.as_chunks::<2>().0[pair].each_ref());
                });
            } else {
                unroll!(row < S::TILE_ROWS, {
                    let four = bytemuck::cast::<_, [i32; 2]>(x[row])[0];
                    unroll!(vector < S::TILE_VECTORS, at most 2, {
                        sums[row][vector] = s.dot(sums[row][vector], weights[vector], four);
                    });
                });
            }
        }
        black_box(sums);
    }
    let lines = if S::DOT.is_paired() { 2 } else { S::TILE_VECTORS };
    repeats * INPUT_LINES * S::TILE_ROWS * lines * LINE
}
