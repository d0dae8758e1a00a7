//! What trials have found on a device. It holds for as long as the GPU, its driver and the build stay the same.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Extra, Extras};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdicts {
    /// By the kernel's name.
    pub refusals: BTreeMap<String, Refusal>,
    /// The cases that have passed under exactly those refusals.
    pub(super) passed: BTreeSet<String>,
    /// The cases whose native kernels have been timed against their twins.
    pub(super) timed: BTreeSet<String>,
    /// The cases that no refusal put right, and why.
    pub(super) failed: BTreeMap<String, String>,
}

/// A kernel does without this extra, and those above it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub extra: Extra,
    /// None if the kernel was right with it, but slower.
    pub cause: Option<String>,
}

impl Verdicts {
    pub(crate) fn allowed(&self, kernel: &str, offered: Extras) -> Extras {
        self.refusals.get(kernel).map_or(offered, |refusal| offered.below(refusal.extra))
    }

    /// Also forgets which cases have passed, since the kernel's other form is untried in whichever cases use
    /// it.
    pub(crate) fn refuse(&mut self, kernel: &str, extra: Extra, cause: impl Into<Option<String>>) {
        self.refusals.insert(kernel.into(), Refusal { extra, cause: cause.into() });
        self.passed.clear();
    }

    /// As `refuse`, unless the kernel does without that extra already.
    pub(crate) fn refuse_once(&mut self, kernel: &str, extra: Extra, cause: String) {
        if self.refusals.get(kernel).is_none_or(|refusal| refusal.extra > extra) {
            self.refuse(kernel, extra, cause);
        }
    }

    /// A sentence for each refusal that a fault caused.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |(kernel, Refusal { extra, cause }): (_, &Refusal)| {
            Some(format!("the kernel `{kernel}` runs without {extra}: {}", cause.as_ref()?))
        };
        self.refusals.iter().filter_map(warning).collect()
    }
}
