//! From a file's rows to a panel, and back for one row. Both ways are exact.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use riffle_formats::blocks::{self, Block};
use riffle_formats::{DType, Tensor};

use super::layout::{Layout, PANEL, UNIT, with_dtype};
use crate::dense::Element;
use crate::isa::{Instructions, vectorized};
use crate::simd::LANES;

/// A 1 in each byte of a word.
pub const EACH_BYTE: u32 = 0x0101_0101;

/// Packs some columns of a panel. Lanes past the tensor's last row keep what they held.
pub fn pack(
    instructions: Instructions,
    tensor: &Tensor,
    panel: usize,
    columns: Range<usize>,
    out: &mut [u8],
) {
    let dtype = tensor.dtype();
    let within_row = dtype.bytes_for(columns.start)..dtype.bytes_for(columns.end);
    let rows = tensor.bytes().chunks_exact(tensor.row_bytes()).skip(panel * PANEL).take(PANEL);
    for (lane, row) in rows.enumerate() {
        let row = &row[within_row.clone()];
        with_dtype!(
            dtype,
            ID => vectorized!(instructions, _s => pack_blocks::<ID>(row, lane, out)),
            E => pack_floats::<E>(row, lane, cast_slice_mut(out))
        );
    }
}

fn pack_floats<E: Element>(row: &[u8], lane: usize, out: &mut [[E; PANEL]]) {
    for (bytes, column) in row.chunks_exact(size_of::<E>()).zip(out) {
        column[lane] = pod_read_unaligned(bytes);
    }
}

#[inline(always)]
fn pack_blocks<const ID: u32>(row: &[u8], lane: usize, out: &mut [u8]) {
    let layout = const { Layout::of_id(ID) };
    assert!(lane < PANEL);
    let mut block = Block::NEUTRAL;
    for (bytes, out) in
        row.chunks_exact(layout.dtype.block_bytes()).zip(out.chunks_exact_mut(layout.block_bytes()))
    {
        blocks::unpack(layout.dtype, bytes, &mut block);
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
        for (unit, codes) in block.codes[..layout.block].as_chunks::<UNIT>().0.iter().enumerate() {
            let out = &mut out[layout.planes_at(unit, lane / LANES) + 4 * (lane % LANES)..];
            pack_plane(&layout, 0, codes, out);
            pack_plane(&layout, 1, codes, out);
        }
    }
}

#[inline(always)]
fn pack_plane(layout: &Layout, plane: usize, codes: &[u8; UNIT], out: &mut [u8]) {
    let width = layout.planes[plane];
    let mut word = 0;
    for (line, &four) in codes.as_chunks().0.iter().enumerate() {
        let (at, bit) = layout.locate(plane, line);
        word |= (u32::from_le_bytes(four) >> (plane * layout.planes[0]) & (EACH_BYTE * ((1 << width) - 1)))
            << bit;
        if bit + width == 8 {
            out[at..][..4].copy_from_slice(&std::mem::take(&mut word).to_le_bytes());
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
