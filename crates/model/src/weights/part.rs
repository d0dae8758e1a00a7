//! The name table: what each weight is called in a GGUF and in a Hugging Face checkpoint.

use crate::config::{Architecture, Config, Source};

/// How a weight is treated at load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Matrix,
    /// A matrix for each expert.
    Experts,
    /// A matrix that is never quantized at load: it is small, and its errors change which experts run.
    Router,
    /// Another that is never quantized at load, such as a draft's that is only looked up.
    Table,
    Vector,
    /// Qwen's own checkpoints store it less one.
    Norm,
    /// Hugging Face stores `ln(-rate)`.
    DecayRate,
    /// Stored as `[channels, taps]`, and used as `[taps, channels]`.
    Conv,
}

impl Kind {
    pub fn is_matrix(self) -> bool {
        matches!(self, Self::Matrix | Self::Experts | Self::Router | Self::Table)
    }
}

/// Declares a `Part` enum from a table of kinds and names. A DFlash draft has a table of its own.
macro_rules! parts {
    ($($part:ident: $kind:ident, $gguf:literal, $hugging_face:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Part {
            $($part,)*
        }

        impl Part {
            const fn entry(self) -> (Kind, &'static str, &'static str) {
                match self {
                    $(Self::$part => (Kind::$kind, $gguf, $hugging_face),)*
                }
            }

            pub fn kind(self) -> Kind {
                self.entry().0
            }
        }
    };
}

pub(crate) use parts;

parts! {
    Embedding:     Matrix,    "token_embd.weight",          "embed_tokens.weight";
    OutputNorm:    Norm,      "output_norm.weight",         "norm.weight";
    Output:        Matrix,    "output.weight",              "lm_head.weight";
    RopeDivisors:  Vector,    "rope_freqs.weight",          "rope_freqs.weight";

    MixerNorm:     Norm,      "attn_norm.weight",           "input_layernorm.weight";
    FfnNorm:       Norm,      "post_attention_norm.weight", "post_attention_layernorm.weight";

    Query:         Matrix,    "attn_q.weight",              "self_attn.q_proj.weight";
    Key:           Matrix,    "attn_k.weight",              "self_attn.k_proj.weight";
    Value:         Matrix,    "attn_v.weight",              "self_attn.v_proj.weight";
    QueryNorm:     Norm,      "attn_q_norm.weight",         "self_attn.q_norm.weight";
    KeyNorm:       Norm,      "attn_k_norm.weight",         "self_attn.k_norm.weight";
    AttentionOut:  Matrix,    "attn_output.weight",         "self_attn.o_proj.weight";

    DeltaQkv:      Matrix,    "attn_qkv.weight",            "linear_attn.in_proj_qkv.weight";
    DeltaGate:     Matrix,    "attn_gate.weight",           "linear_attn.in_proj_z.weight";
    Alpha:         Matrix,    "ssm_alpha.weight",           "linear_attn.in_proj_a.weight";
    Beta:          Matrix,    "ssm_beta.weight",            "linear_attn.in_proj_b.weight";
    Conv:          Conv,      "ssm_conv1d.weight",          "linear_attn.conv1d.weight";
    DecayRate:     DecayRate, "ssm_a",                      "linear_attn.A_log";
    AlphaBias:     Vector,    "ssm_dt.bias",                "linear_attn.dt_bias";
    DeltaNorm:     Vector,    "ssm_norm.weight",            "linear_attn.norm.weight";
    DeltaOut:      Matrix,    "ssm_out.weight",             "linear_attn.out_proj.weight";

    Gate:          Matrix,    "ffn_gate.weight",            "mlp.gate_proj.weight";
    Up:            Matrix,    "ffn_up.weight",              "mlp.up_proj.weight";
    Down:          Matrix,    "ffn_down.weight",            "mlp.down_proj.weight";

    Router:        Router,    "ffn_gate_inp.weight",        "mlp.gate.weight";
    ExpertGate:    Experts,   "ffn_gate_exps.weight",       "mlp.experts.gate_proj";
    ExpertUp:      Experts,   "ffn_up_exps.weight",         "mlp.experts.up_proj";
    ExpertGateUp:  Experts,   "ffn_gate_up_exps.weight",    "mlp.experts.gate_up_proj";
    ExpertDown:    Experts,   "ffn_down_exps.weight",       "mlp.experts.down_proj";
    SharedRouter:  Router,    "ffn_gate_inp_shexp.weight",  "mlp.shared_expert_gate.weight";
    SharedGate:    Matrix,    "ffn_gate_shexp.weight",      "mlp.shared_expert.gate_proj.weight";
    SharedUp:      Matrix,    "ffn_up_shexp.weight",        "mlp.shared_expert.up_proj.weight";
    SharedDown:    Matrix,    "ffn_down_shexp.weight",      "mlp.shared_expert.down_proj.weight";

    MtpProjection: Matrix,    "nextn.eh_proj.weight",          "mtp.fc.weight";
    MtpTokenNorm:  Norm,      "nextn.enorm.weight",            "mtp.pre_fc_norm_embedding.weight";
    MtpStateNorm:  Norm,      "nextn.hnorm.weight",            "mtp.pre_fc_norm_hidden.weight";
    MtpOutputNorm: Norm,      "nextn.shared_head_norm.weight", "mtp.norm.weight";
    MtpEmbedding:  Matrix,    "nextn.embed_tokens.weight",     "mtp.embed_tokens.weight";
    MtpOutput:     Matrix,    "nextn.shared_head_head.weight", "mtp.lm_head.weight";
}

impl Part {
    /// The gate, up and down matrices that every row goes through.
    pub fn mlp(config: &Config) -> [Self; 3] {
        match config.experts {
            Some(_) => [Self::SharedGate, Self::SharedUp, Self::SharedDown],
            None => [Self::Gate, Self::Up, Self::Down],
        }
    }

    pub fn name(self, config: &Config, layer: Option<usize>) -> String {
        let (_, gguf, hugging_face) = self.entry();
        match (config.source, layer) {
            (Source::Gguf, None) => gguf.into(),
            (Source::Gguf, Some(layer)) => match (self, config.architecture) {
                (Self::FfnNorm, Architecture::Llama) => format!("blk.{layer}.ffn_norm.weight"),
                _ => format!("blk.{layer}.{gguf}"),
            },
            (Source::HuggingFace { .. }, None) if self == Self::Output => hugging_face.into(),
            (Source::HuggingFace { .. }, _) if hugging_face.starts_with("mtp.") => hugging_face.into(),
            (Source::HuggingFace { .. }, Some(layer)) if layer == config.mixers.len() => {
                format!("mtp.layers.0.{hugging_face}")
            }
            (Source::HuggingFace { prefix }, None) => format!("{prefix}{hugging_face}"),
            (Source::HuggingFace { prefix }, Some(layer)) => format!("{prefix}layers.{layer}.{hugging_face}"),
        }
    }
}

/// One expert's own tensor, from the name of the stack: `experts.up_proj` to `experts.3.up_proj.weight`.
pub fn expert_name(stack: &str, expert: usize) -> Option<String> {
    let (layer, matrix) = stack.split_once(".experts.")?;
    Some(format!("{layer}.experts.{expert}.{matrix}.weight"))
}
