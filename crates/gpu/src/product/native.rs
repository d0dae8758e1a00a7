//! The native product kernels: which one is a variant's twin, and how its work is cut up.

use riffle_formats::DType;

use super::Variant;
use crate::experts::NATIVE_ROUTES;
use crate::kernel::{Source, THREADS};
use crate::matrix::{PANEL, ResidentMatrix, STEP, decoder};
use crate::native::Native;
use crate::rows::NATIVE_ACTIVATION;
use crate::{Extras, Target};

const LANES: usize = 32;
const WARPS: usize = THREADS / LANES;
/// Rows of weights are partitioned until a product has about this many warps. Not tuned on any GPU.
const WANTED_WARPS: usize = 2048;
/// About this many of a stack's experts work at once for one row.
const USED_EXPERTS: usize = 8;
/// With fewer rows than this, several workgroups share the preparing of each.
const WANTED_INPUT_GROUPS: usize = 64;
const INPUTS: &str = include_str!("inputs.h");

pub fn inputs_source() -> Source {
    let files = [include_str!("../matrix/columns.h"), INPUTS, include_str!("inputs.cpp")];
    Source::new("product inputs", &[]).with_twin(Native::new("product_inputs", &files))
}

/// The size of a prepared row, as `inputs.h` describes it.
pub fn input_words(columns: usize) -> usize {
    4 * (34 * columns.div_ceil(STEP) + 2)
}

/// The workgroups that prepare one of this many rows.
pub fn input_segments(rows: usize, columns: usize) -> usize {
    WANTED_INPUT_GROUPS.div_ceil(rows.max(1)).min(columns.div_ceil(WARPS * STEP))
}

pub fn twin(variant: Variant, dtype: DType, extras: Extras) -> Option<Native> {
    let (target, rows, accumulate) = (extras.native?, variant.rows(), include_str!("accumulate.h"));
    // `pairs` is how many a workgroup takes if its warps need not share any.
    let kernel = |name: &str, files: &[_], rows: usize, pairs: usize, is_partitioned: bool| {
        let files = [&[NATIVE_ROUTES, NATIVE_ACTIVATION, INPUTS, include_str!("job.h")], files].concat();
        let constants = [("ROWS", rows), ("PAIRS", pairs), ("IS_PARTITIONED", is_partitioned.into())];
        Some(decoder::native(&format!("{name}_x{rows}"), dtype, &files)?.with(&constants).hot())
    };
    match rows {
        _ if dtype == DType::F32 => kernel("plain", &[include_str!("f32.cpp")], 8, 1, false),
        1 if target == Target::Metal => {
            kernel("one_row", &[accumulate, include_str!("one_row.cpp")], 1, THREADS / PANEL, true)
        }
        _ if extras.tensors => {
            let rows = if rows <= 8 { 8 } else { rows.max(32) };
            kernel("tensors", &[include_str!("tensors.cpp")], rows, WARPS, false).map(Native::using_tensors)
        }
        // An expert's tile of 32 rows is seldom full, and its second half costs nothing when it is empty.
        ..=32 => kernel("narrow", &[accumulate, include_str!("narrow.cpp")], rows.clamp(8, 16), WARPS, true),
        _ => {
            let warps = if target == Target::Cuda { 8 } else { WARPS };
            let tiles = kernel("tiles", &[accumulate, include_str!("tiles.cpp")], rows, warps, false);
            tiles.map(|tiles| tiles.with_threads(warps * LANES))
        }
    }
}

/// The split-K partitions of a row. They depend on the matrix's shape alone, since they decide the order of
/// the row's sums.
pub fn partitions(matrix: &ResidentMatrix) -> usize {
    let warps = matrix.rows.div_ceil(2 * PANEL) * matrix.experts.min(USED_EXPERTS);
    let useful = WANTED_WARPS.div_ceil(warps).min(matrix.layout.columns / (2 * STEP));
    1 << useful.clamp(1, WARPS).ilog2()
}

/// The outputs of a workgroup, over both sides of its pairs.
pub fn outputs(kernel: &Native, partitions: usize) -> usize {
    2 * PANEL * kernel.constant("PAIRS") / if kernel.constant("IS_PARTITIONED") == 1 { partitions } else { 1 }
}
