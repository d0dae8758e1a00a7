//! What a library asks of the program around it: to find, load and download models.

use std::sync::Arc;

use super::{ModelSettings, Room};
use crate::external::Kind;
use crate::hosted::{Hosted, Shared};

/// Every call may block, and each error is a line for the user.
pub trait Shelf: Send + Sync {
    fn scan(&self) -> Vec<Listed>;

    /// Claims its memory from `room` before occupying it. One load runs at a time.
    fn load(&self, order: &Order, room: &Room) -> Result<Loaded, String>;

    /// Why nothing can be downloaded.
    fn download_obstacle(&self) -> Option<String>;

    /// Checks what was asked for, and fetches nothing yet. It must not block.
    fn download(&self, request: DownloadRequest) -> Result<Box<dyn Download>, String>;
}

#[derive(Clone, Default)]
pub struct Listed {
    pub id: String,
    /// What else a request or the settings may call it. A name that several models have means none of them.
    pub other_names: Vec<String>,
    pub size_bytes: u64,
    pub external_engines: Vec<Compatibility>,
}

#[derive(Clone)]
pub struct Compatibility {
    pub engine: Kind,
    /// Why the engine cannot serve the model.
    pub obstacle: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct DownloadRequest {
    pub repo: String,
    /// GGUF files. Without any, the model that `repo` names.
    pub files: Vec<String>,
    /// Also if riffle cannot run it.
    pub is_unchecked: bool,
}

pub struct Order<'a> {
    pub id: &'a str,
    pub settings: &'a ModelSettings,
    pub shared: &'a Arc<Shared>,
    /// One of the model's files has changed since it was last loaded.
    pub follows_a_change: bool,
}

pub struct Loaded {
    pub hosted: Hosted,
    /// Its names besides its id and the alias in its settings.
    pub aliases: Vec<String>,
    /// Returns once the model's memory is free.
    pub unload: Box<dyn FnOnce(Hosted) + Send>,
}

pub trait Download: Send + Sync {
    fn run(&self) -> Result<(), String>;

    /// Bytes so far, and in all once that is known.
    fn progress(&self) -> (u64, Option<u64>);

    fn cancel(&self);
}
