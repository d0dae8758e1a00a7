//! Matrix products. A few rows go through the narrow kernel, and more through tiles.

mod variant;

use std::sync::Arc;

use riffle_ops::{Activation, Mlp};

use crate::Gpu;
use crate::matrix::{self, Matrix, Resident, runs};
use crate::memory::Memory;
use crate::recorder::Work;
use crate::rows::Buffer;
#[cfg(test)]
pub use variant::scales_source;
pub use variant::{Kernels, LEAST_TILED_ROWS, ROUTES, Variant};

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
    pub variant: Variant,
    /// For experts: the routes, and how many choices share a row of `x`.
    pub routing: Option<(&'a Memory, usize)>,
    /// For the endings that gate.
    pub activation: Activation,
}

impl<'a> Jobs<'a> {
    fn plain(x: &'a Buffer) -> Self {
        let variant = Variant::for_rows(x.rows);
        Self {
            x,
            rows: x.rows,
            count: x.rows.div_ceil(variant.rows()),
            variant,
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
        let (kernel, sides) =
            (kernels.products.of(jobs.variant), if ending < Ending::SetBoth { 1 } else { 2 });
        let x = match &matrices[0].turn {
            Some(turn) => turn.apply(self, jobs.x),
            None => jobs.x.memory.clone(),
        };
        let scales = &self.scratch[1];
        if kernel.pipeline().extras.f16 {
            assert!(jobs.x.rows <= scales.words());
            let (params, groups) = ([jobs.x.stride / 4], [jobs.x.rows, 1, 1]);
            self.recorder.dispatch(&kernels.products.scales, &[&x, scales], &params, groups, Work::default());
        }
        let (routes, sharing) = jobs.routing.unwrap_or((&self.unused[0], 0));
        let second_out = second_out.map_or(&self.unused[1], |out| &out.memory);
        for (first, second) in matrices[0].pieces.iter().zip(&matrices[1].pieces) {
            let matrix::Piece { rows, experts, .. } = first;
            let bindings = [
                &first.memory,
                &second.memory,
                &kernels.codebook,
                &x,
                routes,
                &out.memory,
                second_out,
                scales,
            ];
            let job_macs =
                sides * rows.len() * layout.columns * jobs.variant.rows() * experts.len() / all_experts;
            let bytes = sides * first.memory.bytes() * jobs.count.min(all_experts) / all_experts;
            for run in runs(jobs.count, self.recorder.parts_at_once(kernel, job_macs)) {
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
                let groups = [rows.len().div_ceil(jobs.variant.outputs() / sides), run.len(), 1];
                self.recorder.dispatch(kernel, &bindings, &params, groups, work);
            }
        }
    }
}
