//! Operations that move or scale whole rows.

mod buffer;

use riffle_ops::{Activation, DynamicConv, Map, Result, Step};

use crate::Gpu;
use crate::executor::Work;
use crate::kernel::{Kernel, NONE, Source, THREADS};
use crate::memory::{Allocator, Memory};
use crate::native::Native;
use crate::recorder::bits;
pub use buffer::Buffer;

pub struct RowKernels {
    copy: Kernel,
    norm: Kernel,
    bias: Kernel,
    glu: Kernel,
    map: Kernel,
    conv: Kernel,
}

/// What follows an RMS norm.
#[derive(Clone, Copy)]
pub enum Norm<'a> {
    Plain,
    /// A layer norm, with this bias.
    Centred(&'a Memory),
    /// `out = (out + norm) · scale`
    Added(f32),
}

pub const ACTIVATION: &str = include_str!("activation.wgsl");
pub const NATIVE_ACTIVATION: &str = include_str!("activation.h");

pub fn sources() -> [Source; 6] {
    let source = |name: &str, wgsl: &[_], native: &[_]| {
        Source::new(name, wgsl).with_twin(Native::new(format!("rows_{}", name.replace(' ', "_")), native))
    };
    [
        source("copy", &[include_str!("copy.wgsl")], &[include_str!("copy.cpp")]),
        source("norm", &[include_str!("norm.wgsl")], &[include_str!("norm.cpp")]),
        source(
            "bias",
            &[ACTIVATION, include_str!("bias.wgsl")],
            &[NATIVE_ACTIVATION, include_str!("bias.cpp")],
        ),
        source("glu", &[ACTIVATION, include_str!("glu.wgsl")], &[NATIVE_ACTIVATION, include_str!("glu.cpp")]),
        source("map", &[include_str!("map.wgsl")], &[include_str!("map.cpp")]),
        source("dynamic conv", &[include_str!("conv.wgsl")], &[include_str!("conv.cpp")]),
    ]
}

/// What the CUDA executor copies with.
pub fn move_words() -> Native {
    Native::new("move_words", &[include_str!("move.cpp")])
}

impl RowKernels {
    pub fn new(allocator: &Allocator) -> Result<Self> {
        let [copy, norm, bias, glu, map, conv] = sources().map(|source| allocator.kernel(source));
        Ok(Self { copy: copy?, norm: norm?, bias: bias?, glu: glu?, map: map?, conv: conv? })
    }
}

/// A thread for each value.
pub fn each_value(width: usize, rows: usize) -> [usize; 3] {
    [width.div_ceil(THREADS), rows, 1]
}

impl Gpu {
    /// Gives the buffer this many rows, which `make(index, row)` makes on the host.
    pub(crate) fn fill(&mut self, rows: usize, out: &mut Buffer, mut make: impl FnMut(usize, &mut [f32])) {
        out.set_rows(rows);
        let (batch, stride) = (self.recorder.room() / out.stride, out.stride);
        for first in (0..rows).step_by(batch) {
            self.recorder.send_with(&out.memory, first * stride, batch.min(rows - first) * stride, |words| {
                for (index, row) in (first..).zip(bytemuck::cast_slice_mut(words).chunks_mut(stride)) {
                    make(index, &mut row[..out.width]);
                }
            });
        }
    }

    /// Copies each `(from, to)` row.
    pub(crate) fn move_rows(
        &mut self,
        x: &Buffer,
        moves: impl ExactSizeIterator<Item = (usize, usize)>,
        out: &Buffer,
    ) {
        assert_eq!(x.width, out.width);
        let count = moves.len();
        let checked = moves.inspect(|&(from, to)| assert!(x.has_room_for(from) && to < out.rows));
        let list = self.recorder.list(2 * count, checked.flat_map(<[usize; 2]>::from));
        self.copy(x, list, count, 0, out);
    }

    pub(crate) fn copy_to_column(&mut self, x: &Buffer, column: usize, out: &mut Buffer) {
        assert!(column + x.width <= out.width);
        out.set_rows(x.rows);
        self.copy(x, NONE, x.rows, column, out);
    }

    fn copy(&mut self, x: &Buffer, moves: usize, rows: usize, column: usize, out: &Buffer) {
        let bindings = [&self.recorder.table(), &x.memory, &out.memory];
        let params = [x.width, x.stride, column, out.stride, moves];
        self.recorder.dispatch(
            &self.rows.copy,
            &bindings,
            &params,
            each_value(x.width, rows),
            Work::default(),
        );
    }

    pub(crate) fn norm(&mut self, x: &Buffer, weight: &Memory, kind: Norm, epsilon: f32, out: &mut Buffer) {
        let (bias, sum_scale) = match kind {
            Norm::Plain => (None, None),
            Norm::Centred(bias) => (Some(bias), None),
            Norm::Added(scale) => (None, Some(scale)),
        };
        assert!(weight.words().min(bias.unwrap_or(weight).words()) >= x.stride);
        out.match_rows(x);
        let bindings = [&x.memory, weight, bias.unwrap_or(weight), &out.memory];
        let params = [
            x.width,
            x.stride / 4,
            bits(epsilon),
            bias.is_some().into(),
            sum_scale.is_some().into(),
            sum_scale.map_or(0, bits),
        ];
        self.recorder.dispatch(&self.rows.norm, &bindings, &params, [x.rows, 1, 1], Work::default());
    }

    pub(crate) fn shift(&mut self, bias: &Memory, activation: Activation, x: &mut Buffer) {
        assert!(bias.words() >= x.width);
        let (params, groups) = ([x.width, x.stride, activation as usize], each_value(x.width, x.rows));
        self.recorder.dispatch(&self.rows.bias, &[bias, &x.memory], &params, groups, Work::default());
    }

    pub(crate) fn map_values(&mut self, map: Map, x: &mut Buffer) {
        let (is_cap, number) = match map {
            Map::Zero => (false, 0.0),
            Map::Scale(factor) => (false, factor),
            Map::SoftCap(cap) => (true, cap),
        };
        let (params, groups) =
            ([x.width, x.stride, is_cap.into(), bits(number)], each_value(x.width, x.rows));
        self.recorder.dispatch(&self.rows.map, &[&x.memory], &params, groups, Work::default());
    }

    pub(crate) fn gate(
        &mut self,
        activation: Activation,
        gate: &mut Buffer,
        up: &Buffer,
        scores: Option<&Buffer>,
    ) {
        assert!(scores.is_none_or(|scores| scores.rows == up.rows));
        gate.match_rows(up);
        let bindings = [&up.memory, scores.map_or(&self.unused[0], |scores| &scores.memory), &gate.memory];
        let params = [up.width, up.stride, scores.map_or(0, |scores| scores.stride), activation as usize];
        self.recorder.dispatch(
            &self.rows.glu,
            &bindings,
            &params,
            each_value(up.width, up.rows),
            Work::default(),
        );
    }

    pub(crate) fn convolve(
        &mut self,
        step: &Step,
        x: &Buffer,
        adjustments: &Buffer,
        conv: &DynamicConv<Self>,
        out: &mut Buffer,
    ) {
        let DynamicConv { ref base, taps, group, column, adds } = *conv;
        assert!(
            x.rows == step.tokens().len() && adjustments.rows == x.rows && base.words() >= taps * x.width
        );
        assert!(column + (taps * x.width).div_ceil(group) <= adjustments.width);
        out.match_rows(x);
        let taps =
            self.recorder.list(x.rows, step.rows().map(|(span, row)| taps.min(row - span.rows.start + 1)));
        let bindings = [&self.recorder.table(), &x.memory, base, &adjustments.memory, &out.memory];
        let params = [x.width, x.stride, adjustments.stride, column, group, adds.into(), taps];
        self.recorder.dispatch(
            &self.rows.conv,
            &bindings,
            &params,
            each_value(x.width, x.rows),
            Work::default(),
        );
    }
}
