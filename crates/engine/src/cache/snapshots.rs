//! Buffers for recurrent state. They are reused, since faulting one in costs more than filling it.

use half::bf16;
use half::slice::HalfFloatSliceExt;
use riffle_model::Model;

use crate::StateFormat;

pub enum Snapshot {
    Fp32(Vec<f32>),
    Bf16(Vec<bf16>),
}

impl Snapshot {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Fp32(values) => bytemuck::cast_slice(values),
            Self::Bf16(values) => bytemuck::cast_slice(values),
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Fp32(values) => bytemuck::cast_slice_mut(values),
            Self::Bf16(values) => bytemuck::cast_slice_mut(values),
        }
    }
}

pub struct Snapshots {
    state_len: usize,
    format: StateFormat,
    budget: usize,
    in_use: usize,
    unused: Vec<Snapshot>,
    /// The model's side of a conversion to or from bf16.
    unrounded: Vec<f32>,
}

impl Snapshots {
    pub fn new(state_len: usize, format: StateFormat, budget: usize) -> Self {
        Self { state_len, format, budget, in_use: 0, unused: Vec::new(), unrounded: Vec::new() }
    }

    pub fn are_needed(&self) -> bool {
        self.state_len > 0
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn bytes_each(&self) -> usize {
        self.format.bytes(self.state_len)
    }

    pub fn limit(&self) -> usize {
        let conversion = match self.format {
            StateFormat::Fp32 => 0,
            StateFormat::Bf16 => StateFormat::Fp32.bytes(self.state_len),
        };
        self.budget.saturating_sub(conversion).checked_div(self.bytes_each()).unwrap_or(0)
    }

    pub fn in_use(&self) -> usize {
        self.in_use
    }

    pub fn are_exhausted(&self) -> bool {
        self.are_needed() && self.in_use == self.limit()
    }

    pub fn take(&mut self) -> Snapshot {
        self.in_use += 1;
        self.unused.pop().unwrap_or_else(|| match self.format {
            StateFormat::Fp32 => Snapshot::Fp32(vec![0.0; self.state_len]),
            StateFormat::Bf16 => Snapshot::Bf16(bytemuck::zeroed_vec(self.state_len)),
        })
    }

    pub fn put_back(&mut self, snapshot: Option<Snapshot>) {
        self.in_use -= usize::from(snapshot.is_some());
        self.unused.extend(snapshot);
    }

    /// Frees the buffers that hold nothing.
    pub fn shrink(&mut self) {
        (self.unused, self.unrounded) = (Vec::new(), Vec::new());
    }

    pub fn capture(&mut self, model: &mut dyn Model, slot: u32) -> riffle_ops::Result<Snapshot> {
        let mut snapshot = self.take();
        let exported = match &mut snapshot {
            Snapshot::Fp32(values) => model.export_state(slot as usize, values),
            Snapshot::Bf16(values) => {
                self.unrounded.resize(self.state_len, 0.0);
                let exported = model.export_state(slot as usize, &mut self.unrounded);
                values.convert_from_f32_slice(&self.unrounded);
                exported
            }
        };
        if let Err(error) = exported {
            self.put_back(Some(snapshot));
            return Err(error);
        }
        Ok(snapshot)
    }

    pub fn install(&mut self, snapshot: &Snapshot, model: &mut dyn Model, slot: u32) {
        match snapshot {
            Snapshot::Fp32(values) => model.import_state(values, slot as usize),
            Snapshot::Bf16(values) => {
                self.unrounded.resize(self.state_len, 0.0);
                values.convert_to_f32_slice(&mut self.unrounded);
                model.import_state(&self.unrounded, slot as usize);
            }
        }
    }
}
