//! Every quantized type, unpacked to one form.
//!
//! However a type arranges its bits, weight `j` of a block, in group `g`, is
//!
//! ```text
//! factor · scale · scales[g] · level(codes[j])  −  min_scale · mins[g]
//! ```
//!
//! so a kernel needs to know a type's [`Coding`] and nothing of its layout.

mod encode;
pub mod grids;
mod lattice;
mod linear;

use half::{bf16, f16};

use crate::DType;
pub use encode::{WRITABLE, quantize};

/// The most weights that any type has in a block.
pub const MAX_BLOCK: usize = 256;

#[derive(Clone)]
#[repr(C, align(64))]
pub struct Block {
    pub codes: [u8; MAX_BLOCK],
    pub scales: [i8; 16],
    pub mins: [i8; 16],
    /// The bits of an F16, or of a BF16 where the coding says so.
    pub scale: u16,
    /// The bits of an F16.
    pub min_scale: u16,
}

impl Block {
    /// A type without group scales or mins leaves these as they are here.
    pub const NEUTRAL: Self =
        Self { codes: [0; MAX_BLOCK], scales: [1; 16], mins: [1; 16], scale: 0, min_scale: 0 };
}

/// How the fields of a [`Block`] combine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coding {
    pub block: usize,
    /// Weights that share an entry of `scales` and `mins`.
    pub group: usize,
    /// Every code fits this many bits.
    pub bits: u32,
    pub levels: Levels,
    pub has_mins: bool,
    pub bf16_scale: bool,
    /// A power of two.
    pub factor: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Levels {
    /// The code less this.
    Offset(u8),
    Table([i8; 16]),
}

const NON_LINEAR: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Doubled to make them integers; the scale is halved to match.
const E2M1: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

impl DType {
    /// `None` for the float types.
    pub const fn coding(self) -> Option<Coding> {
        use Levels::{Offset, Table};
        let (group, bits, levels, factor) = match self {
            Self::F32 | Self::F16 | Self::BF16 => return None,
            Self::Q4_0 => (32, 4, Offset(8), 1.0),
            Self::Q5_0 => (32, 5, Offset(16), 1.0),
            Self::Q8_0 => (32, 8, Offset(128), 1.0),
            Self::Q4_1 | Self::Q4_K => (32, 4, Offset(0), 1.0),
            Self::Q5_1 | Self::Q5_K => (32, 5, Offset(0), 1.0),
            Self::Q2_K => (16, 2, Offset(0), 1.0),
            Self::Q3_K => (16, 3, Offset(4), 1.0),
            Self::Q6_K => (16, 6, Offset(32), 1.0),
            Self::IQ1_S => (32, 2, Table(lattice::IQ1_S_LEVELS), 0.125),
            Self::IQ1_M => (16, 3, Table(lattice::IQ1_M_LEVELS), 0.125),
            Self::IQ2_XXS => (32, 3, Table(lattice::IQ2_LEVELS), 0.125),
            Self::IQ2_XS | Self::IQ2_S => (16, 3, Table(lattice::IQ2_LEVELS), 0.125),
            Self::IQ3_XXS => (32, 4, Table(lattice::IQ3_XXS_LEVELS), 0.25),
            Self::IQ3_S => (32, 4, Table(lattice::IQ3_S_LEVELS), 1.0),
            Self::IQ4_NL | Self::IQ4_XS => (32, 4, Table(NON_LINEAR), 1.0),
            Self::MXFP4 => (32, 4, Table(E2M1), 1.0),
            Self::TQ1_0 | Self::TQ2_0 => (32, 2, Offset(1), 1.0),
        };
        let has_mins = matches!(self, Self::Q4_1 | Self::Q5_1 | Self::Q2_K | Self::Q4_K | Self::Q5_K);
        let bf16_scale = matches!(self, Self::MXFP4);
        Some(Coding { block: self.block_len(), group, bits, levels, has_mins, bf16_scale, factor })
    }
}

impl Coding {
    pub fn level(&self, code: u8) -> i32 {
        match &self.levels {
            Levels::Offset(offset) => i32::from(code) - i32::from(*offset),
            Levels::Table(table) => table[usize::from(code)].into(),
        }
    }

    pub fn decode(&self, block: &Block, out: &mut [f32]) {
        let scale = match self.bf16_scale {
            true => bf16::from_bits(block.scale).to_f32(),
            false => f16::from_bits(block.scale).to_f32(),
        };
        let min_scale = if self.has_mins { f16::from_bits(block.min_scale).to_f32() } else { 0.0 };
        for (g, (out, codes)) in out.chunks_mut(self.group).zip(block.codes.chunks(self.group)).enumerate() {
            let step = self.factor * scale * f32::from(block.scales[g]);
            let min = min_scale * f32::from(block.mins[g]);
            for (weight, &code) in out.iter_mut().zip(codes) {
                *weight = step * self.level(code) as f32 - min;
            }
        }
    }
}

/// Unpacks one block into `out`, which started as [`Block::NEUTRAL`].
///
/// Always inlined, so that a SIMD caller has it compiled for its own instruction set.
#[inline(always)]
pub fn unpack(dtype: DType, bytes: &[u8], out: &mut Block) {
    let bytes = &bytes[..dtype.block_bytes()];
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => panic!("{dtype} has no blocks"),
        DType::Q4_0 | DType::IQ4_NL => linear::q4_0(bytes, out),
        DType::Q4_1 => linear::q4_1(bytes, out),
        DType::Q5_0 => linear::q5_0(bytes, out),
        DType::Q5_1 => linear::q5_1(bytes, out),
        DType::Q8_0 => linear::q8_0(bytes, out),
        DType::MXFP4 => linear::mxfp4(bytes, out),
        DType::Q2_K => linear::q2_k(bytes, out),
        DType::Q3_K => linear::q3_k(bytes, out),
        DType::Q4_K => linear::q4_k(bytes, out),
        DType::Q5_K => linear::q5_k(bytes, out),
        DType::Q6_K => linear::q6_k(bytes, out),
        DType::IQ4_XS => linear::iq4_xs(bytes, out),
        DType::TQ1_0 => linear::tq1_0(bytes, out),
        DType::TQ2_0 => linear::tq2_0(bytes, out),
        DType::IQ1_S => lattice::iq1_s(bytes, out),
        DType::IQ1_M => lattice::iq1_m(bytes, out),
        DType::IQ2_XXS => lattice::iq2_xxs(bytes, out),
        DType::IQ2_XS => lattice::iq2_xs(bytes, out),
        DType::IQ2_S => lattice::iq2_s(bytes, out),
        DType::IQ3_XXS => lattice::iq3_xxs(bytes, out),
        DType::IQ3_S => lattice::iq3_s(bytes, out),
    }
}

pub fn dequantize(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    assert_eq!(bytes.len(), dtype.bytes_for(out.len()));
    let blocks = bytes.chunks_exact(dtype.block_bytes()).zip(out.chunks_exact_mut(dtype.block_len()));
    let mut block = Block::NEUTRAL;
    let coding = dtype.coding();
    for (bytes, out) in blocks {
        match (&coding, dtype) {
            (Some(coding), _) => {
                unpack(dtype, bytes, &mut block);
                coding.decode(&block, out);
            }
            (None, DType::F16) => out[0] = f16::from_bits(u16_at(bytes, 0)).to_f32(),
            (None, DType::BF16) => out[0] = bf16::from_bits(u16_at(bytes, 0)).to_f32(),
            (None, _) => out[0] = f32::from_bits(u32_at(bytes, 0)),
        }
    }
}

#[inline(always)]
fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

#[inline(always)]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// Field `index` of a run of `width`-bit fields, the lowest bits first.
#[inline(always)]
fn field(bytes: &[u8], width: usize, index: usize) -> u8 {
    (bytes[index * width / 8] >> (index * width % 8)) & ((1 << width) - 1)
}
