//! A model without a tokenizer, a scheduler or a memory plan, for timing its forward pass.

use std::path::Path;

pub use riffle_model::{Capacity, Model, ModelSpec};

use crate::hardware::Hardware;
use crate::plan::{Planner, fallback};
use crate::{Error, LoadOptions, Result};

/// A checked model, and the hardware that it will run on.
pub struct BareModel(Planner);

impl BareModel {
    /// Finds `model`, and adds [`DraftOptions::model`](crate::DraftOptions::model) whatever memory it takes.
    /// `projector` is a vision tower's file, with the pixels of the largest image.
    pub fn open(model: &str, options: &LoadOptions, projector: Option<(&Path, usize)>) -> Result<Self> {
        options.check()?;
        let open = |options: &LoadOptions| {
            let mut planner = Planner::open(&|| Ok(riffle_hub::resolve(model, &options.hub)?), options)?;
            if let Some(name) = &options.draft.model {
                planner.spec = planner.read_draft(name)?;
            }
            if let Some((path, pixels)) = projector {
                planner.spec = planner.read_projector(path, &[pixels])?.remove(0);
            }
            planner.check_gpu()?;
            Ok(Self(planner))
        };
        fallback::attempt(options, &open).map_err(Error::loading)
    }

    /// The model with its draft and tower.
    pub fn spec(&self) -> &ModelSpec {
        &self.0.spec
    }

    /// What it runs on.
    pub fn hardware(&self) -> &Hardware {
        &self.0.hardware
    }

    /// Its name, architecture, size and hardware, on one line.
    pub fn describe(&self) -> String {
        self.0.describe()
    }

    /// Loads the weights, with as much on the GPU as leaves room for `capacity`.
    pub fn load(&mut self, capacity: Capacity) -> Result<Box<dyn Model>> {
        let planner = &mut self.0;
        planner.hardware.fit(&planner.spec, capacity, planner.options.kv_format)?;
        planner.hardware.log();
        planner.load_weights(capacity, planner.repackable().all).map_err(Error::loading)
    }
}
