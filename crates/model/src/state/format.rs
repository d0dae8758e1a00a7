//! How an exported slot holds its floats.

use half::bf16;

/// How an export holds recurrent state. Sliding windows are always exported as they are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StateFormat {
    #[default]
    Fp32,
    /// Half the size, but a cached request no longer gives exactly the logits of a cold one.
    Bf16,
}

/// What one exported slot holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateSize {
    /// Recurrent state, which a [`StateFormat`] may round.
    pub floats: usize,
    /// The KV cache of sliding windows, which nothing may round.
    pub window_bytes: usize,
}

impl StateSize {
    pub fn bytes(self, format: StateFormat) -> usize {
        self.floats * format.float_bytes() + self.window_bytes
    }
}

impl StateFormat {
    pub fn float_bytes(self) -> usize {
        match self {
            Self::Fp32 => size_of::<f32>(),
            Self::Bf16 => size_of::<bf16>(),
        }
    }

    /// Fills `out` with the floats that `read` writes. They pass through `staging` unless `out` can take them as they are.
    pub fn encode<T>(self, out: &mut [u8], staging: &mut Vec<f32>, read: impl FnOnce(&mut [f32]) -> T) -> T {
        if let (Self::Fp32, Ok(floats)) = (self, bytemuck::try_cast_slice_mut(out)) {
            return read(floats);
        }
        staging.resize(out.len() / self.float_bytes(), 0.0);
        let outcome = read(staging);
        match self {
            Self::Fp32 => out.copy_from_slice(bytemuck::cast_slice(staging)),
            Self::Bf16 => {
                let rounded = staging.iter().map(|&value| bf16::from_f32(value).to_ne_bytes());
                out.as_chunks_mut().0.iter_mut().zip(rounded).for_each(|(out, value)| *out = value);
            }
        }
        outcome
    }

    /// The floats that [`encode`](Self::encode) wrote.
    pub fn decode<'a>(self, bytes: &'a [u8], staging: &'a mut Vec<f32>) -> &'a [f32] {
        staging.clear();
        match (self, bytemuck::try_cast_slice(bytes)) {
            (Self::Fp32, Ok(floats)) => return floats,
            (Self::Fp32, Err(_)) => {
                staging.extend(bytes.as_chunks().0.iter().map(|&value| f32::from_ne_bytes(value)))
            }
            (Self::Bf16, _) => {
                staging.extend(bytes.as_chunks().0.iter().map(|&value| bf16::from_ne_bytes(value).to_f32()))
            }
        }
        staging
    }
}
