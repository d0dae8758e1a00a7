//! What surrounds attention and the MLP in a draft's layer.
//!
//! DFlash 1 has `x += f(norm(x))`. DFlash 2 has `x += conv₁(f(conv₀(norm(x))))`, where each row adjusts
//! both kernels according to its own `norm(x)`.

use riffle_ops::{Backend, DynamicConv};

use super::config::ConvShape;
use crate::Result;
use crate::config::Name;
use crate::loader::Loader;
use crate::nn::{NORMED, Pass, Projection, RmsNorm};
use crate::scratch::Scratch;

pub struct Branch<B: Backend> {
    norm: RmsNorm<B>,
    convs: Option<Convs<B>>,
    normed: Scratch,
}

struct Convs<B: Backend> {
    kernel_projection: B::Matrix,
    before: DynamicConv<B>,
    after: DynamicConv<B>,
    /// `[block rows, 2, taps, groups]`
    adjustments: Scratch,
    /// `[block rows, hidden]`: what goes into `f`, and later what comes out.
    inner: Scratch,
}

impl<B: Backend> Branch<B> {
    /// The names are those of the norm, the base kernels, and the matrix that adjusts them.
    pub fn load(
        loader: &mut Loader<B>,
        [norm, bases, projection]: [Name; 3],
        conv: Option<ConvShape>,
    ) -> Result<Self> {
        Ok(Self {
            norm: RmsNorm::load(loader, norm)?,
            convs: conv.map(|shape| Convs::load(loader, shape, bases, projection)).transpose()?,
            normed: loader.scratch(NORMED, loader.config.hidden),
        })
    }

    pub fn add<'a, 'p>(
        &self,
        pass: &mut Pass<'p, B>,
        x: &mut B::Buffer,
        f: impl FnOnce(&mut Pass<'p, B>, &B::Buffer) -> Projection<'a, B>,
    ) {
        let normed = &mut *pass.buffer(self.normed);
        self.norm.forward(pass, x, normed);
        let Some(convs) = &self.convs else { return f(pass, normed).add_to(pass, x) };
        let [adjustments, inner] = &mut pass.buffers([convs.adjustments, convs.inner]);
        pass.backend.matmul(normed, &mut [(&convs.kernel_projection, adjustments)]);
        pass.backend.dynamic_conv(pass.step, normed, adjustments, &convs.before, inner);
        f(pass, inner).write_to(pass, inner);
        pass.backend.dynamic_conv(pass.step, inner, adjustments, &convs.after, x);
    }
}

impl<B: Backend> Convs<B> {
    fn load(loader: &mut Loader<B>, shape: ConvShape, bases: Name, projection: Name) -> Result<Self> {
        let (ConvShape { taps, group }, hidden) = (shape, loader.config.hidden);
        let (bases, width) =
            (loader.tensors.claim_parameter(bases, &[2, taps, hidden]), shape.adjustments(hidden));
        let mut side = |side: usize| -> Result<_> {
            let base = loader.place_vector(bases.rows(side * taps..(side + 1) * taps), |values| values)?;
            Ok(DynamicConv { base, taps, group, column: side * width, adds: side == 1 })
        };
        Ok(Self {
            before: side(0)?,
            after: side(1)?,
            kernel_projection: loader.matrix(projection, [2 * width, hidden])?,
            adjustments: loader.scratch("kernel adjustments", 2 * width),
            inner: loader.scratch("convolved", hidden),
        })
    }
}
