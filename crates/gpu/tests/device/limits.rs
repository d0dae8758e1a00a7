//! What happens at a device's limits: of one binding, of one submission, and of its life.

use riffle_formats::{DType, Tensor};
use riffle_gpu::trial::{self, Speed};
use riffle_gpu::{Device, Gpu};
use riffle_ops::conformance::{self, Random};
use riffle_ops::{Backend, Candidate, Candidates, Error, ExpertShape, Mlp, Query, Role, Scalar};

use crate::{device, gpu};

#[test]
#[ignore = "needs a GPU"]
fn long_rows() {
    conformance::long_rows(&mut gpu(&device()));
}

#[test]
#[ignore = "needs a GPU"]
fn long_attention() {
    conformance::long_attention(&mut gpu(&device()));
}

/// Products, look-ups and experts, from weights of about 5 MB each, and how many dispatches they took.
fn use_large_weights(device: &Device) -> (Vec<Vec<f32>>, usize) {
    let (mut gpu, mut random) = (Gpu::new(device, 80).unwrap(), Random::new(1));
    let (experts, width, hidden) = (37, 136, 256);
    let weights = [(); 2].map(|()| random.matrix(DType::F32, experts * width, hidden));
    let down = random.matrix(DType::F32, experts * hidden, width);
    let [first, second] = [0, 1].map(|index| gpu.matrix(&weights[index..=index], Role::Product).unwrap());
    let [gate, up, down] = [&weights[0], &weights[1], &down].map(|all| {
        let rows = all.rows() / experts;
        let stack: Vec<Tensor> =
            (0..experts).map(|index| all.slice_rows(index * rows..(index + 1) * rows)).collect();
        gpu.matrix(&stack, Role::Product).unwrap()
    });
    let (mlp, mut results) = (Mlp { gate, up, down, activation: riffle_ops::Activation::Silu }, Vec::new());
    let mut scratch = gpu.expert_scratch(ExpertShape { experts, used: 2, hidden, width }).unwrap();
    let [mut x, mut sum, mut scores, mut a, mut b] =
        [hidden, hidden, experts, experts * width, experts * width]
            .map(|width| gpu.buffer(80, width).unwrap());
    device.take_activity(false);
    for rows in [2, 80] {
        let tokens: Vec<_> = (0..rows).map(|row| (row * (experts * width - 1) / (rows - 1)) as u32).collect();
        gpu.embed(&tokens, &first, &mut x);
        gpu.matmul(&x, &mut [(&first, &mut a), (&second, &mut b)]);
        gpu.matmul_add(&x, &second, &mut a);
        gpu.write(&random.values(rows * experts, 1.0), &mut scores);
        gpu.write(&vec![0.0; rows * hidden], &mut sum);
        gpu.experts(&x, &scores, &mlp, &mut scratch, &mut sum);
        results.extend([&x, &a, &b, &sum].map(|buffer| gpu.read(buffer).unwrap()));
    }
    (results, device.take_activity(false).dispatches)
}

#[test]
#[ignore = "needs a GPU"]
fn weights_beyond_one_binding_give_the_same_bits() {
    let device = device();
    let ((whole, few), (in_pieces, many)) =
        (use_large_weights(&device), use_large_weights(&device.with_bindings_up_to(4 << 20)));
    assert!(whole == in_pieces && whole.iter().all(|values| values.iter().any(|&value| value != 0.0)));
    // Five operations at two sizes have a second piece. Four of those are F32 tiles, with a pass to count.
    assert_eq!(many - few, 10 + 4);
}

#[test]
#[ignore = "needs a GPU"]
fn rows_beyond_the_staging_buffers_make_the_round_trip() {
    let (mut gpu, values) = (gpu(&device()), Random::new(2).values(90 * 100_001, 1.0));
    let mut logits = gpu.buffer(90, 100_001).unwrap();
    gpu.write(&values, &mut logits);
    assert!(gpu.read(&logits).unwrap() == values);

    // Searches that overflow their lists, among queries that are answered on the host.
    let queries: Vec<_> = (0..90)
        .map(|row| Query { keep: if row % 50 == 0 || row > 44 { 500 } else { 110 }, ..Query::default() })
        .collect();
    let (mut answers, mut expected) = (vec![Candidates::default(); 90], Candidates::default());
    gpu.submit(&logits, &queries, &mut answers).unwrap();
    for ((query, row), answer) in queries.iter().zip(values.chunks(100_001)).zip(&mut answers) {
        query.answer(row, &mut expected);
        [&mut answer.best, &mut expected.best]
            .into_iter()
            .for_each(|best| best.sort_by(Candidate::best_first));
        assert_eq!(answer.best, expected.best);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_failed_allocation_leaves_the_device_usable_and_a_lost_device_can_be_opened_again() {
    let round_trip = |gpu: &mut Gpu, before_reading: &dyn Fn()| {
        let mut buffer = gpu.buffer(1, 2)?;
        gpu.write(&[1.0, 2.0], &mut buffer);
        before_reading();
        gpu.read(&buffer)
    };
    let device = device();
    let mut first = gpu(&device);
    assert!(matches!(first.buffer(1 << 20, 1 << 20), Err(Error::Allocation { .. })));
    assert_eq!(round_trip(&mut first, &|| ()).unwrap(), [1.0, 2.0]);
    assert!(matches!(round_trip(&mut first, &|| device.destroy()), Err(Error::Lost(_))));
    assert!(matches!(round_trip(&mut first, &|| ()), Err(Error::Lost(_))));
    assert_eq!(round_trip(&mut gpu(&device.recovered().unwrap()), &|| ()).unwrap(), [1.0, 2.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn the_trial_keeps_every_extra_of_a_sound_adapter_and_can_time_it() {
    let adapter = device().adapter().clone();
    let (device, refusals) = trial::open(&adapter, &mut Scalar, &[DType::Q4_K]).unwrap();
    assert_eq!((device.extras(), refusals), (adapter.extras(), Vec::new()));
    device.take_activity(false);
    Speed::of(&mut gpu(&device), 256).unwrap();
    let activity = device.take_activity(false);
    assert_eq!((activity.dispatches, activity.waits), (39 + 6, 6));
}

/// Weights as small as trained ones have such scales, and the suite's random blocks seldom do.
#[test]
#[ignore = "needs a GPU"]
fn subnormal_scales_keep_their_value() {
    let mut gpu = gpu(&device());
    for (dtype, scale_at) in [(DType::Q6_K, 208), (DType::Q4_K, 0), (DType::IQ4_XS, 0)] {
        let mut bytes = Random::new(3).matrix(dtype, 2, 256).bytes().to_vec();
        for (block, scale) in bytes.chunks_mut(dtype.block_bytes()).zip([0x0001u16, 0x83ff]) {
            block[scale_at..][..2].copy_from_slice(&scale.to_le_bytes());
        }
        let weights = [Tensor::new(dtype, &[2, 256], bytes)];
        let (table, mut out) = (gpu.matrix(&weights, Role::Product).unwrap(), gpu.buffer(2, 256).unwrap());
        gpu.embed(&[0, 1], &table, &mut out);
        assert_eq!(gpu.read(&out).unwrap(), weights[0].to_f32(), "{dtype}");
    }
}
