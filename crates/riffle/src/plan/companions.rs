//! Whether a companion, which is a draft or a vision tower, is worth its memory.

use std::path::PathBuf;

use anyhow::{Result, bail};
use riffle_engine::MemoryPlan;
use riffle_model::ModelSpec;

use super::planner::LEAST_CONTEXT;
use super::{Budget, Planner};
use crate::hardware::Offload;

/// What a coding agent needs. An automatic companion may take only what the context has beyond it.
const RESERVED_CONTEXT: usize = 64 << 10;
/// A requested draft may halve the context, but need leave no more than this.
const CONTEXT_BESIDE_REQUESTED: usize = 16 << 10;

/// The draft and the vision tower that are loaded beside a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Companions {
    /// The kind of draft model, if there is one. N-gram lookup does not count.
    pub draft_kind: Option<&'static str>,
    /// The draft's path or id, unless it is the model's own MTP layer.
    pub draft: Option<String>,
    /// Whether there is a vision tower.
    pub has_vision: bool,
    /// The tower's file, unless it is part of the model's own.
    pub projector: Option<PathBuf>,
}

/// Whether an option asked for a companion.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Automatic,
    Requested,
}

/// A model with a companion that is known to fit.
pub struct Arrangement {
    spec: ModelSpec,
    offload: Offload,
}

/// `without` is the plan before the companion, if there is one.
fn is_affordable(with: MemoryPlan, without: Option<MemoryPlan>, origin: Origin, is_split: bool) -> bool {
    let Some(without) = without else { return true };
    let least = match origin {
        Origin::Requested => (without.context / 2).min(CONTEXT_BESIDE_REQUESTED),
        // The split was chosen for `LEAST_CONTEXT`; any more context comes only from rounding to whole layers.
        Origin::Automatic if is_split => without.context.min(LEAST_CONTEXT),
        Origin::Automatic => without.context.min(RESERVED_CONTEXT),
    };
    with.placement <= without.placement && with.context >= least
}

impl Planner {
    pub fn companions(&self) -> Companions {
        Companions {
            draft_kind: self.spec.draft().map(|draft| draft.kind),
            draft: self.draft.clone(),
            has_vision: self.spec.vision().is_some(),
            projector: self.projector.clone(),
        }
    }

    /// `towers` is the model with its tower at each limit on pixels. Takes the first that is affordable, if any.
    pub(super) fn adopt_tower(&mut self, towers: Vec<ModelSpec>) -> bool {
        // `decide` repeats this call, and reports its error.
        if self.choose_offload().is_err() {
            return false;
        }
        let mut towers = towers.into_iter();
        let found = towers.find_map(|tower| self.try_companion(tower, Origin::Automatic));
        self.cheaper_vision = towers.collect();
        found.map(|(arrangement, _)| self.apply(arrangement)).is_some()
    }

    /// Finds room for the draft that `add` gives a model. Images get smaller for any draft, and an automatic
    /// tower gives way to a requested draft before the context does.
    pub(super) fn arrange_draft(
        &mut self,
        add: impl Fn(&ModelSpec) -> Result<ModelSpec>,
        origin: Origin,
    ) -> Result<Arrangement> {
        let cheaper = self
            .cheaper_vision
            .iter()
            .filter(|model| origin == Origin::Requested || model.vision().is_some());
        let drafted = [&self.spec].into_iter().chain(cheaper).map(add).collect::<Result<Vec<_>>>()?;
        self.hardware.ensure_kernels(&drafted[0], self.options.kv_format)?;
        let last_resort =
            drafted.last().cloned().filter(|_| origin == Origin::Requested).map(|model| (model, origin));
        for (model, origin) in drafted.into_iter().map(|model| (model, Origin::Automatic)).chain(last_resort)
        {
            match self.try_companion(model, origin) {
                Some((arrangement, plan)) if plan.shape.speculative_rows > 1 => return Ok(arrangement),
                _ => {}
            }
        }
        bail!("there is too little memory for it beside the context; a lower --max-context leaves more")
    }

    pub(super) fn apply(&mut self, Arrangement { spec, offload }: Arrangement) {
        if self.spec.vision().is_some() && spec.vision().is_none() {
            self.warnings.push(
                "serving without vision: there is too little memory for the tower beside the draft".into(),
            );
            self.projector = None;
        }
        (self.spec, self.hardware.offload) = (spec, offload);
    }

    /// Plans `larger`, and leaves the model as it was. `None` if it is not affordable.
    fn try_companion(&mut self, larger: ModelSpec, origin: Origin) -> Option<(Arrangement, MemoryPlan)> {
        // Both are planned now: the free memory and the process's size change as candidates are read.
        let without = Budget::plan(self).ok().map(|budget| budget.plan);
        let (plain, offload) = (std::mem::replace(&mut self.spec, larger), self.hardware.offload);
        // A companion may push more of a model off the GPU, but is not worth splitting one that fits.
        let is_split = self.hardware.is_split();
        let is_placed = !is_split || self.choose_offload().is_ok();
        // The final budget is made later, and a companion that only just fits now must not fail the load then.
        let with = Budget::plan(self).ok().filter(|budget| is_placed && budget.has_slack(self));
        let arrangement = Arrangement {
            spec: std::mem::replace(&mut self.spec, plain),
            offload: std::mem::replace(&mut self.hardware.offload, offload),
        };
        let with = with?.plan;
        is_affordable(with, without, origin, is_split).then_some((arrangement, with))
    }
}

#[test]
fn a_companion_may_not_take_the_reserved_context_or_change_how_the_weights_are_held() {
    use riffle_engine::Placement::{Mapped, Paged, Whole};
    use riffle_engine::{BatchShape, MemoryBreakdown};
    let plan = |(placement, context)| MemoryPlan {
        context,
        shape: BatchShape { sequences: 1, rows: 128, speculative_rows: 8 },
        pages: 0,
        bytes: MemoryBreakdown::default(),
        cache_is_cut: true,
        placement,
        repacked: 0,
    };
    // Whether it is affordable if automatic, if automatic in a split model, and if requested.
    for (with, without, expected) in [
        ((Whole, 65_536), (Whole, 133_120), [true; 3]),
        ((Whole, 65_535), (Whole, 133_120), [false, true, true]),
        ((Whole, 16_383), (Whole, 133_120), [false; 3]),
        ((Whole, 8192), (Whole, 8192), [true; 3]),
        ((Whole, 4096), (Whole, 8192), [false, false, true]),
        ((Whole, 4095), (Whole, 8192), [false; 3]),
        ((Mapped, 8192), (Whole, 4096), [false; 3]),
        ((Paged, 8192), (Mapped, 4096), [false; 3]),
        ((Paged, 8192), (Paged, 8192), [true; 3]),
    ] {
        let cases = [(Origin::Automatic, false), (Origin::Automatic, true), (Origin::Requested, false)];
        let verdicts =
            cases.map(|(origin, is_split)| is_affordable(plan(with), Some(plan(without)), origin, is_split));
        assert_eq!(verdicts, expected, "{with:?}");
    }
}
