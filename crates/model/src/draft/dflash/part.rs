//! The name table: what each of a draft's weights is called in a GGUF and in safetensors.

use crate::weights::{Kind, parts};

// Its norms are plain vectors: unlike the target's, they are never stored less one.
parts! {
    Embedding:      Table,  "token_embd.weight",           "embed_tokens.weight";
    Fuse:           Matrix, "fc.weight",                   "fc.weight";
    ContextNorm:    Vector, "enc.output_norm.weight",      "hidden_norm.weight";
    OutputNorm:     Vector, "output_norm.weight",          "norm.weight";
    Output:         Matrix, "output.weight",               "lm_head.weight";

    SelectorHidden: Matrix, "selector_hidden.weight",      "candidate_selector.hidden_projection.weight";
    Predecessors:   Table,  "selector_predecessor.weight", "candidate_selector.predecessor_codebook";
    Successors:     Table,  "selector_successor.weight",   "candidate_selector.successor_codebook";
    MarkovIn:       Table,  "markov_w1.weight",            "markov_head.markov_w1.weight";
    MarkovOut:      Matrix, "markov_w2.weight",            "markov_head.markov_w2.weight";

    AttentionNorm:  Vector, "attn_norm.weight",            "input_layernorm.weight";
    AttentionBase:  Vector, "attn_conv_base",              "attention_conv.base_kernel";
    AttentionTuner: Matrix, "attn_conv_proj.weight",       "attention_conv.kernel_projection.weight";
    LogitsRequest:          Matrix, "attn_q.weight",               "self_attn.q_proj.weight";
    Key:            Matrix, "attn_k.weight",               "self_attn.k_proj.weight";
    Value:          Matrix, "attn_v.weight",               "self_attn.v_proj.weight";
    QueryNorm:      Vector, "attn_q_norm.weight",          "self_attn.q_norm.weight";
    KeyNorm:        Vector, "attn_k_norm.weight",          "self_attn.k_norm.weight";
    AttentionOut:   Matrix, "attn_output.weight",          "self_attn.o_proj.weight";

    FfnNorm:        Vector, "ffn_norm.weight",             "post_attention_layernorm.weight";
    FfnBase:        Vector, "ffn_conv_base",               "mlp_conv.base_kernel";
    FfnTuner:       Matrix, "ffn_conv_proj.weight",        "mlp_conv.kernel_projection.weight";
    Gate:           Matrix, "ffn_gate.weight",             "mlp.gate_proj.weight";
    Up:             Matrix, "ffn_up.weight",               "mlp.up_proj.weight";
    Down:           Matrix, "ffn_down.weight",             "mlp.down_proj.weight";
}

impl Part {
    /// What surrounds each half of a layer: its norm, its base kernels, and the matrix that adjusts them.
    pub const AROUND_ATTENTION: [Self; 3] = [Self::AttentionNorm, Self::AttentionBase, Self::AttentionTuner];
    pub const AROUND_FFN: [Self; 3] = [Self::FfnNorm, Self::FfnBase, Self::FfnTuner];

    pub fn name(self, is_gguf: bool, layer: Option<usize>) -> String {
        let (_, gguf, safetensors) = self.entry();
        let (layers, name) = if is_gguf { ("blk", gguf) } else { ("layers", safetensors) };
        layer.map_or_else(|| name.into(), |layer| format!("{layers}.{layer}.{name}"))
    }
}
