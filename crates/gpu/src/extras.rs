//! The features that kernels use where a GPU has them. Every kernel has a form without each.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Extras {
    pub subgroups: bool,
    pub f16: bool,
    /// They need both of the above.
    pub matrices: Option<Matrices>,
}

/// Square cooperative matrices of F16, summed in F32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrices {
    pub edge: usize,
    /// The fewest subgroups that a workgroup may have, up to four.
    pub subgroups: usize,
    /// Whether it may have more.
    pub has_spare_subgroups: bool,
}

/// A kernel gives them up from the last to the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extra {
    Subgroups,
    F16,
    Matrices,
}

impl Extras {
    pub(crate) fn highest(self) -> Option<Extra> {
        let others = [(self.f16, Extra::F16), (self.subgroups, Extra::Subgroups)];
        self.matrices
            .map(|_| Extra::Matrices)
            .or(others.into_iter().find_map(|(has, extra)| has.then_some(extra)))
    }

    /// Without that one and those above it.
    pub(crate) fn below(self, extra: Extra) -> Self {
        match extra {
            Extra::Subgroups => Self::default(),
            Extra::F16 => Self { subgroups: self.subgroups, ..Self::default() },
            Extra::Matrices => Self { matrices: None, ..self },
        }
    }
}

impl fmt::Display for Extra {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Extras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matrices = self.matrices.map(|Matrices { edge, .. }| format!("{edge}x{edge} matrices"));
        let names = [self.subgroups.then_some("subgroups"), self.f16.then_some("f16"), matrices.as_deref()];
        let names: Vec<_> = names.into_iter().flatten().collect();
        f.pad(&if names.is_empty() { "no extras".into() } else { names.join(", ") })
    }
}
