//! The sizes of the records and slots that `layout.wgsl` describes, and the kernels for a shape.

use riffle_ops::{DeltaShape, HeadOrder};

use crate::shader::{Kernel, Source, THREADS};

/// Threads that share a value dimension, given subgroups. Without them one thread has it all.
const TEAM: usize = 4;

#[derive(Clone, Copy)]
pub struct Layout {
    pub shape: DeltaShape,
}

impl Layout {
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
        let team = if kernel.pipeline().extras.subgroups { TEAM } else { 1 };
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
        [
            Source::new("delta prepare", &[layout, include_str!("prepare.wgsl")])
                .declaring(&format!("const UNIT_EPSILON = {epsilon:?};")),
            Source::new("delta advance", &[layout, include_str!("advance.wgsl")]).with(&[("READS", 1)]),
            Source::new("delta commit", &[layout, include_str!("advance.wgsl")]).with(&[("READS", 0)]),
            Source::new("delta gate", &[include_str!("gate.wgsl")]),
        ]
        .map(|source| source.with(&constants))
    }
}
