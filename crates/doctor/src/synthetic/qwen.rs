//! The keys and tensors of a Qwen3.5-family model and of its DFlash 2 draft.

use riffle_formats::{DType, Value};

use super::builder::{Builder, Fill};
use super::geometry::DraftGeometry;
use super::{Geometry, Synthetic};

/// Every fourth layer is attention.
pub const ATTENTION_INTERVAL: usize = 4;
const CONV_TAPS: usize = 4;
const DRAFT_CONV_TAPS: usize = 2;
const DRAFT_CONV_GROUP: usize = 16;
pub const NORM: Fill = Fill::Around(1.0, 0.3);

/// Before quantized matrices, a norm makes up for the size of their random weights.
fn input_norm(dtype: DType, hidden: usize) -> Fill {
    let gain = 3.0 / (hidden as f32).sqrt();
    if dtype == DType::F32 { NORM } else { Fill::Around(gain, 0.3 * gain) }
}

fn attention_keys(model: &mut Builder, [heads, kv_heads]: [usize; 2], head_dim: usize) {
    model.sizes(&[
        ("attention.head_count", heads),
        ("attention.head_count_kv", kv_heads),
        ("attention.key_length", head_dim),
    ]);
    model.key("attention.layer_norm_rms_epsilon", Value::F32(1e-6));
    model.key("rope.freq_base", Value::F32(1e7));
}

pub fn target(geometry: &Geometry) -> Builder {
    let Geometry { layers, hidden, ffn, head_dim, delta_heads: [key_heads, value_heads], vocabulary, .. } =
        *geometry;
    let mut model = Builder::new(if geometry.experts.is_some() { "qwen35moe" } else { "qwen35" });
    attention_keys(&mut model, geometry.heads, head_dim);
    model.sizes(&[
        ("block_count", layers),
        ("context_length", 262_144),
        ("embedding_length", hidden),
        ("full_attention_interval", ATTENTION_INTERVAL),
        ("rope.dimension_count", head_dim / 4),
        ("ssm.conv_kernel", CONV_TAPS),
        ("ssm.state_size", head_dim / 2),
        ("ssm.group_count", key_heads),
        ("ssm.time_step_rank", value_heads),
        ("ssm.inner_size", value_heads * head_dim / 2),
    ]);
    model.list(
        "rope.dimension_sections",
        [2, 1, 0].map(|more| (head_dim / 8 + more) / 3).into_iter().chain([0]),
    );
    match geometry.experts {
        None => model.sizes(&[("feed_forward_length", ffn)]),
        Some([experts, used]) => model.sizes(&[
            ("expert_count", experts),
            ("expert_used_count", used),
            ("expert_feed_forward_length", ffn),
            ("expert_shared_feed_forward_length", ffn),
        ]),
    }
    for role in ["token_embd", "output"].into_iter().take(if geometry.is_tied { 1 } else { 2 }) {
        model.tensor(format!("{role}.weight"), &[vocabulary, hidden], Fill::Matrix(geometry.dtype(role, 0)));
    }
    model.tensor("output_norm.weight", &[hidden], input_norm(geometry.dtype("", 0), hidden));
    (0..layers).for_each(|layer| target_layer(&mut model, geometry, layer));
    model
}

fn target_layer(model: &mut Builder, geometry: &Geometry, layer: usize) {
    let Geometry {
        hidden,
        ffn,
        heads: [heads, kv_heads],
        head_dim,
        delta_heads: [key_heads, value_heads],
        ..
    } = *geometry;
    let mut add =
        |name: &str, shape: &[usize], fill| model.tensor(format!("blk.{layer}.{name}"), shape, fill);
    let (norm, earlier_attention) = (input_norm(geometry.dtype("", 0), hidden), layer / ATTENTION_INTERVAL);
    add("attn_norm.weight", &[hidden], norm);
    add("post_attention_norm.weight", &[hidden], norm);
    // The mixer's matrices, and how many earlier layers have them.
    let (matrices, index) = if (layer + 1).is_multiple_of(ATTENTION_INTERVAL) {
        add("attn_q_norm.weight", &[head_dim], NORM);
        add("attn_k_norm.weight", &[head_dim], NORM);
        let (width, kv) = (heads * head_dim, [kv_heads * head_dim, hidden]);
        let matrices = vec![
            ("attn_q", [2 * width, hidden]),
            ("attn_k", kv),
            ("attn_v", kv),
            ("attn_output", [hidden, width]),
        ];
        (matrices, earlier_attention)
    } else {
        let (width, channels) = (value_heads * head_dim / 2, (2 * key_heads + value_heads) * head_dim / 2);
        add("ssm_conv1d.weight", &[channels, CONV_TAPS], Fill::Matrix(DType::F32));
        add("ssm_a", &[value_heads], Fill::Around(-0.11, 0.1));
        add("ssm_dt.bias", &[value_heads], Fill::Around(0.0, 1.0));
        add("ssm_norm.weight", &[head_dim / 2], NORM);
        let matrices = vec![
            ("attn_qkv", [channels, hidden]),
            ("attn_gate", [width, hidden]),
            ("ssm_alpha", [value_heads, hidden]),
            ("ssm_beta", [value_heads, hidden]),
            ("ssm_out", [hidden, width]),
        ];
        (matrices, layer - earlier_attention)
    };
    for (role, shape) in matrices {
        add(&format!("{role}.weight"), &shape, Fill::Matrix(geometry.dtype(role, index)));
    }
    let stacks = match geometry.experts {
        None => vec![("", 1)],
        Some([experts, _]) => {
            add("ffn_gate_inp.weight", &[experts, hidden], Fill::Matrix(DType::F32));
            add("ffn_gate_inp_shexp.weight", &[hidden], Fill::Matrix(DType::F32));
            vec![("_shexp", 1), ("_exps", experts)]
        }
    };
    for (suffix, count) in stacks {
        for (part, [rows, columns]) in
            [("gate", [ffn, hidden]), ("up", [ffn, hidden]), ("down", [hidden, ffn])]
        {
            let role = format!("ffn_{part}{suffix}");
            add(
                &format!("{role}.weight"),
                &[count, rows, columns],
                Fill::Matrix(geometry.dtype(&role, layer)),
            );
        }
    }
}

pub fn draft(target: &Geometry, geometry: &DraftGeometry) -> Builder {
    let DraftGeometry {
        layers,
        ffn,
        taps,
        heads: [heads, kv_heads],
        head_dim,
        selector_rank: rank,
        dtype,
        ..
    } = *geometry;
    let (hidden, mut draft) = (target.hidden, Builder::new("dflash"));
    attention_keys(&mut draft, geometry.heads, head_dim);
    draft.sizes(&[
        ("block_count", layers),
        ("feed_forward_length", ffn),
        ("attention.sliding_window", geometry.window),
        ("block_size", Synthetic::BLOCK),
        ("mask_token_id", target.vocabulary - 1),
        ("conv_kernel_size", DRAFT_CONV_TAPS),
        ("conv_group_size", DRAFT_CONV_GROUP),
        ("selector_rank", rank),
        ("selector_top_k", 16),
    ]);
    draft.key("attention.causal", Value::Bool(false));
    draft.list("attention.sliding_window_pattern", vec![1; layers]);
    // Which layers it reads makes no difference to the cost.
    draft.list("target_layers", (0..taps).map(|tap| 1 + tap * target.layers / taps));

    let (matrix, norm) = (Fill::Matrix(dtype), input_norm(dtype, hidden));
    let codebook = Fill::Matrix(if dtype == DType::F32 { dtype } else { DType::BF16 });
    draft.tensor("fc.weight", &[hidden, taps * hidden], matrix);
    draft.tensor("enc.output_norm.weight", &[hidden], norm);
    draft.tensor("output_norm.weight", &[hidden], norm);
    draft.tensor("selector_hidden.weight", &[rank, hidden], matrix);
    draft.tensor("selector_predecessor.weight", &[target.vocabulary, rank], codebook);
    draft.tensor("selector_successor.weight", &[target.vocabulary, rank], codebook);
    for layer in 0..layers {
        let mut add =
            |name: &str, shape: &[usize], fill| draft.tensor(format!("blk.{layer}.{name}"), shape, fill);
        for half in ["attn", "ffn"] {
            add(&format!("{half}_norm.weight"), &[hidden], norm);
            add(&format!("{half}_conv_base"), &[2, DRAFT_CONV_TAPS, hidden], Fill::Around(0.5, 0.5));
            add(
                &format!("{half}_conv_proj.weight"),
                &[2 * DRAFT_CONV_TAPS * hidden / DRAFT_CONV_GROUP, hidden],
                matrix,
            );
        }
        add("attn_q_norm.weight", &[head_dim], NORM);
        add("attn_k_norm.weight", &[head_dim], NORM);
        add("attn_q.weight", &[heads * head_dim, hidden], matrix);
        add("attn_k.weight", &[kv_heads * head_dim, hidden], matrix);
        add("attn_v.weight", &[kv_heads * head_dim, hidden], matrix);
        add("attn_output.weight", &[hidden, heads * head_dim], matrix);
        add("ffn_gate.weight", &[ffn, hidden], matrix);
        add("ffn_up.weight", &[ffn, hidden], matrix);
        add("ffn_down.weight", &[hidden, ffn], matrix);
    }
    draft
}
