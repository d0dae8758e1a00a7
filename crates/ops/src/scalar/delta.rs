use super::{Scalar, add_scaled, dot, logistic, rms_normed, silu};
use crate::{DeltaInputs, DeltaShape, DeltaWeights, Span};

pub struct States {
    shape: DeltaShape,
    /// `[value_head, value_dim, key_dim]`, then the convolution's last inputs, `[conv_taps - 1, channels]`.
    pub(super) slots: Vec<Vec<f32>>,
    rollback: Vec<Vec<Row>>,
}

/// All of a row that the state depends on.
struct Row {
    mixed: Vec<f32>,
    alpha: Vec<f32>,
    beta: Vec<f32>,
}

pub(super) fn state_len(shape: DeltaShape) -> usize {
    shape.value_width() * shape.key_dim + (shape.conv_taps - 1) * shape.channels()
}

impl States {
    pub(super) fn new(shape: DeltaShape, slots: usize) -> Self {
        let rollback = (0..slots).map(|_| Vec::new()).collect();
        Self { shape, slots: vec![vec![0.0; state_len(shape)]; slots], rollback }
    }

    pub(super) fn run(
        &mut self,
        span: &Span,
        inputs: &DeltaInputs<Scalar>,
        weights: &DeltaWeights<Scalar>,
    ) -> Vec<Vec<f32>> {
        if span.past == 0 {
            self.slots[span.slot].fill(0.0);
        }
        let mut state = self.slots[span.slot].clone();
        let (mut rows_run, mut out) = (Vec::new(), Vec::new());
        for index in span.rows.clone() {
            let [mixed, alpha, beta] =
                [inputs.mixed, inputs.alpha, inputs.beta].map(|x| x.rows[index].clone());
            let row = Row { mixed, alpha, beta };
            let heads = advance(self.shape, weights, &row, &mut state);
            let normed = heads.iter().flat_map(|head| rms_normed(head, &weights.norm, weights.epsilon));
            out.push(normed.zip(&inputs.gate.rows[index]).map(|(x, &gate)| x * silu(gate)).collect());
            rows_run.push(row);
        }
        if span.speculative {
            self.rollback[span.slot] = rows_run;
        } else {
            self.slots[span.slot] = state;
        }
        out
    }

    pub(super) fn commit(&mut self, weights: &DeltaWeights<Scalar>, slot: usize, rows: usize) {
        for row in &std::mem::take(&mut self.rollback[slot])[..rows] {
            advance(self.shape, weights, row, &mut self.slots[slot]);
        }
    }
}

/// Takes one row into the state, and returns each value head's reading of it.
fn advance(shape: DeltaShape, weights: &DeltaWeights<Scalar>, row: &Row, state: &mut [f32]) -> Vec<Vec<f32>> {
    let DeltaShape { key_dim, value_dim, .. } = shape;
    let (memories, history) = state.split_at_mut(shape.value_width() * key_dim);
    let convolved = convolve(&weights.conv, &row.mixed, history);
    let (queries, rest) = convolved.split_at(shape.key_width());
    let (keys, values) = rest.split_at(shape.key_width());

    let heads = memories.chunks_mut(value_dim * key_dim).zip(values.chunks(value_dim)).enumerate();
    let outputs = heads.map(|(head, (memory, value))| {
        let [query, key] = [queries, keys].map(|all| unit(&all[shape.key_head(head) * key_dim..][..key_dim]));
        let time_step = f64::from(row.alpha[head] + weights.alpha_bias[head]).exp().ln_1p() as f32;
        let decay = (weights.decay_rate[head] * time_step).exp();
        memory.iter_mut().for_each(|x| *x *= decay);
        let outputs = memory.chunks_mut(key_dim).zip(value).map(|(memory, value)| {
            let delta = logistic(row.beta[head]) * (value - dot(memory, &key));
            add_scaled(memory, delta, &key);
            dot(memory, &query) / (key_dim as f32).sqrt()
        });
        outputs.collect()
    });
    outputs.collect()
}

fn convolve(taps: &[f32], input: &[f32], history: &mut [f32]) -> Vec<f32> {
    let channels = input.len();
    let window = [history, input].concat();
    history.copy_from_slice(&window[channels..]);
    let sum = |channel| (channel..window.len()).step_by(channels).map(|at| taps[at] * window[at]).sum();
    (0..channels).map(sum).map(silu).collect()
}

fn unit(x: &[f32]) -> Vec<f32> {
    let length = (dot(x, x) + DeltaShape::UNIT_EPSILON).sqrt();
    x.iter().map(|x| x / length).collect()
}
