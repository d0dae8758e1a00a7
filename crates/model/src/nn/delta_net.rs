//! Gated DeltaNet.

use riffle_ops::{Backend, DeltaInputs, DeltaShape, DeltaWeights};

use super::{Pass, Sublayer};
use crate::Result;
use crate::config::Source;
use crate::loader::Loader;
use crate::scratch::Scratch;
use crate::state::RecurrentState;

pub struct GatedDeltaNet<B: Backend> {
    qkv: B::Matrix,
    gate: B::Matrix,
    alpha: B::Matrix,
    beta: B::Matrix,
    state: RecurrentState,
    out: B::Matrix,
    /// What the four projections give, and then the heads.
    scratch: [Scratch; 5],
}

impl<B: Backend> GatedDeltaNet<B> {
    pub fn load(loader: &mut Loader<B>, shape: DeltaShape) -> Result<Self> {
        let (hidden, heads) = (loader.config.hidden, shape.value_heads);
        let (channels, width) = (shape.channels(), shape.value_width());
        Ok(Self {
            qkv: loader.matrix(["attn_qkv.weight", "linear_attn.in_proj_qkv.weight"], [channels, hidden])?,
            gate: loader.matrix(["attn_gate.weight", "linear_attn.in_proj_z.weight"], [width, hidden])?,
            alpha: loader.matrix(["ssm_alpha.weight", "linear_attn.in_proj_a.weight"], [heads, hidden])?,
            beta: loader.matrix(["ssm_beta.weight", "linear_attn.in_proj_b.weight"], [heads, hidden])?,
            state: {
                let weights = recurrence_weights(loader, shape)?;
                loader.states.add_recurrent(&mut loader.backend, shape, weights)?
            },
            out: loader.matrix(["ssm_out.weight", "linear_attn.out_proj.weight"], [hidden, width])?,
            scratch: [
                ("delta qkv", channels),
                ("delta gate", width),
                ("alpha", heads),
                ("beta", heads),
                ("delta heads", width),
            ]
            .map(|(name, width)| loader.scratch(name, width)),
        })
    }
}

impl<B: Backend> Sublayer<B> for GatedDeltaNet<B> {
    fn add(&self, pass: &mut Pass<B>, x: &B::Buffer, sum: &mut B::Buffer) {
        let [mixed, gate, alpha, beta, heads] = &mut pass.buffers(self.scratch);
        pass.backend.matmul(
            x,
            &mut [(&self.qkv, mixed), (&self.gate, gate), (&self.alpha, alpha), (&self.beta, beta)],
        );
        let (inputs, layer) =
            (DeltaInputs::<B> { mixed, gate, alpha, beta }, pass.states.recurrent(self.state));
        pass.backend.delta_net(pass.step, inputs, &layer.weights, &mut layer.states, heads);
        pass.backend.matmul_add(heads, &self.out, sum);
    }
}

fn recurrence_weights<B: Backend>(loader: &mut Loader<B>, shape: DeltaShape) -> Result<DeltaWeights<B>> {
    let (source, channels, taps) = (loader.config.source, shape.channels(), shape.conv_taps);
    let conv_shape: &[usize] = match source {
        Source::Gguf => &[channels, taps],
        Source::HuggingFace { is_converted: true, .. } => &[channels, taps, 1],
        Source::HuggingFace { .. } => &[channels, 1, taps],
    };
    let conv = loader.tensors.claim(["ssm_conv1d.weight", "linear_attn.conv1d.weight"], conv_shape);
    let taps_first =
        |values: Vec<f32>| (0..taps).flat_map(|tap| values[tap..].iter().step_by(taps).copied()).collect();
    let decay_rate = loader.tensors.claim(["ssm_a", "linear_attn.A_log"], &[shape.value_heads]);
    // Hugging Face stores `ln(-rate)`.
    let rates = |values: Vec<f32>| {
        if source.is_gguf() { values } else { values.iter().map(|value| -value.exp()).collect() }
    };
    Ok(DeltaWeights {
        conv: loader.place_vector(conv, taps_first)?,
        decay_rate: loader.place_vector(decay_rate, rates)?,
        alpha_bias: loader.vector(["ssm_dt.bias", "linear_attn.dt_bias"], shape.value_heads)?,
        // Unlike the model's other norms, this one is never zero-centered.
        norm: loader.vector(["ssm_norm.weight", "linear_attn.norm.weight"], shape.value_dim)?,
        epsilon: loader.config.epsilon,
    })
}
