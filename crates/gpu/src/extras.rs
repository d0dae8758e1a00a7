//! The features that kernels use where a GPU has them. On wgpu, every kernel has a form without each.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Target;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Extras {
    pub subgroups: bool,
    pub f16: bool,
    /// Cooperative matrices need both subgroups and F16.
    pub matrices: Option<Matrices>,
    pub native: Option<Target>,
    /// Metal 4's tensor operations, in native kernels.
    pub tensors: bool,
}

/// Square cooperative matrices of F16, summed in F32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrices {
    pub edge: usize,
    /// The fewest subgroups that a workgroup may have, up to four.
    pub subgroups: usize,
    /// Whether a workgroup may have more than `subgroups`.
    pub has_spare_subgroups: bool,
}

/// One of the [`Extras`]. A kernel that fails gives them up from the last to the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extra {
    Subgroups,
    F16,
    Matrices,
    Native,
    Tensors,
}

impl Extras {
    pub(crate) fn highest(self) -> Option<Extra> {
        let all = [
            (self.tensors, Extra::Tensors),
            (self.native.is_some(), Extra::Native),
            (self.matrices.is_some(), Extra::Matrices),
            (self.f16, Extra::F16),
            (self.subgroups, Extra::Subgroups),
        ];
        all.into_iter().find_map(|(has, extra)| has.then_some(extra))
    }

    /// These extras without `extra` and those above it.
    pub(crate) fn below(self, extra: Extra) -> Self {
        match extra {
            Extra::Subgroups => Self::default(),
            Extra::F16 => Self { subgroups: self.subgroups, ..Self::default() },
            Extra::Matrices => Self { matrices: None, ..self.below(Extra::Native) },
            Extra::Native => Self { native: None, tensors: false, ..self },
            Extra::Tensors => Self { tensors: false, ..self },
        }
    }
}

impl fmt::Display for Extra {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Native => f.pad("native kernels"),
            Self::Tensors => f.pad("tensor operations"),
            _ => f.pad(&format!("{self:?}").to_lowercase()),
        }
    }
}

impl fmt::Display for Extras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matrices = self.matrices.map(|Matrices { edge, .. }| format!("{edge}x{edge} matrices"));
        let names = [
            self.subgroups.then(|| Extra::Subgroups.to_string()),
            self.f16.then(|| Extra::F16.to_string()),
            matrices,
            self.native.map(|_| Extra::Native.to_string()),
            self.tensors.then(|| Extra::Tensors.to_string()),
        ];
        let names: Vec<_> = names.into_iter().flatten().collect();
        f.pad(&if names.is_empty() { "no extras".into() } else { names.join(", ") })
    }
}
