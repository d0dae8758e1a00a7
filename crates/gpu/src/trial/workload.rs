//! The kernels that a model will need of a GPU. A back end notes them while the model loads, or in a dry run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use riffle_formats::DType;
use riffle_ops::{AttentionShape, DeltaShape, KvFormat};

/// A kind of work, with all that decides the text of its kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    RowOperations,
    TopK,
    Product { dtype: DType, has_factors: bool, is_experts: bool },
    Routing { experts: usize, used: usize },
    HadamardRotation { block: usize },
    Attention(AttentionShape, KvFormat),
    Delta(DeltaShape),
}

/// Clones are the same list.
#[derive(Clone)]
pub struct Workload(Arc<Mutex<Vec<Case>>>);

impl Default for Workload {
    /// What every model needs.
    fn default() -> Self {
        Self(Arc::new(Mutex::new(vec![Case::RowOperations, Case::TopK])))
    }
}

impl Workload {
    pub(crate) fn add(&self, case: Case) {
        let mut cases = self.cases();
        if !cases.contains(&case) {
            cases.push(case);
        }
    }

    pub(super) fn cases(&self) -> MutexGuard<'_, Vec<Case>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
