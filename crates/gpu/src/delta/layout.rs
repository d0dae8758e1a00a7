//! The sizes of the records and slots that `layout.wgsl` describes, and the kernels for a shape.

use riffle_ops::{DeltaShape, HeadOrder};

use crate::kernel::{Kernel, Source, THREADS};
use crate::native::Native;
use crate::recorder::bits;

/// Threads that share a value dimension, given subgroups. Without them one thread has it all.
const TEAM: usize = 4;
const NATIVE_TEAM: usize = 8;
/// What a native team has registers for.
const MOST_NATIVE_KEY_DIM: usize = 128;

#[derive(Clone, Copy)]
pub struct DeltaLayout {
    pub shape: DeltaShape,
}

impl DeltaLayout {
    fn key_padded(self) -> usize {
        self.shape.key_dim.next_multiple_of(4 * TEAM)
    }

    fn history_row(self) -> usize {
        self.shape.channels().next_multiple_of(4)
    }

    fn history(self) -> usize {
        self.shape.value_width() * self.key_padded()
    }

    pub fn slot_len(self) -> usize {
        self.history() + (self.shape.conv_taps - 1) * self.history_row()
    }

    /// Where a record's values, decays, strengths and inputs start.
    fn record_parts(self) -> [usize; 4] {
        let values = 2 * self.shape.key_heads * self.key_padded();
        let decays = values + self.shape.value_width();
        let strengths = decays + self.shape.value_heads;
        [values, decays, strengths, (strengths + self.shape.value_heads).next_multiple_of(4)]
    }

    pub fn record_len(self) -> usize {
        self.record_parts()[3] + self.history_row()
    }

    /// The workgroups with which a kernel advances a slot.
    pub fn slot_groups(self, kernel: &Kernel) -> usize {
        let in_wgsl = if kernel.pipeline().extras.subgroups { TEAM } else { 1 };
        let team = kernel.native().map_or(in_wgsl, |_| NATIVE_TEAM);
        let head_groups = (self.shape.value_dim * team).div_ceil(THREADS);
        self.shape.value_heads * head_groups + (self.history_row() / 4).div_ceil(THREADS)
    }

    /// Prepare, advance, commit and gate.
    pub fn sources(self) -> [Source; 4] {
        let (shape, [values, decays, strengths, inputs]) = (self.shape, self.record_parts());
        let constants = [
            ("KEY_HEADS", shape.key_heads),
            ("VALUE_HEADS", shape.value_heads),
            ("KEY_DIM", shape.key_dim),
            ("KEY_PADDED", self.key_padded()),
            ("VALUE_DIM", shape.value_dim),
            ("TAPS", shape.conv_taps),
            ("CHANNELS", shape.channels()),
            ("IS_TILED", (shape.order == HeadOrder::Tiled).into()),
            ("VALUES", values),
            ("DECAYS", decays),
            ("STRENGTHS", strengths),
            ("INPUTS", inputs),
            ("RECORD", self.record_len()),
            ("HISTORY", self.history()),
            ("HISTORY_ROW", self.history_row()),
            ("SLOT", self.slot_len()),
        ];
        let (layout, epsilon) = (include_str!("layout.wgsl"), DeltaShape::UNIT_EPSILON);
        let native = |name: &str, file| {
            Native::new(format!("delta_{name}"), &[include_str!("layout.h"), file])
                .with(&[("TEAM", NATIVE_TEAM), ("MOST_KEY_DIM", MOST_NATIVE_KEY_DIM)])
                .with_shape(constants.map(|(_, value)| value))
        };
        let advance = |name, reads| {
            let source = Source::new(name, &[layout, include_str!("advance.wgsl")]).with(&[("READS", reads)]);
            (source, native("advance", include_str!("advance.cpp")).hot())
        };
        let prepare = Source::new("delta prepare", &[layout, include_str!("prepare.wgsl")])
            .declaring(&format!("const UNIT_EPSILON = {epsilon:?};"));
        [
            (prepare, native("prepare", include_str!("prepare.cpp")).with_shape([bits(epsilon)])),
            advance("delta advance", 1),
            advance("delta commit", 0),
            (
                Source::new("delta gate", &[include_str!("gate.wgsl")]),
                native("gate", include_str!("gate.cpp")),
            ),
        ]
        .map(|(source, native)| {
            source.with(&constants).with_twin((shape.key_dim <= MOST_NATIVE_KEY_DIM).then_some(native))
        })
    }
}
