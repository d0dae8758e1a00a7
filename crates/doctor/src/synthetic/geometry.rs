//! The sizes of the published Qwen models and of their drafts, and the types of their usual 4-bit files.

use riffle_formats::DType::{self, *};

/// For each role, how many of its matrices have each type. The role `""` stands for all the others.
type Mix = &'static [(&'static str, &'static [(DType, usize)])];

#[derive(Clone, Copy)]
pub struct Geometry {
    pub name: &'static str,
    pub layers: usize,
    pub(super) hidden: usize,
    /// Of one expert, if there are experts.
    pub(super) ffn: usize,
    /// Query heads, and key and value heads.
    pub(super) heads: [usize; 2],
    pub(super) head_dim: usize,
    /// DeltaNet's key heads and value heads. Each is half as wide as attention's.
    pub(super) delta_heads: [usize; 2],
    /// All of them, and those that a row uses.
    pub(super) experts: Option<[usize; 2]>,
    pub(super) vocabulary: usize,
    pub(super) is_tied: bool,
    pub(super) mix: Mix,
    pub(super) draft: Option<DraftGeometry>,
}

/// Of a DFlash 2 draft.
#[derive(Clone, Copy)]
pub struct DraftGeometry {
    pub layers: usize,
    pub ffn: usize,
    /// How many of the target's layers it reads.
    pub taps: usize,
    pub heads: [usize; 2],
    pub head_dim: usize,
    pub window: usize,
    pub selector_rank: usize,
    pub dtype: DType,
}

/// llama.cpp's Q4_K_M.
const Q4_K_M: Mix = &[
    ("", &[(Q4_K, 1)]),
    ("token_embd", &[(Q6_K, 1)]),
    ("ffn_down", &[(Q6_K, 1), (Q4_K, 1)]),
    ("attn_v", &[(Q6_K, 1), (Q4_K, 1)]),
    ("attn_qkv", &[(Q5_K, 1)]),
    ("ssm_out", &[(Q5_K, 1)]),
    ("ssm_alpha", &[(Q8_0, 1)]),
    ("ssm_beta", &[(Q8_0, 1)]),
];

/// Unsloth's Qwen3.8-27B-UD-Q4_K_M.
const DENSE_UD_Q4_K_M: Mix = &[
    ("", &[(Q8_0, 1)]),
    ("token_embd", &[(Q4_K, 1)]),
    ("output", &[(Q6_K, 1)]),
    ("ffn_gate", &[(IQ4_XS, 31), (Q4_K, 14), (Q5_K, 12), (Q3_K, 4), (IQ4_NL, 2), (IQ3_S, 1)]),
    ("ffn_up", &[(IQ4_XS, 30), (Q4_K, 14), (Q5_K, 16), (Q3_K, 2), (IQ4_NL, 1), (Q6_K, 1)]),
    ("ffn_down", &[(IQ4_XS, 24), (Q4_K, 10), (Q5_K, 22), (Q3_K, 1), (IQ4_NL, 3), (IQ3_S, 3), (Q6_K, 1)]),
    ("attn_qkv", &[(Q4_K, 29), (Q5_K, 12), (IQ4_XS, 6), (IQ4_NL, 1)]),
    ("attn_gate", &[(Q4_K, 24), (Q5_K, 12), (IQ4_XS, 12)]),
    ("ssm_out", &[(Q5_K, 33), (Q4_K, 5), (IQ4_XS, 5), (Q6_K, 5)]),
    ("attn_q", &[(IQ4_XS, 8), (Q4_K, 6), (Q5_K, 2)]),
    ("attn_k", &[(Q6_K, 9), (Q5_K, 5), (Q4_K, 1), (Q8_0, 1)]),
    ("attn_v", &[(Q8_0, 7), (Q5_K, 6), (Q6_K, 3)]),
    ("attn_output", &[(Q5_K, 11), (Q6_K, 4), (IQ4_XS, 1)]),
];

/// Unsloth's Qwen3.6-35B-A3B-UD-Q4_K_M.
const SPARSE_UD_Q4_K_M: Mix = &[
    ("", &[(Q8_0, 1)]),
    ("output", &[(Q6_K, 1)]),
    ("ffn_gate_exps", &[(Q4_K, 1)]),
    ("ffn_up_exps", &[(Q4_K, 1)]),
    ("ffn_down_exps", &[(Q5_K, 37), (Q6_K, 3)]),
    ("ssm_alpha", &[(F32, 1)]),
    ("ssm_beta", &[(F32, 1)]),
];

/// The 27B's. It is published in BF16, which riffle loads as Q4_0.
const DRAFT: DraftGeometry = DraftGeometry {
    layers: 5,
    ffn: 17_408,
    taps: 5,
    heads: [32, 8],
    head_dim: 128,
    window: 2048,
    selector_rank: 256,
    dtype: Q4_0,
};

const DENSE: Geometry = Geometry {
    name: "27b",
    layers: 64,
    hidden: 5120,
    ffn: 17_408,
    heads: [24, 4],
    head_dim: 256,
    delta_heads: [16, 48],
    experts: None,
    vocabulary: 248_320,
    is_tied: false,
    mix: DENSE_UD_Q4_K_M,
    draft: Some(DRAFT),
};

const SPARSE: Geometry = Geometry {
    name: "35b-a3b",
    layers: 40,
    hidden: 2048,
    ffn: 512,
    heads: [16, 2],
    delta_heads: [16, 32],
    experts: Some([256, 8]),
    mix: SPARSE_UD_Q4_K_M,
    draft: Some(DraftGeometry { layers: 6, ffn: 6144, taps: 8, ..DRAFT }),
    ..DENSE
};

/// Its makers publish no DFlash 2 draft for it or for the 0.8B, so both get the 27B's at their own widths.
const MEDIUM: Geometry = Geometry {
    name: "4b",
    layers: 32,
    hidden: 2560,
    ffn: 9216,
    heads: [16, 4],
    delta_heads: [16, 32],
    is_tied: true,
    mix: Q4_K_M,
    draft: Some(DraftGeometry { ffn: 9216, ..DRAFT }),
    ..DENSE
};

const SMALL: Geometry = Geometry {
    name: "0.8b",
    layers: 24,
    hidden: 1024,
    ffn: 3584,
    heads: [8, 2],
    delta_heads: [16, 16],
    draft: Some(DraftGeometry { ffn: 3584, ..DRAFT }),
    ..MEDIUM
};

impl Geometry {
    pub const PUBLISHED: [Self; 4] = [SMALL, MEDIUM, DENSE, SPARSE];
    /// Three layers of DeltaNet and one of attention, with no draft and next to no output matrix.
    pub const SAMPLES: [Self; 2] = [DENSE.sample(), SPARSE.sample()];

    const fn sample(self) -> Self {
        Self { layers: 4, vocabulary: 1024, draft: None, ..self }
    }

    pub fn with_layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// The type of the `index`th matrix in this role.
    pub(super) fn dtype(&self, role: &str, index: usize) -> DType {
        // It shares no factor with a count of layers, so every type gets its count, and the first few
        // layers are a fair sample.
        const STRIDE: usize = 37;
        let (_, counts) = self.mix.iter().find(|(name, _)| *name == role).unwrap_or(&self.mix[0]);
        let all: Vec<_> = counts.iter().flat_map(|&(dtype, count)| vec![dtype; count]).collect();
        all[index * STRIDE % all.len()]
    }
}
