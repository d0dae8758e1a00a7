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

    LogitsRequest:         Matrix,    "attn_q.weight",              "self_attn.q_proj.weight";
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

    MixerOutNorm:   Norm,   "post_attention_norm.weight",   "post_attention_layernorm.weight";
    FfnOutNorm:     Norm,   "post_ffw_norm.weight",         "post_feedforward_layernorm.weight";
    LayerScale:     Vector, "layer_output_scale.weight",    "layer_scalar";
    RouterNorm:     Norm,   "ffn_gate_inp.scale",           "router.scale";
    ExpertScales:   Vector, "ffn_down_exps.scale",          "router.per_expert_scale";
    ExpertsNorm:    Norm,   "pre_ffw_norm_2.weight",        "pre_feedforward_layernorm_2.weight";
    DenseOutNorm:   Norm,   "post_ffw_norm_1.weight",       "post_feedforward_layernorm_1.weight";
    ExpertsOutNorm: Norm,   "post_ffw_norm_2.weight",       "post_feedforward_layernorm_2.weight";
    InputTable:     Table,  "per_layer_token_embd.weight",  "embed_tokens_per_layer.weight";
    InputMatrix:    Matrix, "per_layer_model_proj.weight",  "per_layer_model_projection.weight";
    InputNorm:      Norm,   "per_layer_proj_norm.weight",   "per_layer_projection_norm.weight";
    InputGate:      Matrix, "inp_gate.weight",              "per_layer_input_gate.weight";
    InputOut:       Matrix, "proj.weight",                  "per_layer_projection.weight";
    InputOutNorm:   Norm,   "post_norm.weight",             "post_per_layer_input_norm.weight";
    AssistantIn:    Matrix, "nextn.pre_projection.weight",  "pre_projection.weight";
    AssistantOut:   Matrix, "nextn.post_projection.weight", "post_projection.weight";
}

impl Part {
    /// The gate, up and down matrices that every row goes through.
    pub fn mlp(config: &Config) -> [Self; 3] {
        match config.experts {
            Some(_) => [Self::SharedGate, Self::SharedUp, Self::SharedDown],
            None => [Self::Gate, Self::Up, Self::Down],
        }
    }

    /// In a GGUF and in a checkpoint, where an architecture departs from the table.
    fn names(self, architecture: Architecture) -> (&'static str, &'static str) {
        let (_, gguf, hugging_face) = self.entry();
        match (architecture, self) {
            (Architecture::Llama, Self::FfnNorm) => ("ffn_norm.weight", hugging_face),
            (Architecture::Gemma4, Self::FfnNorm) => ("ffn_norm.weight", "pre_feedforward_layernorm.weight"),
            (Architecture::Gemma4, Self::Router) => (gguf, "router.proj.weight"),
            (Architecture::Gemma4, _) if self.kind() == Kind::Experts => {
                (gguf, hugging_face.trim_start_matches("mlp."))
            }
            _ => (gguf, hugging_face),
        }
    }

    pub fn name(self, config: &Config, layer: Option<usize>) -> String {
        let (gguf, name) = self.names(config.architecture);
        let Source::HuggingFace { prefix, .. } = config.source else {
            return layer.map_or(gguf.into(), |layer| format!("blk.{layer}.{gguf}"));
        };
        match (self, layer) {
            (Self::Output, _) if prefix.starts_with("language_model.") => format!("language_model.{name}"),
            (Self::Output | Self::AssistantIn | Self::AssistantOut, _) => name.into(),
            _ if name.starts_with("mtp.") => name.into(),
            (_, Some(layer)) if layer == config.mixers.len() => format!("mtp.layers.0.{name}"),
            (_, Some(layer)) => format!("{prefix}layers.{layer}.{name}"),
            (_, None) => format!("{prefix}{name}"),
        }
    }
}

/// What MLX calls a stack of experts, in Qwen and in Gemma.
pub fn mlx_stack_names(stack: &str) -> [String; 2] {
    [".switch_mlp.", ".experts.switch_glu."].map(|module| stack.replace(".experts.", module) + ".weight")
}

/// One expert's own tensor, from the name of the stack: `experts.up_proj` to `experts.3.up_proj.weight`.
pub fn expert_name(stack: &str, expert: usize) -> Option<String> {
    let (layer, matrix) = stack.split_once(".experts.")?;
    Some(format!("{layer}.experts.{expert}.{matrix}.weight"))
}
