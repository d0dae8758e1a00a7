//! One weight in its file, and the form it takes once loaded.

use riffle_formats::{DType, Tensor};

use super::Kind;
use crate::config::{Config, Source};

#[derive(Debug)]
pub struct Weight {
    pub(super) kind: Kind,
    /// One matrix, or one for each expert, all of one shape and type. A vector is a matrix of one row.
    pub(super) stack: Vec<Tensor>,
}

impl Weight {
    pub fn values(&self) -> usize {
        self.stack.len() * self.stack[0].rows() * self.stack[0].columns()
    }

    pub fn bytes(&self, to_q8_0: bool) -> usize {
        self.loaded_dtype(to_q8_0).bytes_for(self.values())
    }

    fn loaded_dtype(&self, to_q8_0: bool) -> DType {
        let (stored, columns) = (self.stack[0].dtype(), self.stack[0].columns());
        let convertible = stored.is_float() && columns.is_multiple_of(DType::Q8_0.block_len());
        match self.kind {
            Kind::Matrix | Kind::Experts if to_q8_0 && convertible => DType::Q8_0,
            kind if kind.is_matrix() => stored,
            _ => DType::F32,
        }
    }

    pub(super) fn matrices(&self, to_q8_0: bool) -> Vec<Tensor> {
        if self.loaded_dtype(to_q8_0) == self.stack[0].dtype() {
            return self.stack.clone();
        }
        let convert = |source: &Tensor| {
            let quantized = source.to_q8_0();
            source.release();
            quantized
        };
        self.stack.iter().map(convert).collect()
    }

    /// The values that the operations expect, whatever the source's conventions.
    pub(super) fn vector(&self, config: &Config) -> Vec<f32> {
        let tensor = &self.stack[0];
        let values = tensor.to_f32();
        tensor.release();
        let unconverted = config.source != Source::Gguf && config.architecture.is_qwen();
        match self.kind {
            Kind::Norm if unconverted => values.iter().map(|value| 1.0 + value).collect(),
            Kind::DecayRate if unconverted => values.iter().map(|value| -value.exp()).collect(),
            Kind::Conv => {
                let taps = tensor.columns();
                (0..taps).flat_map(|tap| values[tap..].iter().step_by(taps).copied()).collect()
            }
            _ => values,
        }
    }
}
