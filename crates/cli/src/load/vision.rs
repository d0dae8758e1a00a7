//! Chooses a vision tower. One that was only found, and cannot be used, is a warning.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use riffle_chat::{Chat, VisionSettings, Worker};
use riffle_engine::{Engine, Settings};
use riffle_formats::Checkpoint;
use riffle_model::ModelSpec;

use super::identity::{Files, executable};
use super::{EngineArgs, Plan};
use crate::args::values;

pub const LEAST_PIXELS: usize = 1 << 16;
pub const MOST_PIXELS: usize = 1 << 24;
/// Without the flag, the first of these that there is memory for.
const USUAL_PIXELS: [usize; 2] = [1 << 22, 1 << 20];

#[derive(clap::Args)]
#[command(next_help_heading = "Seeing")]
pub struct VisionArgs {
    /// The vision projector [default: the one beside the model or in its repository, or its own tower]
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// Load no vision tower, and refuse images
    #[arg(long, visible_alias = "no-mmproj")]
    pub language_only: bool,
    /// Larger images are scaled down to this [default: 4194304, or 1048576 if memory is short]
    #[arg(long, value_name = "PIXELS", value_parser = values::count(LEAST_PIXELS..=MOST_PIXELS))]
    max_image_pixels: Option<usize>,
}

impl VisionArgs {
    pub fn names_a_projector(&self) -> bool {
        self.mmproj.is_some()
    }
}

/// The command that decodes a file in a process of its own.
pub const MEDIA_WORKER: &str = "media-worker";

/// Has `chat` take images if the engine has a tower.
pub fn connect(chat: &mut Chat, engine: &Engine, projector: Option<&Path>) -> Result<()> {
    let Some(tower) = engine.vision() else { return Ok(()) };
    // One image should leave room for a question and its answer.
    let tokens = tower.max_tokens.min(engine.max_context() / 2);
    let (token_edge, max_pixels) = (tower.token_edge, tokens * tower.token_edge.pow(2));
    chat.enable_vision(VisionSettings {
        token_edge,
        max_pixels,
        worker: Worker::new(executable()?, [MEDIA_WORKER]),
    })?;
    if let Some(path) = projector {
        tracing::info!("Using the projector {}", path.display());
    }
    tracing::info!("Seeing images of up to {max_pixels} pixels, which is {tokens} tokens");
    Ok(())
}

impl Plan {
    /// It comes before [`arrange`](Self::arrange), so a draft gets what memory the tower leaves.
    pub fn choose_tower(
        &mut self,
        vision: &VisionArgs,
        chat: &Chat,
        args: &EngineArgs,
        settings: &Settings,
    ) -> Result<()> {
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
                // It was asked for, so whatever else can give way does.
                if !self.adopt_tower(towers, args, settings) {
                    self.spec = smallest;
                }
                self.projector = Some(path.clone());
            }
            None if vision.language_only || !self.spec.can_see() => {}
            None => {
                let outcome = self.find_tower(choices, chat, args, settings);
                self.warnings.extend(outcome.err().map(|error| format!("serving without vision: {error:#}")));
            }
        }
        Ok(())
    }

    fn find_tower(
        &mut self,
        choices: &[usize],
        chat: &Chat,
        args: &EngineArgs,
        settings: &Settings,
    ) -> Result<()> {
        let projector = self.sources.projector()?;
        let towers = match &projector {
            Some(path) => self.read_projector(path, choices).with_context(|| path.display().to_string())?,
            None => self.towers(self.checkpoint(), choices)?,
        };
        if !towers.is_empty() {
            chat.check_vision()?;
            self.hardware.ensure_kernels(&towers[0], self.kv_format)?;
            let sightless = self.spec.clone();
            if !self.adopt_tower(towers, args, settings) {
                bail!("there is too little memory for the tower; lower --max-context or --max-image-pixels");
            }
            self.cheaper_vision.push(sightless);
            self.projector = projector;
        }
        Ok(())
    }

    /// The model with the tower, for each limit on pixels.
    pub fn read_projector(&mut self, path: &Path, choices: &[usize]) -> Result<Vec<ModelSpec>> {
        let checkpoint = super::finished::open(path)?;
        let towers = self.towers(&checkpoint, choices)?;
        anyhow::ensure!(!towers.is_empty(), "this is not a vision projector");
        self.files.extend(Files::of(&checkpoint));
        Ok(towers)
    }

    fn towers(&self, checkpoint: &Checkpoint, choices: &[usize]) -> Result<Vec<ModelSpec>> {
        let tower = |&pixels: &usize| self.spec.with_vision(checkpoint, pixels).transpose();
        Ok(choices.iter().filter_map(tower).collect::<Result<_, _>>()?)
    }
}
