//! Rows of activations, quantized as one type of weights needs them.
//!
//! They are stored as `[span][row]`, so a kernel finds a tile's rows at fixed offsets and the next tile's
//! right after them.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast, cast_mut, cast_slice_mut};
use riffle_formats::DType;

use super::layout::{Codes, Layout, SPAN, UNIT};
use super::matrix::Matrix;
use crate::Cpu;
use crate::buffer::{Buffer, for_rows};
use crate::isa::vectorized;
use crate::memory::SharedSlice;
use crate::simd::{Dot, LANES, Math, Simd};

/// One span of one row, in signed bytes. With [`Codes::Shorts`], the second pass has its codes in a second record.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct QuantizedSpan {
    pub codes: [[i8; LANES]; SPAN / LANES],
    /// The scale of each block.
    pub steps: [f32; SPAN / UNIT],
    /// Terms that cancel the weights' offsets or apply their mins, as the format's [`Correction`] describes.
    pub corrections: [i32; SPAN / 8],
}

/// The second record of [`Codes::Clipped`]: the words that complete some of the span's lines.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Remainders {
    count: u32,
    list: [Remainder; SPAN / 4],
    padding: [u8; size_of::<QuantizedSpan>() - size_of::<(u32, [Remainder; SPAN / 4])>()],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Remainder {
    pub word: i32,
    /// The line of the span, and the unit that it is in.
    pub line: u8,
    pub unit: u8,
}

impl Remainders {
    #[inline(always)]
    pub fn list(&self) -> &[Remainder] {
        &self.list[..self.count as usize]
    }
}

/// Weight types with the same activation format can share their quantized activations.
#[derive(Clone, Copy, PartialEq)]
pub enum ActivationFormat {
    Floats,
    Bytes { block: usize, factor: f32, codes: Codes, correction: Correction },
}

/// For every `columns` codes, their negated sum.
#[derive(Clone, Copy, PartialEq)]
pub struct Correction {
    columns: usize,
    word: Word,
}

#[derive(Clone, Copy, PartialEq)]
enum Word {
    /// As the bits of an `f32`, for weights with mins.
    Float,
    /// In 16 bits, two sums to a word, for a narrow dot and integer mins, or the offset of clipped codes.
    Shorts,
    /// Times the weights' offset.
    Offset(i32),
    /// The same for each half of a narrow dot's lane: the first two of every four columns, then the others.
    OffsetHalves(i32),
}

impl ActivationFormat {
    pub fn of(dtype: DType, dot: Dot) -> Self {
        let Some(layout) = Layout::of(dtype) else { return Self::Floats };
        let codes = layout.codes(dot);
        let (columns, word) = match (layout.has_mins, dot.is_narrow(), codes) {
            (true, true, _) if layout.has_scales => (layout.group, Word::Shorts),
            (true, ..) => (layout.group, Word::Float),
            (false, _, Codes::Clipped { .. }) => (layout.group, Word::Shorts),
            (false, true, Codes::Bytes) => (4 * layout.narrow_run(), Word::OffsetHalves(layout.offset)),
            (false, ..) => (layout.group, Word::Offset(layout.offset)),
        };
        Self::Bytes {
            block: layout.kernel_block(),
            factor: layout.factor,
            codes,
            correction: Correction { columns, word },
        }
    }

    /// The size of one span of one row, in floats.
    pub fn record_len(self) -> usize {
        match self {
            Self::Floats => SPAN,
            Self::Bytes { codes, .. } => codes.records() * size_of::<QuantizedSpan>() / size_of::<f32>(),
        }
    }

    pub fn len(self, rows: usize, columns: usize) -> usize {
        rows * columns.div_ceil(SPAN) * self.record_len()
    }
}

impl Matrix {
    /// Whether activations that were prepared for one matrix serve the other.
    pub(super) fn shares_inputs(&self, other: &Self, dot: Dot) -> bool {
        let [own, others] = [self, other].map(|matrix| {
            (ActivationFormat::of(matrix.dtype, dot), matrix.rotation.as_ref().map(Arc::as_ptr))
        });
        own == others
    }
}

/// Fills the CPU's activations with the given rows of `x`, or with all of them, as the matrix needs them.
pub fn prepare(cpu: &mut Cpu, matrix: &Matrix, x: &Buffer, sources: Option<&[usize]>) {
    let (rows, format) = (
        sources.map_or(x.rows(), <[usize]>::len),
        ActivationFormat::of(matrix.dtype, cpu.instructions.dot()),
    );
    let (out, instructions) = (SharedSlice::new(&mut cpu.activations), cpu.instructions);
    for_rows(&mut cpu.pool, rows, x.width(), |row, scratch| {
        let mut values = x.row(sources.map_or(row, |sources| sources[row]));
        if let Some(rotation) = &matrix.rotation {
            vectorized!(instructions, _s => rotation.apply(values, &mut scratch[..values.len()]));
            values = &scratch[..values.len()];
        }
        for (span, values) in values.chunks(SPAN).enumerate() {
            // SAFETY: each row is visited once, and has its own record in every span.
            let out = unsafe { out.part((span * rows + row) * format.record_len(), format.record_len()) };
            match format {
                ActivationFormat::Floats => out[..values.len()].copy_from_slice(values),
                ActivationFormat::Bytes { .. } => {
                    vectorized!(instructions, s => quantize(s, format, values, cast_slice_mut(out)));
                }
            }
        }
    });
}

#[inline(always)]
fn quantize<S: Simd>(s: S, format: ActivationFormat, values: &[f32], records: &mut [QuantizedSpan]) {
    let (ActivationFormat::Bytes { block, factor, correction, codes }, [out, second @ ..]) =
        (format, records)
    else {
        unreachable!()
    };
    for (index, values) in values.chunks(block).enumerate() {
        let step = s.byte_step(values);
        let inverse = s.splat(step.recip());
        out.steps[index] = step * factor;
        for (values, codes) in values.as_chunks().0.iter().zip(&mut out.codes[index * block / LANES..]) {
            *codes = s.to_i8(s.round(s.mul(s.load(values), inverse)));
        }
    }
    match correction.columns {
        8 => correct::<2>(correction.word, out),
        16 => correct::<4>(correction.word, out),
        _ => correct::<8>(correction.word, out),
    }
    match codes {
        Codes::Bytes => {}
        Codes::Clipped { pair_limit } => clip(pair_limit, cast_mut(&mut out.codes), cast_mut(&mut second[0])),
        Codes::Shorts => {
            for (first, second) in
                cast_slice_mut(&mut out.codes).iter_mut().zip(cast_slice_mut(&mut second[0].codes))
            {
                let operands = s.short_operands(s.load_bytes(first));
                (*first, *second) = (s.to_bytes(operands[0]), s.to_bytes(operands[1]));
            }
        }
    }
}

#[inline(always)]
fn clip(pair_limit: i32, pairs: &mut [i16; SPAN / 2], out: &mut Remainders) {
    let mut moved = [0; SPAN / 2];
    for (pair, moved) in pairs.iter_mut().zip(&mut moved) {
        let is_over = ((*pair << 8 >> 8) + (*pair >> 8)).abs() > pair_limit as i16;
        *moved = if is_over { *pair & !0xff } else { 0 };
        *pair ^= *moved;
    }
    let mut count = 0;
    for (line, word) in cast::<_, [i32; SPAN / 4]>(moved).into_iter().enumerate() {
        out.list[count] = Remainder { word, line: line as u8, unit: (4 * line / UNIT) as u8 };
        count += usize::from(word != 0);
    }
    out.count = count as u32;
}

/// Fills in a correction for every `LINES` words of codes. The compiler vectorizes these loops.
#[inline(always)]
fn correct<const LINES: usize>(kind: Word, out: &mut QuantizedSpan) {
    // Each word becomes the negated sum of its first two columns, plus 2¹⁶ times that of the other two.
    let mut sums: [i32; SPAN / 4] = cast(out.codes);
    for sum in &mut sums {
        let code = |byte: usize| *sum << (24 - 8 * byte) >> 24;
        *sum = -(code(0) + code(1) + ((code(2) + code(3)) << 16));
    }
    let count = sums.len() / LINES;
    for index in 0..count {
        sums[index] = sums[index * LINES..][..LINES].iter().sum();
    }
    let halves = |sum: i32| (i32::from(sum as i16), (sum + 0x8000) >> 16);
    let whole = |sum: i32| halves(sum).0 + halves(sum).1;
    let join = |low: i32, high: i32| low & 0xffff | high << 16;
    for index in 0..count {
        let sum = sums[index];
        out.corrections[index] = match kind {
            Word::Float => (whole(sum) as f32).to_bits() as i32,
            Word::Shorts => join(whole(sums[2 * index]), whole(sums[2 * index + 1])),
            Word::Offset(offset) => whole(sum) * offset,
            Word::OffsetHalves(offset) => join(halves(sum).0 * offset, halves(sum).1 * offset),
        };
    }
}
