//! Chooses a vision tower. An automatic one that cannot be used is only a warning.

use std::path::Path;

use anyhow::{Context, Result, bail};
use riffle_chat::{Chat, VisionSettings, Worker};
use riffle_engine::Engine;
use riffle_formats::Checkpoint;
use riffle_model::ModelSpec;

use super::Planner;
use super::identity::WeightFiles;

/// Without `max_image_pixels`, the first of these that there is memory for.
const USUAL_PIXELS: [usize; 2] = [1 << 22, 1 << 20];

/// Has `chat` take images if the engine has a tower.
pub fn enable(
    chat: &mut Chat,
    engine: &Engine,
    projector: Option<&Path>,
    worker: Option<Worker>,
) -> Result<()> {
    let Some(tower) = engine.vision() else { return Ok(()) };
    // One image should leave room for a question and its answer.
    let tokens = tower.max_tokens.min(engine.max_context() / 2);
    let (token_edge, max_pixels) = (tower.token_edge, tokens * tower.token_edge.pow(2));
    chat.enable_vision(VisionSettings { token_edge, max_pixels, worker })?;
    if let Some(path) = projector {
        tracing::info!("Using the projector {}", path.display());
    }
    tracing::info!("Seeing images of up to {max_pixels} pixels, which is {tokens} tokens");
    Ok(())
}

impl Planner {
    pub(super) fn choose_tower(&mut self, chat: &Chat) -> Result<()> {
        let vision = self.options.vision.clone();
        let choices = vision.max_image_pixels.as_ref().map_or(&USUAL_PIXELS[..], std::slice::from_ref);
        match &vision.mmproj {
            Some(_) if vision.language_only => {
                self.warnings.push("--language-only rules out --mmproj".into())
            }
            Some(path) => {
                let named = |error: anyhow::Error| error.context(format!("--mmproj {}", path.display()));
                let towers = self.read_projector(path, choices).map_err(named)?;
                chat.check_vision().map_err(|error| named(error.into()))?;
                let smallest = towers.last().expect("there is a choice").clone();
                // This tower was asked for, so the context and the cache shrink to make room for it.
                if !self.adopt_tower(towers) {
                    self.spec = smallest;
                }
                self.projector = Some(path.clone());
            }
            None if vision.language_only || !self.spec.expects_tower() => {}
            None => {
                let outcome = self.find_tower(choices, chat);
                self.warnings.extend(outcome.err().map(|error| format!("serving without vision: {error:#}")));
            }
        }
        Ok(())
    }

    fn find_tower(&mut self, choices: &[usize], chat: &Chat) -> Result<()> {
        let projector = self.sources.projector(&self.options.hub)?;
        let towers = match &projector {
            Some(path) => self.read_projector(path, choices).with_context(|| path.display().to_string())?,
            None => self.towers(self.checkpoint(), choices)?,
        };
        if !towers.is_empty() {
            chat.check_vision()?;
            self.hardware.ensure_kernels(&towers[0], self.options.kv_format)?;
            let text_only = self.spec.clone();
            if !self.adopt_tower(towers) {
                bail!("there is too little memory for the tower; lower --max-context or --max-image-pixels");
            }
            self.cheaper_vision.push(text_only);
            self.projector = projector;
        }
        Ok(())
    }

    /// The model with the tower, for each limit on pixels.
    pub fn read_projector(&mut self, path: &Path, choices: &[usize]) -> Result<Vec<ModelSpec>> {
        let checkpoint = super::finished::open(path)?;
        let towers = self.towers(&checkpoint, choices)?;
        anyhow::ensure!(!towers.is_empty(), "this is not a vision projector");
        // A tower would run beside any model, but only a family that was trained with it can read its embeddings.
        anyhow::ensure!(
            self.spec.expects_tower(),
            "a {} model cannot take a vision tower",
            self.spec.architecture()
        );
        self.files.extend(WeightFiles::of(&checkpoint));
        Ok(towers)
    }

    fn towers(&self, checkpoint: &Checkpoint, choices: &[usize]) -> Result<Vec<ModelSpec>> {
        let tower = |&pixels: &usize| self.spec.with_vision(checkpoint, pixels).transpose();
        Ok(choices.iter().filter_map(tower).collect::<Result<_, _>>()?)
    }
}
