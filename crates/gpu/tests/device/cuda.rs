//! What is particular to the CUDA executor.

use riffle_formats::DType;
use riffle_gpu::Gpu;
use riffle_ops::conformance::Random;
use riffle_ops::{Backend, Error, Map, Role, Scalar};

use crate::{device, gpu};

/// Each step sends other rows, of which there may be more, and multiplies by one of two matrices.
fn steps<B: Backend>(backend: &mut B, mut after_each: impl FnMut()) -> Vec<Vec<f32>> {
    let mut random = Random::new(1);
    let matrices =
        [(); 2].map(|()| backend.matrix(&[random.matrix(DType::F32, 32, 32)], Role::Product).unwrap());
    let [mut x, mut sum] = [(); 2].map(|()| backend.buffer(8, 32).unwrap());
    let step = |(rows, matrix): (usize, usize)| {
        backend.write(&random.values(rows * 32, 1.0), &mut x);
        backend.write(&vec![0.0; rows * 32], &mut sum);
        (0..8).for_each(|_| backend.matmul_add(&x, &matrices[matrix], &mut sum));
        let sums = backend.read(&sum).unwrap();
        after_each();
        sums
    };
    [(1, 0), (1, 0), (1, 0), (5, 0), (5, 1), (1, 0)].map(step).into()
}

#[test]
#[ignore = "needs CUDA"]
fn a_step_that_comes_again_is_one_graph_whatever_its_sizes_and_buffers() {
    let (device, mut counts) = (device(), Vec::new());
    let found = steps(&mut gpu(&device), || {
        let activity = device.take_activity(false);
        counts.push([activity.graphs_built, activity.graph_launches]);
    });
    assert_eq!(counts, [[0, 0], [1, 1], [0, 1], [0, 1], [0, 1], [0, 1]]);
    for (found, expected) in found.iter().zip(steps(&mut Scalar, || ())) {
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4)
        );
    }
}

#[test]
#[ignore = "needs CUDA"]
fn more_kinds_of_step_than_graphs_do_not_keep_displacing_each_other() {
    let device = device();
    let mut gpu = gpu(&device);
    let mut x = gpu.buffer(1, 1).unwrap();
    for launches in (8..48).cycle().take(4 * 40) {
        gpu.write(&[1.0], &mut x);
        (0..launches).for_each(|_| gpu.map(Map::Scale(2.0), &mut x));
        assert_eq!(gpu.read(&x).unwrap(), [2f32.powi(launches)]);
    }
    let activity = device.take_activity(false);
    assert_eq!((activity.graphs_built, activity.graph_launches), (32, 3 * 32));
}

#[test]
#[ignore = "needs CUDA"]
fn a_back_end_may_be_made_used_and_dropped_on_three_threads() {
    let mut gpu = std::thread::spawn(|| gpu(&device())).join().unwrap();
    let (gpu, sums) = std::thread::spawn(move || (steps(&mut gpu, || ()), gpu))
        .join()
        .map(|(sums, gpu)| (gpu, sums))
        .unwrap();
    drop(gpu);
    assert_eq!(sums, steps(&mut crate::gpu(&device()), || ()));
}

#[test]
#[ignore = "needs CUDA"]
fn kernels_are_timed_by_events() {
    let device = device();
    let mut gpu = gpu(&device);
    device.take_activity(true);
    steps(&mut gpu, || ());
    let activity = device.take_activity(false);
    let counts = Vec::from_iter(activity.kernels.iter().map(|(name, kernel)| (&**name, kernel.dispatches)));
    assert_eq!((counts, activity.graph_launches), (vec![("matvec F32 x1", 32), ("matvec F32 x8", 16)], 0));
    assert!(activity.kernels.values().all(|kernel| !kernel.time.is_zero()));
}

#[test]
#[ignore = "needs CUDA"]
fn a_dry_run_finds_a_type_or_a_shape_that_has_no_native_kernel() {
    let mut dry_run = Gpu::empty(&device(), 8).unwrap();
    let refused = dry_run.matrix(&[Random::new(0).matrix(DType::Q5_1, 8, 32)], Role::Product).err();
    assert!(
        matches!(refused, Some(Error::Unavailable(cause)) if cause == "there is no native kernel for Q5_1")
    );
    let order = riffle_ops::HeadOrder::Tiled;
    let shape = riffle_ops::DeltaShape {
        key_heads: 1,
        value_heads: 1,
        key_dim: 256,
        value_dim: 8,
        conv_taps: 4,
        order,
    };
    let refused = dry_run.delta_states(shape, 1, 1).err();
    assert!(
        matches!(refused, Some(Error::Unavailable(cause)) if cause == "there is no native kernel `delta prepare`")
    );
}
