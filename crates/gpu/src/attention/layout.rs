//! The sizes of the page that `pages.wgsl` describes, and the kernels for a shape.

use riffle_ops::{AttentionShape, KV_SCALE_GROUP, KvFormat, PAGE_TOKENS, Pairing};

use crate::memory::WORD;
use crate::shader::Source;

/// One row's queries that share a KV head, in the published models.
pub const FEW_QUERIES: usize = 8;

#[derive(Clone, Copy)]
pub struct Layout {
    pub shape: AttentionShape,
    pub format: KvFormat,
}

impl Layout {
    pub fn padded(self) -> usize {
        self.shape.head_dim.next_multiple_of(KV_SCALE_GROUP)
    }

    fn value_bytes(self) -> usize {
        match self.format {
            KvFormat::Int8 => 1,
            KvFormat::Bf16 => 2,
            KvFormat::F32 => 4,
        }
    }

    fn part_words(self) -> usize {
        let scales = if self.format == KvFormat::Int8 { self.padded() / KV_SCALE_GROUP } else { 0 };
        2 * PAGE_TOKENS * (self.padded() * self.value_bytes() / WORD + scales)
    }

    pub fn page_words(self) -> usize {
        self.shape.kv_heads * self.part_words()
    }

    /// What one split leaves for one row.
    pub fn partial_words(self) -> usize {
        self.shape.heads * (self.padded() + 4)
    }

    /// The queries in a tile of each `attend` kernel. The second is what workgroup memory has room for.
    pub fn tile_sizes(self) -> [usize; 2] {
        [FEW_QUERIES, if self.padded() <= 256 { 2 * FEW_QUERIES } else { FEW_QUERIES }]
    }

    /// Prepare, the two that attend, and combine.
    pub fn sources(self) -> [Source; 4] {
        let (shape, [few, many]) = (self.shape, self.tile_sizes());
        let constants = [
            ("HEADS", shape.heads),
            ("KV_HEADS", shape.kv_heads),
            ("DIM", shape.head_dim),
            ("PADDED", self.padded()),
            ("BYTES", self.value_bytes()),
            ("PAIRS", shape.rotary_pairs),
            ("PAIRS_HALVES", (shape.pairing == Pairing::Halves).into()),
            ("QUERY_STRIDE", shape.query_stride()),
            ("PAGE_TOKENS", PAGE_TOKENS),
            ("PART_WORDS", self.part_words()),
        ];
        let source =
            |name: &str, file| Source::new(name, &[include_str!("pages.wgsl"), file]).with(&constants);
        let attend = |size| {
            source(&format!("attention x{size}"), include_str!("attend.wgsl")).with(&[("QUERIES", size)])
        };
        [
            source("attention prepare", include_str!("prepare.wgsl")),
            attend(few),
            attend(many),
            source("attention combine", include_str!("combine.wgsl")),
        ]
    }
}
