//! Rows of activations, made ready for one kind of weights.
//!
//! They are stored as `[span][row]`, so a kernel finds a tile's rows at fixed offsets and the next
//! tile's right after them.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use riffle_formats::DType;

use super::layout::{Layout, SPAN, UNIT};
use crate::Cpu;
use crate::buffer::{Buffer, for_rows};
use crate::isa::vectorized;
use crate::memory::Shared;
use crate::simd::{LANES, Math, Simd};

/// One span of one row, in signed bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    pub codes: [[i8; LANES]; SPAN / LANES],
    /// For each block.
    pub steps: [f32; SPAN / UNIT],
    /// For each group, what its sum of codes takes from a product: the bits of that sum negated, as
    /// an `f32`, for weights with mins; otherwise the sum times the weights' offset, negated.
    pub corrections: [i32; SPAN / LANES],
}

/// Types of the same form can share their activations.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Floats,
    Bytes { block: usize, group: usize, offset: i32, has_mins: bool, factor: f32 },
}

impl Form {
    pub fn of(dtype: DType) -> Self {
        Layout::of(dtype).map_or(
            Self::Floats,
            |&Layout { block, group, offset, has_mins, factor, .. }| Self::Bytes {
                block,
                group,
                offset,
                has_mins,
                factor,
            },
        )
    }

    /// The size of one span of one row, in floats.
    pub fn record_len(self) -> usize {
        match self {
            Self::Floats => SPAN,
            Self::Bytes { .. } => size_of::<Record>() / size_of::<f32>(),
        }
    }

    pub fn len(self, rows: usize, columns: usize) -> usize {
        rows * columns.div_ceil(SPAN) * self.record_len()
    }
}

/// Fills the CPU's activations with the given rows of `x`, or with all of them.
pub fn prepare(cpu: &mut Cpu, form: Form, x: &Buffer, sources: Option<&[usize]>) {
    let rows = sources.map_or(x.rows(), <[usize]>::len);
    let (out, instructions) = (Shared::new(&mut cpu.activations), cpu.instructions);
    for_rows(&mut cpu.pool, rows, x.width(), |row| {
        for (span, values) in x.row(sources.map_or(row, |sources| sources[row])).chunks(SPAN).enumerate() {
            // SAFETY: each row is visited once, and has its own record in every span.
            let out = unsafe { out.part((span * rows + row) * form.record_len(), form.record_len()) };
            match form {
                Form::Floats => out[..values.len()].copy_from_slice(values),
                Form::Bytes { .. } => {
                    vectorized!(instructions, s => quantize(s, form, values, &mut cast_slice_mut(out)[0]));
                }
            }
        }
    });
}

#[inline(always)]
fn quantize<S: Simd>(s: S, form: Form, values: &[f32], out: &mut Record) {
    let Form::Bytes { block, group, offset, has_mins, factor } = form else { unreachable!() };
    let (mut vectors, mut groups) = (0, 0);
    for (values, step_out) in values.chunks(block).zip(&mut out.steps) {
        let step = s.byte_step(values);
        let inverse = s.splat(step.recip());
        *step_out = step * factor;
        let mut sum = s.zero();
        for values in values.as_chunks().0 {
            let codes = s.round(s.mul(s.load(values), inverse));
            out.codes[vectors] = s.to_i8(codes);
            sum = s.sub(sum, s.to_floats(codes));
            vectors += 1;
            if vectors * LANES == (groups + 1) * group {
                let negated = s.sum_lanes(sum);
                out.corrections[groups] =
                    if has_mins { negated.to_bits() as i32 } else { (negated as i32).wrapping_mul(offset) };
                (sum, groups) = (s.zero(), groups + 1);
            }
        }
    }
}
