//! Takes the steps of a start up to the loading of weights, and keeps every fault instead of the first.

use std::sync::Arc;

use anyhow::{Result, bail};
use riffle_chat::{Chat, ChatSettings};
use riffle_engine::{Placement, Settings};
use riffle_formats::Checkpoint;
use riffle_hub::{Catalog, Resolved};
use riffle_model::ModelSpec;
use tracing::subscriber::{NoSubscriber, with_default};

use super::memory::Budget;
use super::sources::Sources;
use super::{EngineArgs, Hardware, LoadArgs, Plan, VisionArgs, reasons};
use crate::machine::{self, Limit};

/// How a model would be served.
pub struct Check<'a> {
    pub load: &'a LoadArgs,
    pub engine: &'a EngineArgs,
    pub chat: &'a ChatSettings,
    pub settings: &'a Settings,
}

#[derive(Default)]
pub struct Findings {
    /// Why it cannot be served. The faults are among them.
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    /// In its keys and tensors.
    pub faults: Vec<riffle_model::Error>,
    pub chat: Option<Chat>,
    /// The model alone, without a draft or a tower.
    pub spec: Option<ModelSpec>,
    pub plan: Option<Plan>,
    pub budget: Option<Budget>,
}

impl Findings {
    /// What it is, if not a language model.
    pub fn accessory(&self) -> Option<&'static str> {
        self.faults.iter().find_map(|fault| match fault {
            riffle_model::Error::Accessory(what) => Some(*what),
            _ => None,
        })
    }
}

impl Check<'_> {
    /// Refuses a model that has yet to be downloaded and could not be served. If its headers cannot be had,
    /// the download goes ahead.
    pub fn before_download(&self, model: &str) -> Result<()> {
        let hub = self.load.hub();
        if riffle_hub::resolve(model, &riffle_hub::Options { offline: true, ..hub.clone() }).is_ok() {
            return Ok(());
        }
        let catalog = Arc::new(Catalog::open(model, &hub)?);
        if catalog.is_on_disk() {
            return Ok(());
        }
        match catalog.preview() {
            Ok(preview) => {
                let reasons = self.run(&catalog, &preview.model, None)?.reasons;
                if !reasons.is_empty() {
                    bail!(
                        "{model} cannot be served, so it was not downloaded: {}",
                        reasons::folded(&reasons).join("; ")
                    );
                }
            }
            Err(error @ (riffle_hub::Error::Gated { .. } | riffle_hub::Error::MissingFile { .. })) => {
                bail!(error)
            }
            Err(error) => tracing::warn!("{model} is checked only once it is downloaded: {error}"),
        }
        // The real plan is charged for whatever is resident.
        machine::trim_heap();
        Ok(())
    }

    /// With `extras` a tower and a draft are chosen too. An error is the flags' fault, not the model's.
    pub fn run(
        &self,
        catalog: &Arc<Catalog>,
        model: &Resolved,
        extras: Option<&VisionArgs>,
    ) -> Result<Findings> {
        let mut findings = match self.attempt(catalog, model, extras) {
            Ok(findings) => findings,
            Err(error) => {
                let Some((load, name)) = &self.load.after(&error) else { return Err(error) };
                let mut findings = Check { load, ..*self }.run(catalog, model, extras)?;
                findings.warnings.push(format!("{error:#}; the plan is for {name}"));
                findings
            }
        };
        for message in findings.reasons.iter_mut().chain(&mut findings.warnings) {
            *message = catalog.without_stand_ins(message);
        }
        Ok(findings)
    }

    fn attempt(
        &self,
        catalog: &Arc<Catalog>,
        model: &Resolved,
        extras: Option<&VisionArgs>,
    ) -> Result<Findings> {
        let (hardware, mut found) = (Hardware::new(&self.load.hardware)?, Findings::default());
        let checkpoint = match Checkpoint::survey(&model.path) {
            Ok(checkpoint) => checkpoint,
            Err(error) => return Ok(Findings { reasons: vec![error.to_string()], ..found }),
        };
        let spec = ModelSpec::check(&checkpoint).map_err(|faults| found.faults = faults).ok();
        found.reasons.extend(found.faults.iter().map(ToString::to_string));
        if found.accessory().is_some() {
            return Ok(found);
        }
        // It would log a broken template, as the start itself does.
        match with_default(NoSubscriber::new(), || Chat::load(&checkpoint)) {
            Ok(chat) => {
                let configured = found.chat.insert(chat).configure(self.chat.clone());
                found.reasons.extend(configured.err().map(|error| error.to_string()));
            }
            Err(error) => found.reasons.push(error.to_string()),
        }
        let Some(spec) = spec else { return Ok(found) };

        let mut hub = self.load.hub();
        hub.offline |= catalog.is_on_disk() && !self.engine.names_a_draft();
        let sources = Sources::Headers { model: Arc::clone(catalog), hub };
        let mut plan = Plan::of(model.name.clone(), checkpoint, spec, hardware, sources, self.load)?;
        found.spec = Some(plan.spec.clone());
        if let Some((vision, chat)) = extras.zip(found.chat.as_ref()) {
            let chosen = plan.choose_tower(vision, chat, self.engine, self.settings);
            found.reasons.extend(chosen.err().map(|error| format!("{error:#}")));
        }
        found.reasons.extend(plan.check_state_format(self.engine).err().map(|error| error.to_string()));
        match self.budget(&mut plan, extras.is_some()).map_err(plan.blame()) {
            Ok(budget) => found.budget = Some(budget),
            Err(error) if self.load.after(&error).is_some() => return Err(error),
            Err(error) => found.reasons.push(format!("{error:#}")),
        }
        found.warnings.extend(plan.warnings.iter().cloned());
        Ok(Findings { plan: Some(plan), ..found })
    }

    fn budget(&self, plan: &mut Plan, with_draft: bool) -> Result<Budget> {
        plan.make_room_to_serve(self.engine, self.settings)?;
        if with_draft {
            plan.choose_draft(self.engine, self.settings);
        }
        plan.drop_headers();
        Budget::plan(plan, self.engine, self.settings)
    }

    /// The context that the plan's model would get with weights of another size, if they would stay in memory.
    pub fn context_with(&self, plan: &Plan, weight_bytes: usize) -> Option<usize> {
        let (limit, room) = (self.engine.limit().bytes, plan.hardware.room());
        let own = plan.spec.weight_bytes();
        // A card's room is the model's own, or more if the model leaves some of it.
        let held = own.max(room.limit.min(room.dedicated));
        let limit = Limit::chosen(limit.saturating_add(held).checked_sub(weight_bytes)?);
        let budget = Budget::within(limit, plan, self.engine, self.settings).ok()?;
        (budget.plan.placement != Placement::Paged).then_some(budget.plan.context)
    }
}
