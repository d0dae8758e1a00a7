//! Downloads in the background, each on a thread of its own.

use std::sync::{Arc, Mutex};
use std::thread;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Download, DownloadRequest};
use crate::error::{ApiError, Result};
use crate::lock;

const MAX_RUNNING: usize = 8;
/// Beyond this many tasks, the oldest one that has ended is forgotten.
const MAX_KEPT: usize = 100;

#[derive(Default)]
pub struct Downloads(Mutex<Vec<Arc<Task>>>);

struct Task {
    id: u64,
    request: DownloadRequest,
    download: Box<dyn Download>,
    end: Mutex<Option<End>>,
}

enum End {
    Completed,
    Failed(String),
    Cancelled,
}

impl Downloads {
    /// Joins the same download if it is running. `then` runs before the task is reported complete.
    pub fn start(
        &self,
        request: DownloadRequest,
        download: Box<dyn Download>,
        then: impl FnOnce() + Send + 'static,
    ) -> Result<Value> {
        let mut tasks = lock(&self.0);
        let running = || tasks.iter().filter(|task| task.is_running());
        if let Some(same) = running().find(|task| task.request == request) {
            return Ok(same.json());
        }
        if running().count() >= MAX_RUNNING {
            let message = format!("{MAX_RUNNING} downloads are running; wait for one, or cancel it");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_downloads", message));
        }
        let id = tasks.last().map_or(1, |last| last.id + 1);
        let task = Arc::new(Task { id, request, download, end: Mutex::new(None) });
        let own = Arc::clone(&task);
        let work = move || {
            let outcome = own.download.run().inspect(|()| then());
            lock(&own.end).get_or_insert(outcome.map_or_else(End::Failed, |()| End::Completed));
        };
        thread::Builder::new().name("riffle-download".into()).spawn(work).map_err(ApiError::internal)?;
        if let Some(oldest) = tasks.iter().position(|task| !task.is_running() && tasks.len() >= MAX_KEPT) {
            tasks.remove(oldest);
        }
        tasks.push(Arc::clone(&task));
        Ok(task.json())
    }

    pub fn list(&self) -> Vec<Value> {
        lock(&self.0).iter().map(|task| task.json()).collect()
    }

    /// A task that has ended stays as it is.
    pub fn cancel(&self, id: &str) -> Result<Value> {
        let tasks = lock(&self.0);
        let Some(task) = tasks.iter().find(|task| task.id.to_string() == id) else {
            let message = format!("there is no download {id:?}");
            return Err(ApiError::new(StatusCode::NOT_FOUND, "task_not_found", message));
        };
        lock(&task.end).get_or_insert(End::Cancelled);
        task.download.cancel();
        Ok(task.json())
    }
}

impl Task {
    fn is_running(&self) -> bool {
        lock(&self.end).is_none()
    }

    fn json(&self) -> Value {
        let end = lock(&self.end);
        let (done, total) = self.download.progress();
        let (status, error) = match &*end {
            None if total.is_none() => ("pending", None),
            None => ("downloading", None),
            Some(End::Completed) => ("completed", None),
            Some(End::Failed(error)) => ("failed", Some(error)),
            Some(End::Cancelled) => ("cancelled", None),
        };
        json!({
            "task_id": self.id.to_string(),
            "repo_id": self.request.repo,
            "status": status,
            "downloaded_bytes": done,
            "total_bytes": total.unwrap_or(0),
            "error": error,
        })
    }
}
