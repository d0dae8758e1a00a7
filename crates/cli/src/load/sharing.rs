//! The plan of a model that shares a process, and its limit, with others, or follows another in it.

use anyhow::Result;
use riffle_engine::{MemoryPlan, Placement, Settings};
use riffle_model::VisionShape;
use riffle_server::library::{Room, Space};

use super::{Budget, EngineArgs, Plan};
use crate::machine::{self, Limit};

/// For each token of the vocabulary: the tokenizer, and the header that it is built from.
const VOCABULARY_TOKEN: usize = 256;
/// The code that a first load brings in.
const CODE: usize = 16 << 20;
/// How closely the least limit is found.
const STEP: usize = 1 << 20;
/// The cache gets one part in this many of the memory that is free, and the rest stays for later models.
const CACHE_PARTS: u64 = 4;

#[derive(Clone, Copy)]
pub struct Allowance {
    pub(super) limit: Limit,
    /// In place of the process's size, which includes the other models.
    pub(super) resident: usize,
    /// The tower of the model that this one replaces, and whether that had a draft.
    inherited: Option<(Option<VisionShape>, bool)>,
}

/// What the first plan of a server of one model started from.
#[derive(Clone, Copy)]
pub struct Baseline {
    allowance: Allowance,
    vocabulary: usize,
}

impl Plan {
    pub fn baseline(&self, budget: &Budget) -> Baseline {
        let inherited = Some((self.spec.vision(), self.spec.draft().is_some()));
        let allowance = Allowance { limit: budget.limit, resident: self.resident, inherited };
        Baseline { allowance, vocabulary: self.spec.vocabulary() }
    }

    /// For a model that replaces the first. The process has since grown into the room that was planned for that,
    /// and counting it twice would cut the context with each reload.
    pub fn inherit(&mut self, Baseline { allowance, vocabulary }: Baseline) {
        let more = self.spec.vocabulary().saturating_sub(vocabulary) * VOCABULARY_TOKEN;
        self.allowance = Some(Allowance { resident: allowance.resident + more, ..allowance });
    }

    /// Whether the model that this one replaces had its extras too. They then need no slack for the process to
    /// grow, since the inherited size is the final one.
    pub(super) fn has_inherited_extras(&self) -> bool {
        self.allowance.and_then(|allowance| allowance.inherited).is_some_and(|(vision, has_draft)| {
            self.spec.vision() == vision && (has_draft || self.spec.draft().is_none())
        })
    }

    /// Has the model planned as if the unpinned ones had gone, so that its context does not depend on them.
    pub fn allow(&mut self, space: Space, limit: Limit) {
        let estimate = space.base as usize + CODE + self.spec.vocabulary() * VOCABULARY_TOKEN;
        let resident = if space.is_alone { estimate.max(machine::resident()) } else { estimate };
        self.hardware.share();
        self.allowance = Some(Allowance {
            limit: limit.share((space.base + space.most) as usize, "what the pinned models leave"),
            resident,
            inherited: None,
        });
    }

    /// Claims the least that gives all of `whole` but its cache, and then some cache from what is free.
    pub fn claim(
        &self,
        whole: Budget,
        room: &Room,
        space: Space,
        args: &EngineArgs,
        settings: &Settings,
    ) -> Result<Budget> {
        let claim =
            |peak: usize| room.claim((peak as u64).saturating_sub(space.base)).map_err(anyhow::Error::msg);
        if whole.plan.placement == Placement::Paged {
            // Its weights are outside the plan, and use whatever is free.
            claim(whole.limit.bytes)?;
            return Ok(whole);
        }
        let essence = |plan: &MemoryPlan| (plan.context, plan.shape, plan.placement, plan.repacked);
        let within = |bytes| {
            let budget =
                Budget::within(whole.limit.share(bytes, "its share of the library's"), self, args, settings)
                    .ok();
            budget.filter(|budget| essence(&budget.plan) == essence(&whole.plan))
        };
        let (mut too_little, mut least) = (whole.plan.bytes.weights, whole.plan.bytes.peak);
        while too_little + STEP < least {
            let bytes = too_little.midpoint(least);
            *if within(bytes).is_some() { &mut least } else { &mut too_little } = bytes;
        }
        let with_cache = least + (claim(least)? / CACHE_PARTS) as usize;
        let cut = if with_cache < whole.plan.bytes.peak { within(with_cache) } else { None };
        let budget = cut.unwrap_or(whole);
        claim(budget.plan.bytes.peak)?;
        if budget.plan.bytes.device > 0 && self.hardware.room().dedicated > 0 {
            room.hold_card();
        }
        Ok(budget)
    }
}
