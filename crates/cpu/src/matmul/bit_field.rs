//! How codes of any width share their bytes.
//!
//! The eight lines of a unit take as many lines of memory as a code has bits. As many codes as possible lie whole in a
//! byte, where a mask and at most one shift unpack them. The others are cut up to fill the bytes' top bits.

use crate::simd::{LINE, Simd};

/// Some bits of every code of a line.
#[derive(Clone, Copy)]
pub struct BitField {
    /// The line of memory, in bytes from the start of the unit's codes, and the first bit in each of its bytes.
    pub at: usize,
    pub from: usize,
    /// The first bit in the code.
    pub to: usize,
    pub width: usize,
}

impl BitField {
    pub const MOST: usize = 3;

    /// Where one of a unit's lines of codes lies. It has up to [`Self::MOST`] fields, the lowest bits first.
    #[inline(always)]
    pub const fn of(bits: usize, line: usize, index: usize) -> Option<Self> {
        let (in_byte, spare) = (8 / bits, 8 % bits);
        if spare == 0 || line < in_byte * bits {
            let whole = Self { at: line / in_byte * LINE, from: line % in_byte * bits, to: 0, width: bits };
            return if index == 0 { Some(whole) } else { None };
        }
        // The spare bits of all the lines of memory, taken as one string.
        let first = (line - in_byte * bits) * bits;
        let at = first / spare + index;
        let start = if index == 0 { first } else { at * spare };
        let end = if (at + 1) * spare < first + bits { (at + 1) * spare } else { first + bits };
        if start >= end {
            return None;
        }
        Some(Self { at: at * LINE, from: 8 - spare + start % spare, to: start - first, width: end - start })
    }

    /// Moves the field from its place in memory to its place in the codes, and clears the other bits.
    #[inline(always)]
    pub fn extract<S: Simd>(self, s: S, bytes: S::Ints) -> S::Ints {
        let moved = match self.from.checked_sub(self.to) {
            Some(down) => s.shift_right(bytes, down),
            None => s.shift_left(bytes, self.to - self.from),
        };
        s.and(moved, s.splat_int((self.mask() << self.to) as i32))
    }

    /// The field that moves the same bits from a code into memory.
    #[inline(always)]
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    /// Its width of low bits, in each byte of a word.
    #[inline(always)]
    pub const fn mask(self) -> u32 {
        0x0101_0101 * ((1 << self.width) - 1)
    }
}
