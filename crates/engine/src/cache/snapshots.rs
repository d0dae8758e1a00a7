//! Buffers for recurrent state. They are reused, since faulting one in costs more than filling it.

use riffle_model::{Model, StateFormat};

pub struct Snapshot(Vec<u8>);

impl Snapshot {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

pub struct Snapshots {
    bytes_each: usize,
    format: StateFormat,
    budget: usize,
    in_use: usize,
    unused: Vec<Snapshot>,
}

impl Snapshots {
    pub fn new(bytes_each: usize, format: StateFormat, budget: usize) -> Self {
        Self { bytes_each, format, budget, in_use: 0, unused: Vec::new() }
    }

    pub fn are_needed(&self) -> bool {
        self.bytes_each > 0
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn bytes_each(&self) -> usize {
        self.bytes_each
    }

    pub fn limit(&self) -> usize {
        self.budget.checked_div(self.bytes_each).unwrap_or(0)
    }

    pub fn in_use(&self) -> usize {
        self.in_use
    }

    pub fn are_exhausted(&self) -> bool {
        self.are_needed() && self.in_use == self.limit()
    }

    pub fn take(&mut self) -> Snapshot {
        self.in_use += 1;
        self.unused.pop().unwrap_or_else(|| Snapshot(vec![0; self.bytes_each]))
    }

    pub fn put_back(&mut self, snapshot: Option<Snapshot>) {
        self.in_use -= usize::from(snapshot.is_some());
        self.unused.extend(snapshot);
    }

    /// Frees the buffers that hold nothing.
    pub fn shrink(&mut self) {
        self.unused = Vec::new();
    }

    pub fn capture(&mut self, model: &mut dyn Model, slot: u32) -> riffle_ops::Result<Snapshot> {
        let mut snapshot = self.take();
        if let Err(error) = model.export_state(slot as usize, self.format, snapshot.bytes_mut()) {
            self.put_back(Some(snapshot));
            return Err(error);
        }
        Ok(snapshot)
    }

    pub fn install(&self, snapshot: &Snapshot, model: &mut dyn Model, slot: u32) {
        model.import_state(snapshot.bytes(), self.format, slot as usize);
    }
}
