//! Finds, loads and downloads models for a server's library.

use anyhow::{Context, Error, Result};
use riffle_chat::ChatSettings;
use riffle_hub::{Library, Stored, Transfer};
use riffle_server::external::Kind;
use riffle_server::hosted::Hosted;
use riffle_server::library::{Compatibility, Download, DownloadRequest, Listed, Loaded, Order, Room, Shelf};

use super::pull::Pull;
use crate::load::Plan;
use crate::machine;
use crate::serve::{Args, Prepared};

/// For a model's headers and tokenizer, which have to be read before it can be planned.
const LEAST_READING: u64 = 32 << 20;
const MOST_READING: u64 = 128 << 20;

pub struct Local {
    pub library: Library,
    pub args: Args,
    pub chat: ChatSettings,
}

impl Local {
    fn try_load(&self, order: &Order, room: &Room) -> Result<Loaded> {
        let stored = self.library.scan().into_iter().find(|stored| stored.model.name == order.id);
        let stored = stored.context("its files are gone")?;
        match order.settings.external_engine() {
            Some(kind) => self.load_outside(kind, &stored, order, room),
            None => self.load_here(&stored, order, room),
        }
    }

    fn load_outside(&self, kind: Kind, stored: &Stored, order: &Order, room: &Room) -> Result<Loaded> {
        let args = &self.args;
        let mut launch = args.external.launch(kind, order.id, &stored.model.path)?;
        if !args.vision.language_only {
            let warn = |error: &_| tracing::warn!("serving {} without vision: {error}", order.id);
            launch.projector =
                riffle_hub::projector(&stored.model, &args.load.hub()).inspect_err(warn).ok().flatten();
        }
        if let Some(path) = &launch.projector {
            tracing::info!("Using the projector {}", path.display());
        }
        let projector = launch.projector.as_ref().and_then(|path| path.metadata().ok());
        let files = stored.bytes + projector.map_or(0, |metadata| metadata.len());
        // The other program makes its own plan, so this is an estimate.
        let most = room.space().most;
        room.clear_card();
        room.claim((files + files / 4).min(most).max(files)).map_err(Error::msg)?;

        launch.max_context = order.settings.max_context_window.or(args.engine.max_context.0);
        launch.max_memory = args.engine.max_memory.0.map(|_| most);
        launch.threads = args.load.hardware.threads.0;
        let hosted = Hosted::external(order.shared, launch)?;
        Ok(Loaded { hosted, aliases: Vec::new(), unload: Box::new(|hosted| hosted.shut_down()) })
    }

    fn compatibility(&self, engine: Kind, stored: &Stored) -> Compatibility {
        let launch = self.args.external.launch(engine, &stored.model.name, &stored.model.path);
        Compatibility { engine, obstacle: launch.err().map(|error| format!("{error:#}")) }
    }

    fn load_here(&self, stored: &Stored, order: &Order, room: &Room) -> Result<Loaded> {
        let (args, own) = (&self.args, order.settings);
        let engine = args.engine.overridden(own.max_context_window, own.draft.as_deref())?;
        let mut settings = args.engine_settings();
        settings.idle_release = settings.idle_release.filter(|_| !own.is_pinned);

        room.clear_card();
        let reading = stored.bytes.clamp(LEAST_READING, MOST_READING);
        room.claim(reading.min(room.space().most)).map_err(Error::msg)?;
        let space = room.space();
        let load = if space.card_is_taken { args.load.without_gpu() } else { args.load.clone() };
        let start = |mut plan: Plan| {
            plan.allow(space, engine.limit());
            let mut prepared = Prepared::new(plan, args, &engine, self.chat.clone(), settings.clone())?;
            prepared.budget =
                prepared.plan.claim(prepared.budget, room, space, &engine, &prepared.settings)?;
            prepared.start(&engine)
        };
        let mut served = load.start_found(&stored.model, start)?;
        served.memory_limit = engine.limit().bytes as u64;
        let unload = |hosted: Hosted| {
            hosted.shut_down();
            drop(hosted);
            machine::trim_heap();
        };
        Ok(Loaded {
            hosted: Hosted::new(order.shared, served),
            aliases: Vec::new(),
            unload: Box::new(unload),
        })
    }
}

impl Shelf for Local {
    fn scan(&self) -> Vec<Listed> {
        let listed = |stored: Stored| Listed {
            external_engines: Kind::ALL.map(|engine| self.compatibility(engine, &stored)).into(),
            size_bytes: stored.bytes,
            id: stored.model.name,
            other_names: stored.other_names,
        };
        self.library.scan().into_iter().map(listed).collect()
    }

    fn load(&self, order: &Order, room: &Room) -> Result<Loaded, String> {
        let outcome = self.try_load(order, room);
        machine::trim_heap();
        outcome.map_err(|error| format!("{error:#}"))
    }

    fn download_obstacle(&self) -> Option<String> {
        self.args
            .load
            .hub()
            .offline
            .then(|| "the server is offline; start it without --offline and HF_HUB_OFFLINE".into())
    }

    fn download(&self, request: DownloadRequest) -> Result<Box<dyn Download>, String> {
        riffle_hub::check_id(&request.repo).map_err(|error| error.to_string())?;
        Ok(Box::new(Pull { request, options: self.args.load.hub(), transfer: Transfer::new(false) }))
    }
}
