//! From a file's rows to a panel, and back for one row. Both ways are exact.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use riffle_formats::blocks::{self, Block};
use riffle_formats::{DType, Tensor};

use super::layout::{Layout, PANEL, SPAN, UNIT, panel_bytes, with_dtype};
use crate::dense::Element;
use crate::isa::{Instructions, vectorized};
use crate::simd::{LANES, LINE, Math, Simd, prefetch, unroll};

/// A 1 in each byte of a word.
pub const EACH_BYTE: u32 = 0x0101_0101;

/// The codes of one span of a vector of rows.
type Codes = [[u8; SPAN]; LANES];

/// Packs some columns of a panel. Lanes past the tensor's last row mean nothing.
pub fn pack(
    instructions: Instructions,
    tensor: &Tensor,
    panel: usize,
    columns: Range<usize>,
    out: &mut [u8],
) {
    let dtype = tensor.dtype();
    let within_row = dtype.bytes_for(columns.start)..dtype.bytes_for(columns.end);
    let mut rows = [&[][..]; PANEL];
    let count = PANEL.min(tensor.rows() - panel * PANEL);
    for (lane, row) in rows[..count].iter_mut().enumerate() {
        *row = &tensor.row(panel * PANEL + lane)[within_row.clone()];
    }
    with_dtype!(dtype, ID => pack_blocks::<ID>(instructions, &rows[..count], out), E => {
        for (lane, row) in rows[..count].iter().enumerate() {
            pack_floats::<E>(row, lane, cast_slice_mut(out));
        }
    });
}

fn pack_floats<E: Element>(row: &[u8], lane: usize, out: &mut [[E; PANEL]]) {
    for (bytes, column) in row.chunks_exact(size_of::<E>()).zip(out) {
        column[lane] = pod_read_unaligned(bytes);
    }
}

fn pack_blocks<const ID: u32>(instructions: Instructions, rows: &[&[u8]], out: &mut [u8]) {
    let layout = const { &Layout::of_id(ID) };
    let (span_bytes, mut codes) = (layout.dtype.bytes_for(SPAN), [[0; SPAN]; LANES]);
    for (vector, rows) in rows.chunks(LANES).enumerate() {
        for (span, out) in out.chunks_mut(panel_bytes(layout.dtype, SPAN)).enumerate() {
            vectorized!(instructions, _s => for (lane, row) in rows.iter().enumerate() {
                let bytes = &row[span * span_bytes..];
                for line in 0..span_bytes.div_ceil(LINE) {
                    prefetch(bytes.as_ptr().wrapping_add(2 * span_bytes + line * LINE));
                }
                take_span::<ID>(bytes, vector * LANES + lane, &mut codes[lane], out);
            });
            write_planes(instructions, layout, &codes, vector, out);
        }
    }
}

/// Writes one row's scales and mins for the blocks of `out`, and gives their codes.
#[inline(always)]
fn take_span<const ID: u32>(row: &[u8], lane: usize, codes: &mut [u8; SPAN], out: &mut [u8]) {
    let layout = const { Layout::of_id(ID) };
    assert!(lane < PANEL);
    let mut block = Block::NEUTRAL;
    for (index, out) in out.chunks_exact_mut(layout.block_bytes()).enumerate() {
        blocks::unpack(layout.dtype, &row[index * layout.dtype.block_bytes()..], &mut block);
        codes[index * layout.block..][..layout.block].copy_from_slice(&block.codes[..layout.block]);
        out[2 * lane..][..2].copy_from_slice(&block.scale.to_ne_bytes());
        if layout.has_mins {
            out[layout.min_scale_at() + 2 * lane..][..2].copy_from_slice(&block.min_scale.to_ne_bytes());
        }
        for group in 0..layout.groups() * usize::from(layout.has_scales) {
            out[layout.scales_at(group) + lane] = block.scales[group] as u8;
            if layout.has_mins {
                out[layout.mins_at(group) + lane] = block.mins[group] as u8;
            }
        }
    }
}

/// Writes one vector's planes for the blocks of `out`.
fn write_planes(instructions: Instructions, layout: &Layout, codes: &Codes, vector: usize, out: &mut [u8]) {
    let (block_bytes, block_shift) = (layout.block_bytes(), (layout.block / UNIT).ilog2());
    vectorized!(instructions, s => for first in (0..SPAN).step_by(LINE) {
        for (index, lines) in lines_of(s, codes, first).as_chunks().0.iter().enumerate() {
            let unit = first / UNIT + index;
            let block = unit >> block_shift;
            let at = block * block_bytes + layout.planes_at(unit - (block << block_shift), vector);
            let Some(out) = out.get_mut(at..) else { return };
            match layout.planes {
                [2, 0] => write_unit::<_, 2, 0>(s, lines, out),
                [2, 1] => write_unit::<_, 2, 1>(s, lines, out),
                [4, 0] => write_unit::<_, 4, 0>(s, lines, out),
                [4, 1] => write_unit::<_, 4, 1>(s, lines, out),
                [4, 2] => write_unit::<_, 4, 2>(s, lines, out),
                _ => write_unit::<_, 8, 0>(s, lines, out),
            }
        }
    });
}

/// The lines of codes from column `first` on: a transposition, by four perfect shuffles.
#[inline(always)]
fn lines_of<S: Simd>(s: S, codes: &Codes, first: usize) -> [S::Ints; LANES] {
    let mut lines = [s.splat_int(0); LANES];
    for lane in 0..LANES {
        lines[lane] = s.load_bytes(&codes[lane].as_chunks().0[first / LINE]);
    }
    unroll!(_stage < LANES.ilog2(), {
        let before = lines;
        unroll!(index < LANES / 2, {
            [lines[2 * index], lines[2 * index + 1]] = s.interleave(before[index], before[index + LANES / 2]);
        });
    });
    lines
}

#[inline(always)]
fn write_unit<S: Simd, const LOW: usize, const HIGH: usize>(
    s: S,
    lines: &[S::Ints; UNIT / 4],
    out: &mut [u8],
) {
    let (low, high) = out.as_chunks_mut().0[..LOW + HIGH].split_at_mut(LOW);
    for (plane, from, width) in [(low, 0, LOW), (high, LOW, HIGH)] {
        let mask = s.splat_int((EACH_BYTE * ((1 << width) - 1)) as i32);
        for index in 0..width {
            let mut merged = s.splat_int(0);
            for layer in 0..8 / width {
                let bits = s.and(s.shift_right(lines[index * 8 / width + layer], from), mask);
                merged = s.or(merged, s.shift_left(bits, layer * width));
            }
            plane[index] = s.to_bytes(merged);
        }
    }
}

/// The weights of one row of a packed panel.
pub fn unpack_row(dtype: DType, panel: &[u8], lane: usize, out: &mut [f32]) {
    with_dtype!(dtype, ID => unpack_blocks::<ID>(panel, lane, out), E => {
        let columns: &[[E; PANEL]] = cast_slice(panel);
        out.iter_mut().zip(columns).for_each(|(out, column)| *out = to_f32(column[lane]));
    });
}

fn to_f32(value: impl Into<f32>) -> f32 {
    value.into()
}

fn unpack_blocks<const ID: u32>(panel: &[u8], lane: usize, out: &mut [f32]) {
    let (layout, coding) = const { (Layout::of_id(ID), Layout::of_id(ID).dtype.coding().unwrap()) };
    let mut block = Block::NEUTRAL;
    for (bytes, out) in panel.chunks_exact(layout.block_bytes()).zip(out.chunks_exact_mut(layout.block)) {
        block.scale = pod_read_unaligned(&bytes[2 * lane..][..2]);
        if layout.has_mins {
            block.min_scale = pod_read_unaligned(&bytes[layout.min_scale_at() + 2 * lane..][..2]);
        }
        for group in 0..layout.groups() * usize::from(layout.has_scales) {
            block.scales[group] = bytes[layout.scales_at(group) + lane] as i8;
            if layout.has_mins {
                block.mins[group] = bytes[layout.mins_at(group) + lane] as i8;
            }
        }
        for (index, four) in block.codes[..layout.block].as_chunks_mut().0.iter_mut().enumerate() {
            let planes = &bytes[layout.planes_at(index / 8, lane / LANES) + 4 * (lane % LANES)..];
            let part = |plane: usize| {
                let (at, bit) = layout.locate(plane, index % 8);
                let word = u32::from_le_bytes(pod_read_unaligned(&planes[at..][..4]));
                word >> bit & (EACH_BYTE * ((1 << layout.planes[plane]) - 1))
            };
            let high = if layout.planes[1] > 0 { part(1) << layout.planes[0] } else { 0 };
            *four = (part(0) | high).to_le_bytes();
        }
        coding.decode(&block, out);
    }
}
