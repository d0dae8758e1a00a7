//! Matrix products. A few rows go through the narrow kernel, and more through tiles.

use std::sync::Arc;

use riffle_formats::DType;
use riffle_ops::{Activation, Mlp, Result};

use crate::adapter::Matrices;
use crate::matrix::{self, Matrix, PANEL, Resident, decoder, runs};
use crate::memory::{Allocator, Memory};
use crate::recorder::{SUBMISSION_MACS, Work};
use crate::rows::{ACTIVATION, Buffer};
use crate::shader::{Kernel, Source, THREADS};
use crate::{Extras, Gpu};

/// The rows in a job of each kernel.
pub const JOB_ROWS: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];
const MOST_NARROW_ROWS: usize = 16;
/// Below this, tiles would be too few to fill a GPU, and two narrow jobs do better.
pub const LEAST_TILED_ROWS: usize = 33;
pub const ROUTES: &str = include_str!("../experts/routes.wgsl");

pub struct Kernels(Vec<Kernel>);

impl Kernels {
    pub fn new(allocator: &Allocator, dtype: DType) -> Result<Self> {
        let kernel = |&rows| allocator.kernel(source(dtype, rows, allocator.device().extras()));
        JOB_ROWS.iter().map(kernel).collect::<Result<_>>().map(Self)
    }
}

pub fn source(dtype: DType, rows: usize, extras: Extras) -> Source {
    let with = |kind: &str, files: &[&'static str]| {
        let files = [&[ROUTES, ACTIVATION, include_str!("job.wgsl")], files].concat();
        decoder::source(format!("{kind} {dtype} x{rows}"), dtype, &files).with(&[("ROWS", rows)])
    };
    if rows <= MOST_NARROW_ROWS {
        return with("matvec", &[include_str!("narrow.wgsl")]);
    }
    let (tiles, is_half) = (include_str!("tiles.wgsl"), extras.f16 && dtype != DType::F32);
    let source = match extras.matrices.filter(|_| is_half) {
        Some(Matrices { edge, subgroups }) => with("matmul", &[tiles, include_str!("cooperative.wgsl")])
            .with(&[("EDGE", edge), ("PARTS", subgroups)])
            .declaring(&format!("alias Inputs = coop_mat{edge}x{edge}<f16, A>;"))
            .declaring(&format!("alias Weights = coop_mat{edge}x{edge}<f16, B>;"))
            .declaring(&format!("alias Sums = coop_mat{edge}x{edge}<f32, C>;")),
        None => with("matmul", &[tiles, include_str!("registers.wgsl")]),
    };
    match is_half {
        true => source.declaring("alias Factor = f16; const FACTOR_LIMIT = 65504.0;"),
        false => source.declaring("alias Factor = f32; const FACTOR_LIMIT = 3e38;").in_a_pass_of_its_own(),
    }
}

/// What becomes of the sums. `job.wgsl` has the same list.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Ending {
    Set,
    Add,
    /// `out = activation(out) · sum`
    Gate,
    /// From here on there are two matrices. In this each has an output.
    SetBoth,
    /// `out = activation(first sum) · second sum`
    GateSecond,
}

/// Which rows of `x` meet which matrix of a stack.
#[derive(Clone, Copy)]
pub struct Jobs<'a> {
    pub x: &'a Buffer,
    /// Of the output.
    pub rows: usize,
    pub count: usize,
    /// An index into [`JOB_ROWS`].
    pub kernel: usize,
    /// For experts: the routes, and how many choices share a row of `x`.
    pub routing: Option<(&'a Memory, usize)>,
    /// For the endings that gate.
    pub activation: Activation,
}

impl<'a> Jobs<'a> {
    fn plain(x: &'a Buffer) -> Self {
        let narrow = JOB_ROWS.partition_point(|&rows| rows < x.rows.min(MOST_NARROW_ROWS));
        let kernel = if x.rows < LEAST_TILED_ROWS { narrow } else { JOB_ROWS.len() - 1 };
        Self {
            x,
            rows: x.rows,
            count: x.rows.div_ceil(JOB_ROWS[kernel]),
            kernel,
            routing: None,
            activation: Activation::Identity,
        }
    }
}

fn are_alike(a: &Resident, b: &Resident) -> bool {
    let [a, b] = [a, b].map(|matrix| (matrix.layout, matrix.rows, matrix.turn.as_ref().map(Arc::as_ptr)));
    a == b
}

impl Gpu {
    /// Neighbours of one type and shape share a dispatch.
    pub(crate) fn multiply_each(&mut self, x: &Buffer, mut products: &mut [(&Matrix, &mut Buffer)]) {
        while let [(first, out), rest @ ..] = products {
            let first = first.resident();
            products = match rest.first().is_some_and(|(second, _)| are_alike(first, second.resident())) {
                true => {
                    let ((second, second_out), rest) = rest.split_first_mut().expect("just seen");
                    assert_eq!(second_out.width, out.width);
                    second_out.set_rows(x.rows);
                    let matrices = [first, second.resident()];
                    self.multiply(Jobs::plain(x), matrices, Ending::SetBoth, out, Some(second_out));
                    rest
                }
                false => {
                    self.multiply(Jobs::plain(x), [first; 2], Ending::Set, out, None);
                    rest
                }
            };
        }
    }

    pub(crate) fn multiply_add(&mut self, x: &Buffer, matrix: &Matrix, sum: &mut Buffer) {
        assert_eq!(sum.rows, x.rows);
        self.multiply(Jobs::plain(x), [matrix.resident(); 2], Ending::Add, sum, None);
    }

    pub(crate) fn multiply_gated(&mut self, x: &Buffer, mlp: &Mlp<Self>, out: &mut Buffer) {
        self.multiply_gated_jobs(Jobs { activation: mlp.activation, ..Jobs::plain(x) }, mlp, out);
    }

    pub(crate) fn multiply_gated_jobs(&mut self, jobs: Jobs, mlp: &Mlp<Self>, out: &mut Buffer) {
        let (gate, up) = (mlp.gate.resident(), mlp.up.resident());
        if are_alike(gate, up) {
            self.multiply(jobs, [gate, up], Ending::GateSecond, out, None);
        } else {
            self.multiply(jobs, [gate; 2], Ending::Set, out, None);
            self.multiply(jobs, [up; 2], Ending::Gate, out, None);
        }
    }

    /// With an ending for one matrix, both of `matrices` are that one.
    pub(crate) fn multiply(
        &mut self,
        jobs: Jobs,
        matrices: [&Resident; 2],
        ending: Ending,
        out: &mut Buffer,
        second_out: Option<&Buffer>,
    ) {
        let Resident { layout, rows: outputs, experts: all_experts, ref kernels, .. } = *matrices[0];
        assert!(jobs.x.width == layout.columns && out.width == outputs);
        out.set_rows(jobs.rows);
        let (is_tiled, sides) =
            (JOB_ROWS[jobs.kernel] > MOST_NARROW_ROWS, if ending < Ending::SetBoth { 1 } else { 2 });
        let tile = if is_tiled { THREADS } else { 2 * PANEL } / sides;
        let x = match &matrices[0].turn {
            Some(turn) => turn.apply(self, jobs.x),
            None => jobs.x.memory.clone(),
        };
        let (routes, sharing) = jobs.routing.unwrap_or((&self.unused[0], 0));
        let second_out = second_out.map_or(&self.unused[1], |out| &out.memory);
        for (first, second) in matrices[0].pieces.iter().zip(&matrices[1].pieces) {
            let matrix::Piece { rows, experts, .. } = first;
            let bindings =
                [&first.memory, &second.memory, &kernels.codebook, &x, routes, &out.memory, second_out];
            // One narrow job takes little longer than reading its weights, which no watchdog minds.
            let job_macs = if jobs.rows > MOST_NARROW_ROWS {
                sides * rows.len() * layout.columns * JOB_ROWS[jobs.kernel] * experts.len() / all_experts
            } else {
                0
            };
            let bytes = sides * first.memory.bytes() * jobs.count.min(all_experts) / all_experts;
            for run in runs(jobs.count, (SUBMISSION_MACS / job_macs.max(1)).max(1)) {
                let params = [
                    layout.chunks(),
                    layout.panel_quads(),
                    rows.len(),
                    rows.start,
                    experts.start,
                    experts.len(),
                    run.start,
                    jobs.rows,
                    out.stride,
                    ending as usize,
                    sharing,
                    jobs.activation as usize,
                    layout.has_factors.into(),
                ];
                let work = Work { macs: job_macs * run.len(), bytes: bytes * run.len() / jobs.count };
                let groups = [rows.len().div_ceil(tile), run.len(), 1];
                self.recorder.dispatch(&kernels.products.0[jobs.kernel], &bindings, &params, groups, work);
            }
        }
    }
}
