//! RMS normalization.

use riffle_ops::Backend;

use super::Pass;
use crate::Result;
use crate::config::Name;
use crate::loader::Loader;
use crate::weights::Weight;

pub struct RmsNorm<B: Backend> {
    pub weight: B::Vector,
    epsilon: f32,
}

impl<B: Backend> RmsNorm<B> {
    /// A norm of the hidden state.
    pub fn load(loader: &mut Loader<B>, name: Name) -> Result<Self> {
        let weight = loader.tensors.claim(name, &[loader.config.hidden]);
        Self::place(loader, weight)
    }

    pub fn place(loader: &mut Loader<B>, weight: Weight) -> Result<Self> {
        let lacks_one = loader.config.has_zero_centered_norms;
        let restore = |values: Vec<f32>| {
            if lacks_one { values.iter().map(|value| 1.0 + value).collect() } else { values }
        };
        Ok(Self { weight: loader.place_vector(weight, restore)?, epsilon: loader.config.epsilon })
    }

    pub fn forward(&self, pass: &mut Pass<B>, x: &B::Buffer, out: &mut B::Buffer) {
        pass.backend.rms_norm(x, &self.weight, self.epsilon, out);
    }

    /// `sum = (sum + norm(x)) · scale`
    pub fn add(&self, pass: &mut Pass<B>, x: &B::Buffer, scale: f32, sum: &mut B::Buffer) {
        pass.backend.add_normed(x, &self.weight, self.epsilon, scale, sum);
    }
}
