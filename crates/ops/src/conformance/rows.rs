use super::{MAX_ROWS, Random, assert_close, buffer_of, full_or_brief};
use crate::{
    Activation, Adjustment, Backend, Candidate, Candidates, DynamicConv, LayerNorm, LogitsRequest, Map,
    Place, Rotary, Scalar, Step,
};

pub fn row_operations<B: Backend>(backend: &mut B) {
    fn run<B: Backend>(backend: &mut B, rows: usize, width: usize) -> [(&'static str, Vec<f32>); 17] {
        let mut random = Random::new(4);
        let mut input = |width, peak| buffer_of(backend, width, &random.values(rows * width, peak));
        let (x, row_gate) = (input(width, 3.0), input(1, 3.0));
        let (mut gate, mut extreme_gate) = (input(width, 8.0), input(width, 200.0));
        let (adjustments, mut copied) = (input(4 * width, 1.0), input(width, 1.0));
        let weight = backend.vector(&random.values(width, 2.0)).unwrap();
        let [mut normed, mut gathered, mut taps, mut rotations] =
            [width, width, 2 * width, 6].map(|width| backend.buffer(MAX_ROWS, width).unwrap());

        backend.rms_norm(&x, &weight, 1e-2, &mut normed);
        backend.glu(Activation::Silu, &mut gate, &x, Some(&row_gate));
        backend.glu(Activation::Silu, &mut extreme_gate, &x, None);
        backend.gather(&x, &[rows - 1, 0, rows / 2], &mut gathered);
        backend.tap(&x, width, &mut taps);
        backend.tap(&normed, 0, &mut taps);
        backend.copy_rows(&x, &[(rows - 1, 0), (0, rows / 2)], rows, &mut copied);
        let (mut step, mut convolved) = (Step::default(), backend.buffer(MAX_ROWS, width).unwrap());
        for (slot, tokens) in vec![0; rows].chunks(4).enumerate() {
            step.push(tokens, Place { past: 3, pages: &[0], slot, speculative: false }, 0);
        }
        for (column, adds) in [(0, false), (width, true)] {
            let base = backend.vector(&random.values(3 * width, 1.0)).unwrap();
            let group = if width.is_multiple_of(8) { 8 } else { 1 };
            backend.dynamic_conv(
                &step,
                &x,
                &adjustments,
                &DynamicConv { base, taps: 3, group, column, adds },
                &mut convolved,
            );
        }
        let [shifted, tanh, erf] =
            [Activation::Identity, Activation::GeluTanh, Activation::GeluErf].map(|activation| {
                let mut sums = buffer_of(backend, width, &random.values(rows * width, 5.0));
                backend.add_bias(&weight, activation, &mut sums);
                sums
            });
        let [mut gelu_gate, mut sum, mut zeros, mut scaled, mut capped] = [2.0, 1.0, f32::NAN, 1.0, 100.0]
            .map(|peak| buffer_of(backend, width, &random.values(rows * width, peak)));
        backend.glu(Activation::GeluTanh, &mut gelu_gate, &x, None);
        backend.add_normed(&x, &weight, 1e-2, 0.7, &mut sum);
        backend.map(Map::Zero, &mut zeros);
        backend.map(Map::Scale(-3.0), &mut scaled);
        backend.map(Map::SoftCap(30.0), &mut capped);
        let (bias, mut centred) =
            (backend.vector(&random.values(width, 1.0)).unwrap(), backend.buffer(MAX_ROWS, width).unwrap());
        backend.layer_norm(&tanh, &LayerNorm { weight, bias, epsilon: 1e-2 }, &mut centred);
        let rotary =
            Rotary { frequencies: vec![1.0, 0.1, 1e-5], axes: vec![0, 2, 1], attention_factor: 1.25 };
        backend.rotations(&[[0, 0, 0], [5, 200_000, 9]], &rotary, &mut rotations);
        [
            ("rms_norm", normed),
            ("swiglu with a row gate", gate),
            ("swiglu where exp overflows", extreme_gate),
            ("glu with gelu", gelu_gate),
            ("add_normed", sum),
            ("zero", zeros),
            ("scale", scaled),
            ("soft cap", capped),
            ("gather", gathered),
            ("tap", taps),
            ("copy_rows", copied),
            ("dynamic_conv", convolved),
            ("rotations", rotations),
            ("add_bias", shifted),
            ("gelu by tanh", tanh),
            ("gelu by erf", erf),
            ("layer_norm", centred),
        ]
        .map(|(name, buffer)| (name, backend.read(&buffer).unwrap()))
    }

    for (rows, width) in [(1, 1), (2, 15), (3, 16), (1, 17), (5, 32), (4, 33), (70, 1000)] {
        for ((name, actual), (_, expected)) in
            run(backend, rows, width).iter().zip(run(&mut Scalar, rows, width))
        {
            assert_close(actual, &expected, 1e-6, &format!("{name} [{rows}, {width}]"));
        }
    }
}

/// Top-k after mask and adjustments, against a full sort. The logits have many ties.
pub fn selection<B: Backend>(backend: &mut B) {
    let mut random = Random::new(5);
    for (vocabulary, keep) in [
        (1, 1),
        (63, 5),
        (64, 64),
        (65, 100),
        (5000, 1),
        (5000, 20),
        (5000, 4000),
        full_or_brief((248_320, 64), (9000, 64)),
    ] {
        let logits: Vec<_> =
            random.values(vocabulary, 300.0).iter().map(|x| (x.round() + 0.5) / 32.0).collect();
        let adjust = |token| {
            let bias = [0.0, 4.0, -4.0, f32::NEG_INFINITY][random.below(4)];
            Adjustment { token, repetition: 2.0, bias }
        };
        let adjustments = (0..vocabulary as u32).step_by(7).map(adjust).collect();
        let mask = (0..vocabulary.div_ceil(32)).map(|_| random.below(1 << 32) as u32).collect();
        let queries = [
            LogitsRequest { keep, ..LogitsRequest::default() },
            LogitsRequest { keep, adjustments, mask, raw_top: Some(3) },
        ];

        let mut buffer = backend.buffer(2, vocabulary).unwrap();
        backend.write(&logits.repeat(2), &mut buffer);
        let mut answers = [Candidates::default(), Candidates::default()];
        backend.submit(&buffer, &queries, &mut answers).unwrap();
        for (query, answer) in queries.iter().zip(&mut answers) {
            answer.best.sort_by(Candidate::best_first);
            assert_eq!(answer.best, by_sorting(query, &logits), "{vocabulary} tokens, keeping {keep}");
        }
        assert_eq!(
            answers[1].raw_top,
            by_sorting(&LogitsRequest { keep: 3, ..LogitsRequest::default() }, &logits)
        );
        let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
        assert_close(&[answers[1].log_total], &[total.ln() as f32], 1e-6, "log_total");
    }
}

fn by_sorting(query: &LogitsRequest, logits: &[f32]) -> Vec<Candidate> {
    let mut all: Vec<_> =
        (0..).zip(logits).map(|(token, &raw)| Candidate { token, logit: raw, raw }).collect();
    for adjustment in &query.adjustments {
        let logit = &mut all[adjustment.token as usize].logit;
        *logit = (*logit / adjustment.repetition).min(*logit * adjustment.repetition) + adjustment.bias;
    }
    let masked =
        |token: u32| query.mask.get(token as usize / 32).is_some_and(|word| word & 1 << (token % 32) == 0);
    all.retain(|candidate| candidate.logit.is_finite() && !masked(candidate.token));
    all.sort_by(Candidate::best_first);
    all.truncate(query.keep);
    all
}
