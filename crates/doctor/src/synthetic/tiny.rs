//! Two models in F32, small enough for the scalar reference. Between them they have every kind of layer.

use riffle_formats::{DType, Value};
use riffle_model::ModelSpec;

use super::builder::{Builder, Fill};
use super::geometry::DraftGeometry;
use super::qwen::NORM;
use super::{Geometry, Synthetic};

const HIDDEN: usize = 64;
const VOCABULARY: usize = 256;
const WINDOW: usize = 40;
const MATRIX: Fill = Fill::Matrix(DType::F32);

/// Qwen's design, with experts, a DFlash 2 draft and a vision tower.
pub fn hybrid() -> ModelSpec {
    let draft = DraftGeometry {
        layers: 1,
        ffn: 96,
        taps: 2,
        heads: [4, 2],
        head_dim: 16,
        window: WINDOW,
        selector_rank: 8,
        dtype: DType::F32,
    };
    let geometry = Geometry {
        name: "tiny",
        layers: 4,
        hidden: HIDDEN,
        ffn: 32,
        heads: [4, 2],
        head_dim: 32,
        delta_heads: [2, 4],
        experts: Some([8, 2]),
        vocabulary: VOCABULARY,
        is_tied: false,
        mix: &[("", &[(DType::F32, 1)])],
        draft: Some(draft),
    };
    let seeing = Synthetic::new(geometry).spec().exact_draft().with_vision(&tower().build(), 1 << 14);
    seeing.ok().flatten().expect("the tower fits its keys")
}

fn tower() -> Builder {
    let (mut tower, width, ffn, patch, table) = (Builder::new("clip"), 32, 48, 4, 6);
    tower.key("projector_type", Value::String("qwen3vl_merger".into()));
    tower.sizes(&[
        ("vision.block_count", 1),
        ("vision.embedding_length", width),
        ("vision.feed_forward_length", ffn),
        ("vision.attention.head_count", 2),
        ("vision.projection_dim", HIDDEN),
        ("vision.patch_size", patch),
        ("vision.image_size", table * patch),
    ]);
    for frame in ["", ".1"] {
        tower.tensor(
            format!("v.patch_embd.weight{frame}"),
            &[width, 3, patch, patch],
            Fill::Around(0.0, 0.2),
        );
    }
    tower.tensor("v.patch_embd.bias", &[width], MATRIX);
    tower.tensor("v.position_embd.weight", &[table * table, width], MATRIX);
    for (name, shape) in [
        ("v.blk.0.ln1", &[width][..]),
        ("v.blk.0.attn_qkv", &[3 * width, width]),
        ("v.blk.0.attn_out", &[width, width]),
        ("v.blk.0.ln2", &[width]),
        ("v.blk.0.ffn_up", &[ffn, width]),
        ("v.blk.0.ffn_down", &[width, ffn]),
        ("v.post_ln", &[width]),
        ("mm.0", &[4 * width, 4 * width]),
        ("mm.2", &[HIDDEN, 4 * width]),
    ] {
        tower.tensor(format!("{name}.weight"), shape, if shape.len() == 1 { NORM } else { MATRIX });
        tower.tensor(format!("{name}.bias"), &shape[..1], MATRIX);
    }
    tower
}

/// Gemma 4's design: a layer with a sliding window, and one without.
pub fn windowed() -> ModelSpec {
    let (mut model, heads, head_dim, ffn) = (Builder::new("gemma4"), 4, 16, 96);
    model.sizes(&[
        ("block_count", 2),
        ("context_length", 4096),
        ("embedding_length", HIDDEN),
        ("feed_forward_length", ffn),
        ("attention.head_count", heads),
        ("attention.head_count_kv", 1),
        ("attention.key_length", head_dim),
        ("attention.key_length_swa", head_dim),
        ("attention.sliding_window", WINDOW),
    ]);
    model.list("attention.sliding_window_pattern", [1, 0]);
    model.key("attention.layer_norm_rms_epsilon", Value::F32(1e-6));
    model.key("final_logit_softcapping", Value::F32(30.0));
    model.tensor("token_embd.weight", &[VOCABULARY, HIDDEN], MATRIX);
    model.tensor("output_norm.weight", &[HIDDEN], NORM);
    model.tensor("rope_freqs.weight", &[head_dim / 2], NORM);
    for layer in 0..2 {
        for (name, shape) in [
            ("attn_norm", &[HIDDEN][..]),
            ("attn_q", &[heads * head_dim, HIDDEN]),
            ("attn_k", &[head_dim, HIDDEN]),
            ("attn_v", &[head_dim, HIDDEN]),
            ("attn_q_norm", &[head_dim]),
            ("attn_k_norm", &[head_dim]),
            ("attn_output", &[HIDDEN, heads * head_dim]),
            ("post_attention_norm", &[HIDDEN]),
            ("ffn_norm", &[HIDDEN]),
            ("ffn_gate", &[ffn, HIDDEN]),
            ("ffn_up", &[ffn, HIDDEN]),
            ("ffn_down", &[HIDDEN, ffn]),
            ("post_ffw_norm", &[HIDDEN]),
            ("layer_output_scale", &[1]),
        ] {
            model.tensor(
                format!("blk.{layer}.{name}.weight"),
                shape,
                if shape.len() == 1 { NORM } else { MATRIX },
            );
        }
    }
    ModelSpec::read(&model.build()).expect("the tensors fit their keys")
}
