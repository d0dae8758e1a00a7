//! How attention and the MLP leave the residual stream and rejoin it.
//!
//! DFlash 1 has `x += f(norm(x))`. DFlash 2 has `x += conv₁(f(conv₀(norm(x))))`, where each row adjusts
//! both kernels according to its own `norm(x)`.

use riffle_ops::{Backend, DynamicConv, Step};

use super::config::{ConvShape, DflashConfig};
use super::part::Part;
use super::weights::Group;
use crate::Result;
use crate::weights::{Kind, Loader, Weight};

pub struct Branch<B: Backend> {
    norm: B::Vector,
    epsilon: f32,
    convs: Option<Convs<B>>,
}

struct Convs<B: Backend> {
    tuner: B::Matrix,
    before: DynamicConv<B>,
    after: DynamicConv<B>,
}

pub struct BranchScratch<B: Backend> {
    /// `[block rows, hidden]`
    normed: B::Buffer,
    convs: Option<ConvScratch<B>>,
}

struct ConvScratch<B: Backend> {
    /// `[block rows, 2, taps, groups]`
    adjustments: B::Buffer,
    /// `[block rows, hidden]`: what goes into `f`, and later what comes out.
    inner: B::Buffer,
}

impl<B: Backend> Branch<B> {
    pub fn load(
        loader: &mut Loader<B>,
        config: &DflashConfig,
        layer: &Group,
        [norm, base, tuner]: [Part; 3],
    ) -> Result<Self> {
        let convs = config
            .conv()
            .map(|shape| Convs::load(loader, shape, &layer[&base], &layer[&tuner]))
            .transpose()?;
        Ok(Self { norm: loader.vector(&layer[&norm])?, epsilon: config.epsilon, convs })
    }

    /// Gives the input of `f`.
    pub fn leave<'a>(
        &self,
        backend: &mut B,
        step: &Step,
        x: &B::Buffer,
        scratch: &'a mut BranchScratch<B>,
    ) -> &'a B::Buffer {
        let BranchScratch { normed, convs } = scratch;
        backend.rms_norm(x, &self.norm, self.epsilon, normed);
        let Some((convs, ConvScratch { adjustments, inner })) = self.convs.as_ref().zip(convs.as_mut())
        else {
            return normed;
        };
        backend.matmul(normed, &mut [(&convs.tuner, adjustments)]);
        backend.dynamic_conv(step, normed, adjustments, &convs.before, inner);
        inner
    }

    /// `f` ends with `matrix · rows`, which is left to this so that it can be fused with the addition.
    pub fn rejoin(
        &self,
        backend: &mut B,
        step: &Step,
        (matrix, rows): (&B::Matrix, &B::Buffer),
        scratch: &mut BranchScratch<B>,
        x: &mut B::Buffer,
    ) {
        match self.convs.as_ref().zip(scratch.convs.as_mut()) {
            Some((convs, ConvScratch { adjustments, inner })) => {
                backend.matmul(rows, &mut [(matrix, inner)]);
                backend.dynamic_conv(step, inner, adjustments, &convs.after, x);
            }
            None => backend.matmul_add(rows, matrix, x),
        }
    }
}

impl<B: Backend> Convs<B> {
    fn load(loader: &mut Loader<B>, shape: ConvShape, bases: &Weight, tuner: &Weight) -> Result<Self> {
        let ConvShape { taps, group } = shape;
        let mut side = |side: usize| -> Result<_> {
            let kernel =
                Weight::single(Kind::Vector, &bases.tensor().slice_rows(side * taps..(side + 1) * taps));
            let column = side * shape.adjustments(loader.config.hidden);
            Ok(DynamicConv { base: loader.vector(&kernel)?, taps, group, column, adds: side == 1 })
        };
        Ok(Self { before: side(0)?, after: side(1)?, tuner: loader.matrix(tuner)? })
    }
}

impl<B: Backend> BranchScratch<B> {
    pub fn new(loader: &mut Loader<B>, config: &DflashConfig) -> Result<Self> {
        let hidden = loader.config.hidden;
        let convs = config.conv().map(|shape| -> Result<_> {
            Ok(ConvScratch {
                adjustments: loader.outputs(2 * shape.adjustments(hidden))?,
                inner: loader.outputs(hidden)?,
            })
        });
        Ok(Self { convs: convs.transpose()?, normed: loader.outputs(hidden)? })
    }
}
