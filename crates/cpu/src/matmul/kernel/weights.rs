//! A block of weights as vectors: unpacked on the way, or read from a copy that was unpacked before.
//!
//! This is all that varies with the type. Such an *expanded* copy is a run of vectors, two for each slot.

use riffle_formats::{DType, Float};

use super::VECTORS;
use crate::matmul::bit_field::BitField;
use crate::matmul::layout::{Codes, Layout, UNIT};
use crate::simd::{LANES, LINE, Math, Simd, unroll};

/// Lines of codes in a unit.
const UNIT_LINES: usize = UNIT / 4;

/// One block of weights. The methods take indices that lie within the block, and do not check them.
#[derive(Clone, Copy)]
pub struct Weights<S: Simd, const ID: u32, const EXPANDED: bool> {
    s: S,
    bytes: *const u8,
    /// For a flexible type: the scales and the min scales that the parts of a stored block share.
    shared: [[S::Floats; VECTORS]; 2],
}

impl<S: Simd, const ID: u32, const EXPANDED: bool> Weights<S, ID, EXPANDED> {
    pub const LAYOUT: Layout = Layout::of_id(ID);
    pub const PASSES: usize = if matches!(Self::LAYOUT.codes(S::DOT), Codes::Shorts) { 2 } else { 1 };
    pub const IS_CLIPPED: bool = matches!(Self::LAYOUT.codes(S::DOT), Codes::Clipped { .. });
    /// Whether [`operand`](Self::operand) gives true levels, with no offset.
    pub const SIGNED: bool =
        S::DOT.is_signed() && (Self::LAYOUT.has_whole_bytes() || Self::LAYOUT.table.is_some());
    /// Whether a narrow dot can add up a whole block in integers.
    pub const SUMS_BLOCKS: bool = S::DOT.is_narrow() && Self::LAYOUT.scale.is_some() && Self::PASSES == 1;
    const TABLE: [u8; 16] = match Self::LAYOUT.table {
        Some(table) => less(table, if Self::SIGNED { Self::LAYOUT.offset as u8 } else { 0 }),
        None => [0; 16],
    };

    const BIT_FIELDS: usize = if Self::LAYOUT.bits.is_power_of_two() { 1 } else { BitField::MOST };

    /// The slots of an expanded block: levels, the groups' factors, their mins, then the block's scales.
    const FACTORS_SLOT: usize = Self::LAYOUT.block / 4 * Self::PASSES;
    const MINS_SLOT: usize = Self::FACTORS_SLOT + Self::FIELDS;
    const SCALES_SLOT: usize = Self::MINS_SLOT + Self::MIN_FIELDS;
    const SLOTS: usize = Self::SCALES_SLOT + 1 + Self::LAYOUT.has_mins as usize;
    const FIELDS: usize = Self::LAYOUT.groups() * Self::LAYOUT.has_scales as usize;
    pub const MIN_FIELDS: usize = Self::FIELDS * (Self::LAYOUT.has_mins || Self::IS_CLIPPED) as usize
        / (1 + S::DOT.is_narrow() as usize);
    pub const BYTES: usize = if EXPANDED { Self::SLOTS * VECTORS * LINE } else { Self::LAYOUT.block_bytes() };

    /// The layout of a type that this kernel serves. It is a constant unless the type is flexible.
    #[inline(always)]
    pub fn stored(dtype: DType) -> Layout {
        if const { !Self::LAYOUT.is_flexible } {
            return Self::LAYOUT;
        }
        let Layout { block, scale, .. } = *Layout::of(dtype).expect("it has codes");
        Layout { block, scale, ..Self::LAYOUT }
    }

    /// The first part of the stored block at `bytes`, which must be whole.
    #[inline(always)]
    pub unsafe fn at(s: S, stored: &Layout, bytes: *const u8) -> Self {
        let mut first = Self { s, bytes, shared: [[s.zero(); VECTORS]; 2] };
        if const { Self::LAYOUT.is_flexible && !EXPANDED } {
            // SAFETY: a flexible block starts with its scales, and then its min scales if it has any.
            first.shared = unsafe {
                match stored.scale {
                    Some(Float::BF16) => first.read_shared(Float::BF16),
                    Some(Float::F32) => first.read_shared(Float::F32),
                    _ => first.read_shared(Float::F16),
                }
            };
            first.bytes = bytes.wrapping_add(stored.codes_at(0, 0) - Self::LAYOUT.codes_at(0, 0));
        }
        first
    }

    #[inline(always)]
    pub fn next_part(self) -> Self {
        let step = if EXPANDED { Self::BYTES } else { Self::BYTES - Self::LAYOUT.codes_at(0, 0) };
        Self { bytes: self.bytes.wrapping_add(step), ..self }
    }

    #[inline(always)]
    unsafe fn read_shared(&self, kind: Float) -> [[S::Floats; VECTORS]; 2] {
        let (s, mut shared) = (self.s, self.shared);
        for vector in 0..VECTORS {
            for field in 0..1 + usize::from(Self::LAYOUT.has_mins) {
                // SAFETY: the caller's block has these fields.
                shared[field][vector] = unsafe { self.floats(kind, field * VECTORS + vector) };
            }
            if const { Self::SIGNED && Self::LAYOUT.has_mins } {
                // The codes were made signed by subtracting 128, which the min scale makes up for.
                shared[1][vector] = s.mul_add(shared[0][vector], s.splat(-128.0), shared[1][vector]);
            }
        }
        shared
    }

    /// One of the vectors of floats that a block starts with.
    #[inline(always)]
    unsafe fn floats(&self, kind: Float, index: usize) -> S::Floats {
        let at = index * LANES * kind.bytes();
        // SAFETY: the caller's block has it.
        unsafe {
            match kind {
                Float::F16 => self.s.load_f16(self.field(at)),
                Float::BF16 => self.s.load_bf16(self.field(at)),
                Float::F32 => self.s.load(self.field(at)),
            }
        }
    }

    #[inline(always)]
    unsafe fn field<F>(&self, at: usize) -> &F {
        // SAFETY: callers pass offsets that the layout gives for a field of this type.
        unsafe { &*self.bytes.add(at).cast() }
    }

    #[inline(always)]
    unsafe fn slot<F>(&self, slot: usize, vector: usize) -> &F {
        // SAFETY: callers pass slots of this block.
        unsafe { self.field((slot * VECTORS + vector) * LINE) }
    }

    #[inline(always)]
    pub unsafe fn scale(&self, vector: usize) -> S::Floats {
        // SAFETY: it is read only where the block has one.
        unsafe {
            match (EXPANDED, Self::LAYOUT.scale) {
                (true, _) => self.s.load(self.slot(Self::SCALES_SLOT, vector)),
                (false, Some(kind)) if !Self::LAYOUT.is_flexible => self.floats(kind, vector),
                (false, _) => self.shared[0][vector],
            }
        }
    }

    #[inline(always)]
    pub unsafe fn min_scale(&self, vector: usize) -> S::Floats {
        // SAFETY: it is only asked of types with mins.
        unsafe {
            match EXPANDED {
                true => self.s.load(self.slot(Self::SCALES_SLOT + 1, vector)),
                false if Self::LAYOUT.is_flexible => self.shared[1][vector],
                false => self.floats(Float::F16, VECTORS + vector),
            }
        }
    }

    /// For a wide dot: what a group's levels are multiplied by.
    #[inline(always)]
    pub unsafe fn step(&self, group: usize, vector: usize) -> S::Floats {
        // SAFETY: group scales are read only where there are some.
        unsafe {
            match (Self::LAYOUT.has_scales, EXPANDED) {
                (false, _) => self.scale(vector),
                (true, true) => self.s.load(self.slot(Self::FACTORS_SLOT + group, vector)),
                (true, false) if Self::LAYOUT.scale.is_none() => {
                    self.s.load_small_e4m3(self.scales(group, vector))
                }
                (true, false) => self.s.mul(self.scale(vector), self.s.load_i8(self.scales(group, vector))),
            }
        }
    }

    /// For a wide dot: what is subtracted from a group's weights.
    #[inline(always)]
    pub unsafe fn min(&self, group: usize, vector: usize) -> S::Floats {
        // SAFETY: as for `step` and `min_scale`.
        unsafe {
            match (Self::LAYOUT.has_scales, EXPANDED) {
                (false, _) => self.min_scale(vector),
                (true, true) => self.s.load(self.slot(Self::MINS_SLOT + group, vector)),
                (true, false) => self.s.mul(self.min_scale(vector), self.s.load_i8(self.mins(group, vector))),
            }
        }
    }

    /// For a narrow dot: the integer that a group's products are multiplied by, in both halves.
    #[inline(always)]
    pub unsafe fn factor(&self, group: usize, vector: usize) -> S::Ints {
        // SAFETY: as for `step`.
        unsafe {
            match (Self::LAYOUT.has_scales, EXPANDED) {
                (false, _) => self.s.splat_int(0x0001_0001),
                (true, true) => self.s.load_bytes(self.slot(Self::FACTORS_SLOT + group, vector)),
                (true, false) => self.s.halves(self.scales(group, vector), self.scales(group, vector), 0),
            }
        }
    }

    /// For a narrow dot: the integer mins of two consecutive groups. With clipped codes, the levels' offset acts as one.
    #[inline(always)]
    pub unsafe fn min_pair(&self, pair: usize, vector: usize) -> S::Ints {
        // SAFETY: it is only asked of types with group mins, or with group scales and clipped codes.
        unsafe {
            match EXPANDED {
                true => self.s.load_bytes(self.slot(Self::MINS_SLOT + pair, vector)),
                false if Self::IS_CLIPPED => {
                    let shift = Self::LAYOUT.offset.trailing_zeros() as usize;
                    self.s.halves(self.scales(2 * pair, vector), self.scales(2 * pair + 1, vector), shift)
                }
                false => self.s.halves(self.mins(2 * pair, vector), self.mins(2 * pair + 1, vector), 0),
            }
        }
    }

    #[inline(always)]
    unsafe fn scales(&self, group: usize, vector: usize) -> &[i8; LANES] {
        // SAFETY: the caller's type has them.
        unsafe { self.field(Self::LAYOUT.scales_at(group) + LANES * vector) }
    }

    #[inline(always)]
    unsafe fn mins(&self, group: usize, vector: usize) -> &[i8; LANES] {
        // SAFETY: the caller's type has them.
        unsafe { self.field(Self::LAYOUT.mins_at(group) + LANES * vector) }
    }

    /// One operand of a dot. Expanded for a paired dot, it is one of two paired lines.
    #[inline(always)]
    pub unsafe fn operand(&self, unit: usize, vector: usize, line: usize, pass: usize) -> S::Ints {
        // SAFETY: the line is one of this block's.
        unsafe {
            if const { EXPANDED } {
                self.s.load_bytes(self.slot((unit * UNIT_LINES + line) * Self::PASSES + pass, vector))
            } else if const { Self::PASSES == 2 } {
                self.s.unsigned_halves(self.levels(unit, vector, line))[pass]
            } else {
                self.levels(unit, vector, line)
            }
        }
    }

    /// The same for a type of one pass, by the line's index in the block.
    #[inline(always)]
    pub unsafe fn operand_at(&self, line: usize, vector: usize) -> S::Ints {
        let (unit, line) = if EXPANDED { (0, line) } else { (line / UNIT_LINES, line % UNIT_LINES) };
        // SAFETY: the line is one of this block's. An expanded block's lines are consecutive.
        unsafe { self.operand(unit, vector, line, 0) }
    }

    /// A line of packed codes as levels, a byte each.
    #[inline(always)]
    unsafe fn levels(&self, unit: usize, vector: usize, line: usize) -> S::Ints {
        let (s, start) = (self.s, Self::LAYOUT.codes_at(unit, vector));
        let mut codes = s.splat_int(0);
        for index in 0..Self::BIT_FIELDS {
            if let Some(field) = BitField::of(Self::LAYOUT.bits, line, index) {
                // SAFETY: the layout puts this field there.
                codes = s.or(codes, field.extract(s, s.load_bytes(unsafe { self.field(start + field.at) })));
            }
        }
        if const { Self::LAYOUT.table.is_some() } {
            s.look_up(&Self::TABLE, codes)
        } else if const { Self::SIGNED } {
            s.flip_top_bits(codes)
        } else {
            codes
        }
    }
}

impl<S: Simd, const ID: u32> Weights<S, ID, false> {
    /// Writes the block's expanded copy.
    #[inline(always)]
    pub unsafe fn expand(&self, out: &mut [[[f32; LANES]; VECTORS]]) {
        let (s, out) = (self.s, &mut out[..Self::SLOTS]);
        // SAFETY: each field is asked for only where the type has it.
        unsafe {
            for unit in 0..Self::LAYOUT.block / UNIT {
                for vector in 0..VECTORS {
                    unroll!(pair < UNIT_LINES / 2, {
                        for pass in 0..Self::PASSES {
                            let line = 2 * pair;
                            let mut lines = [
                                self.operand(unit, vector, line, pass),
                                self.operand(unit, vector, line + 1, pass),
                            ];
                            if const { S::DOT.is_paired() } {
                                lines = s.pair_lines(lines);
                            }
                            for half in 0..2 {
                                out[(unit * UNIT_LINES + line + half) * Self::PASSES + pass][vector] =
                                    s.to_array(s.bits_as_floats(lines[half]));
                            }
                        }
                    });
                }
            }
            for vector in 0..VECTORS {
                for group in 0..Self::FIELDS {
                    out[Self::FACTORS_SLOT + group][vector] = s.to_array(match const { Self::SUMS_BLOCKS } {
                        true => s.bits_as_floats(self.factor(group, vector)),
                        false => self.step(group, vector),
                    });
                }
                for index in 0..Self::MIN_FIELDS {
                    out[Self::MINS_SLOT + index][vector] = s.to_array(match const { Self::SUMS_BLOCKS } {
                        true => s.bits_as_floats(self.min_pair(index, vector)),
                        false => self.min(index, vector),
                    });
                }
                out[Self::SCALES_SLOT][vector] = s.to_array(self.scale(vector));
                if const { Self::LAYOUT.has_mins } {
                    out[Self::SCALES_SLOT + 1][vector] = s.to_array(self.min_scale(vector));
                }
            }
        }
    }
}

const fn less(mut table: [u8; 16], offset: u8) -> [u8; 16] {
    let mut code = 0;
    while code < table.len() {
        table[code] = table[code].wrapping_sub(offset);
        code += 1;
    }
    table
}
