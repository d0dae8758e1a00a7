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
    pub fn single(kind: Kind, tensor: &Tensor) -> Self {
        Self { kind, stack: vec![tensor.slice_rows(0..tensor.rows())] }
    }

    /// As it is stored. Of experts, the first.
    pub fn tensor(&self) -> &Tensor {
        &self.stack[0]
    }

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

    /// Whether it is a matrix that a back end can use straight from the file.
    pub fn can_stay_mapped(&self, to_q8_0: bool) -> bool {
        self.kind.is_matrix() && self.loaded_dtype(to_q8_0) == self.stack[0].dtype()
    }

    pub fn is_experts(&self) -> bool {
        self.kind == Kind::Experts
    }

    pub(super) fn matrices(&self, to_q8_0: bool) -> Vec<Tensor> {
        if self.loaded_dtype(to_q8_0) == self.stack[0].dtype() {
            return self.stack.clone();
        }
        let convert = |source: &Tensor| {
            let (quantized, _) = source.converted(DType::Q8_0);
            source.release();
            quantized
        };
        self.stack.iter().map(convert).collect()
    }

    /// Like `matrices`, but zeros stand in for a conversion's results.
    pub(super) fn stand_ins(&self, to_q8_0: bool) -> Vec<Tensor> {
        let (first, dtype) = (&self.stack[0], self.loaded_dtype(to_q8_0));
        if dtype == first.dtype() {
            return self.stack.clone();
        }
        let zeros = vec![0; self.bytes(to_q8_0) / self.stack.len()];
        vec![first.with_stored(dtype, zeros); self.stack.len()]
    }

    /// What may be resident beside the back end's copy while that is made.
    pub(super) fn source_bytes(&self, to_q8_0: bool) -> usize {
        let stored = self.stack[0].dtype();
        let converted = if self.loaded_dtype(to_q8_0) == stored { 0 } else { self.bytes(to_q8_0) };
        stored.bytes_for(self.values()) + converted
    }

    pub fn release(&self) {
        self.stack.iter().for_each(Tensor::release);
    }

    /// The values that the operations expect, whatever the source's conventions.
    pub fn vector(&self, config: &Config) -> Vec<f32> {
        let tensor = &self.stack[0];
        let values = tensor.to_f32();
        tensor.release();
        let lacks_one = matches!(config.source, Source::HuggingFace { is_converted: false, .. });
        match self.kind {
            Kind::Norm if lacks_one && config.architecture.is_qwen() => {
                values.iter().map(|value| 1.0 + value).collect()
            }
            Kind::DecayRate if config.source != Source::Gguf => {
                values.iter().map(|value| -value.exp()).collect()
            }
            Kind::Conv => {
                let taps = config.delta().expect("only DeltaNet has one").conv_taps;
                (0..taps).flat_map(|tap| values[tap..].iter().step_by(taps).copied()).collect()
            }
            _ => values,
        }
    }
}
