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
    /// Those that no refusal put right, and why.
    pub(super) failed: BTreeMap<String, String>,
}

/// A kernel does without this extra, and those above it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub extra: Extra,
    pub cause: String,
}

impl Verdicts {
    pub(crate) fn allowed(&self, kernel: &str, offered: Extras) -> Extras {
        self.refusals.get(kernel).map_or(offered, |refusal| offered.below(refusal.extra))
    }

    /// The kernel's other form is untried, in whichever cases use it.
    pub(crate) fn refuse(&mut self, kernel: &str, extra: Extra, cause: String) {
        self.refusals.insert(kernel.into(), Refusal { extra, cause });
        self.passed.clear();
    }

    /// A sentence for each refusal.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |(kernel, Refusal { extra, cause }): (_, &Refusal)| {
            format!("the kernel `{kernel}` runs without {extra}: {cause}")
        };
        self.refusals.iter().map(warning).collect()
    }
}
