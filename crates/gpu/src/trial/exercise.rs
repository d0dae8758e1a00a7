//! A little of each operation, on seeded inputs.

use riffle_formats::DType;
use riffle_ops::conformance::Random;
use riffle_ops::{
    Activation, AttentionShape, Backend, Candidate, Candidates, DeltaInputs, DeltaShape, DeltaWeights,
    ExpertShape, HeadNorms, HeadOrder, KvFormat, KvInputs, Mlp, Pairing, Place, Query, Reach, Result, Role,
    Step,
};

use super::ROWS;

const WIDTH: usize = 256;
/// Long enough that a GPU has many workgroups under way, and a race among them can show.
const LONG: usize = 1024;
/// Each is a step's past and its rows. The last sees enough keys to split them.
const STEPS: [(usize, usize); 4] = [(0, 64), (64, 64), (128, 8), (136, 1)];

struct Bench<'a, B> {
    backend: &'a mut B,
    row_counts: &'a [usize],
    random: Random,
    results: Vec<(String, Vec<f32>)>,
}

/// Gives each operation's name and results.
pub fn exercise<B: Backend>(
    backend: &mut B,
    types: &[DType],
    row_counts: &[usize],
) -> Result<Vec<(String, Vec<f32>)>> {
    let mut bench = Bench { backend, row_counts, random: Random::new(0), results: Vec::new() };
    types.iter().try_for_each(|&dtype| bench.products(dtype))?;
    let dtype = types.last().copied().unwrap_or(DType::F32);
    bench.long_product(dtype)?;
    bench.experts(dtype)?;
    bench.attention()?;
    bench.delta_net()?;
    bench.selection()?;
    Ok(bench.results)
}

fn step(past: usize, rows: usize) -> Step {
    let mut step = Step::default();
    step.push(&vec![0; rows], Place { past, pages: &[4, 3, 2, 1, 0], slot: 0, tentative: false }, 0);
    step
}

impl<B: Backend> Bench<'_, B> {
    fn rows(&mut self, rows: usize, width: usize) -> Result<B::Buffer> {
        let mut buffer = self.backend.buffer(ROWS, width)?;
        self.backend.write(&self.random.values(rows * width, 2.0), &mut buffer);
        Ok(buffer)
    }

    fn vector(&mut self, len: usize) -> Result<B::Vector> {
        self.backend.vector(&self.random.values(len, 1.0))
    }

    fn stack(&mut self, dtype: DType, count: usize) -> Result<B::Matrix> {
        let all = self.random.matrix(dtype, count * WIDTH, WIDTH);
        let stack: Vec<_> =
            (0..count).map(|index| all.slice_rows(index * WIDTH..(index + 1) * WIDTH)).collect();
        self.backend.matrix(&stack, Role::Product)
    }

    fn keep(&mut self, name: &str, rows: usize, buffer: &B::Buffer) -> Result<()> {
        self.results.push((format!("{name} at {rows} rows"), self.backend.read(buffer)?));
        Ok(())
    }

    fn products(&mut self, dtype: DType) -> Result<()> {
        let (matrix, weight) = (self.stack(dtype, 1)?, self.vector(WIDTH)?);
        self.row_counts.iter().try_for_each(|&rows| {
            let (x, mut normed, mut out) =
                (self.rows(rows, WIDTH)?, self.rows(0, WIDTH)?, self.rows(0, WIDTH)?);
            self.backend.rms_norm(&x, &weight, 1e-6, &mut normed);
            self.backend.matmul(&normed, &mut [(&matrix, &mut out)]);
            self.keep(&format!("{dtype} product"), rows, &out)
        })
    }

    fn long_product(&mut self, dtype: DType) -> Result<()> {
        let matrix = self.backend.matrix(&[self.random.matrix(dtype, LONG, LONG)], Role::Product)?;
        let (x, mut out) = (self.rows(ROWS, LONG)?, self.rows(0, LONG)?);
        self.backend.matmul(&x, &mut [(&matrix, &mut out)]);
        self.keep(&format!("long {dtype} product"), ROWS, &out)
    }

    fn experts(&mut self, dtype: DType) -> Result<()> {
        let shape = ExpertShape { experts: 3, used: 2, hidden: WIDTH, width: WIDTH };
        let mlp = Mlp {
            gate: self.stack(dtype, 3)?,
            up: self.stack(dtype, 3)?,
            down: self.stack(dtype, 3)?,
            activation: Activation::Silu,
        };
        let mut scratch = self.backend.expert_scratch(shape)?;
        [1, 40].into_iter().try_for_each(|rows| {
            let (x, scores, mut sum) =
                (self.rows(rows, WIDTH)?, self.rows(rows, 3)?, self.rows(rows, WIDTH)?);
            self.backend.experts(&x, &scores, &mlp, &mut scratch, &mut sum);
            self.keep("mixture of experts", rows, &sum)
        })
    }

    fn attention(&mut self) -> Result<()> {
        let (pairing, reach) = (Pairing::Halves, Reach::CAUSAL);
        let shape = AttentionShape {
            heads: 2,
            kv_heads: 1,
            head_dim: WIDTH,
            rotary_pairs: 32,
            pairing,
            gated: true,
            reach,
        };
        let norms =
            HeadNorms { query: self.vector(WIDTH)?, key: self.vector(WIDTH)?, values: false, epsilon: 1e-6 };
        let mut pages = self.backend.kv_pages(shape, KvFormat::Int8, 5)?;
        STEPS.into_iter().try_for_each(|(past, rows)| {
            let [queries, keys, values, rotations, out] =
                [4 * WIDTH, WIDTH, WIDTH, 64, 2 * WIDTH].map(|width| self.rows(rows, width));
            let inputs =
                KvInputs { entries: Some([&keys?, &values?]), rotations: &rotations?, norms: Some(&norms) };
            let mut out = out?;
            self.backend.attention(&step(past, rows), &queries?, inputs, &mut pages, &mut out);
            self.keep("attention", rows, &out)
        })
    }

    fn delta_net(&mut self) -> Result<()> {
        let order = HeadOrder::Tiled;
        let shape =
            DeltaShape { key_heads: 1, value_heads: 2, key_dim: 128, value_dim: 128, conv_taps: 4, order };
        let weights = DeltaWeights {
            conv: self.vector(4 * shape.channels())?,
            decay_rate: self.backend.vector(&[-0.1, -1.0])?,
            alpha_bias: self.vector(2)?,
            norm: self.vector(128)?,
            epsilon: 1e-6,
        };
        let mut states = self.backend.delta_states(shape, 1, 0)?;
        STEPS.into_iter().try_for_each(|(past, rows)| {
            let [mixed, gate, alpha, beta, out] =
                [shape.channels(), WIDTH, 2, 2, WIDTH].map(|width| self.rows(rows, width));
            let (inputs, mut out) =
                (DeltaInputs { mixed: &mixed?, gate: &gate?, alpha: &alpha?, beta: &beta? }, out?);
            self.backend.delta_net(&step(past, rows), inputs, &weights, &mut states, &mut out);
            self.keep("DeltaNet", rows, &out)
        })
    }

    fn selection(&mut self) -> Result<()> {
        let (logits, mut answers) = (self.rows(1, 5000)?, [Candidates::default()]);
        self.backend.submit(&logits, &[Query { keep: 20, ..Query::default() }], &mut answers)?;
        answers[0].best.sort_by(Candidate::best_first);
        self.results.push(("top-k".into(), answers[0].best.iter().map(|best| best.token as f32).collect()));
        Ok(())
    }
}
