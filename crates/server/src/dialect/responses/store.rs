//! Finished responses, kept in RAM for `previous_response_id`, item references and `GET`.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lru::LruCache;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::lock;
use crate::routes::{PathId, path_id};
use crate::state::ServerState;

const LIMIT_BYTES: usize = 64 << 20;

/// Held as JSON text, whose size is known.
pub struct StoredResponse {
    /// Every item before the response's own, so that evicting earlier responses loses no history.
    pub input: String,
    pub response: String,
}

impl StoredResponse {
    fn bytes(&self) -> usize {
        self.input.len() + self.response.len()
    }

    pub fn output(&self) -> Result<Vec<Value>> {
        let mut response: Value = serde_json::from_str(&self.response).map_err(ApiError::internal)?;
        serde_json::from_value(response["output"].take()).map_err(ApiError::internal)
    }

    pub fn items(&self) -> Result<Vec<Value>> {
        let mut items: Vec<Value> = serde_json::from_str(&self.input).map_err(ApiError::internal)?;
        items.extend(self.output()?);
        Ok(items)
    }
}

/// Clones share their responses.
#[derive(Clone)]
pub struct ResponseStore(Arc<Mutex<Entries>>);

struct Entries {
    by_id: LruCache<String, Arc<StoredResponse>>,
    bytes: usize,
}

impl Default for ResponseStore {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Entries { by_id: LruCache::unbounded(), bytes: 0 })))
    }
}

impl ResponseStore {
    /// `id` must be new. Evicts the least recently used responses to make room, unless this one could never
    /// fit.
    pub fn insert(&self, id: &str, stored: StoredResponse) {
        if stored.bytes() > LIMIT_BYTES {
            return;
        }
        let mut entries = lock(&self.0);
        entries.bytes += stored.bytes();
        entries.by_id.put(id.to_owned(), Arc::new(stored));
        while entries.bytes > LIMIT_BYTES
            && let Some((_, oldest)) = entries.by_id.pop_lru()
        {
            entries.bytes -= oldest.bytes();
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<StoredResponse>> {
        lock(&self.0).by_id.get(id).cloned()
    }

    fn remove(&self, id: &str) -> Option<Arc<StoredResponse>> {
        let mut entries = lock(&self.0);
        entries.by_id.pop(id).inspect(|stored| entries.bytes -= stored.bytes())
    }
}

pub async fn retrieve(State(server): State<Arc<ServerState>>, id: PathId) -> Result<Response> {
    let id = path_id(id)?;
    let stored = server.responses.get(&id).ok_or_else(|| missing("response_not_found", &id))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], stored.response.clone()).into_response())
}

pub async fn delete(State(server): State<Arc<ServerState>>, id: PathId) -> Result<Json<Value>> {
    let id = path_id(id)?;
    server.responses.remove(&id).ok_or_else(|| missing("response_not_found", &id))?;
    Ok(Json(json!({ "id": id, "object": "response", "deleted": true })))
}

pub fn missing(code: &'static str, id: &str) -> ApiError {
    let message = format!("{id:?} is not stored: only recent responses are, until the server stops");
    ApiError::new(StatusCode::NOT_FOUND, code, message)
}

#[test]
fn the_least_recently_used_response_makes_room() {
    let store = ResponseStore::default();
    let of_size = |bytes| StoredResponse { input: " ".repeat(bytes), response: String::new() };
    ["a", "b", "c"].into_iter().for_each(|id| store.insert(id, of_size(LIMIT_BYTES / 3)));
    store.get("a");
    store.insert("d", of_size(LIMIT_BYTES / 3));
    store.insert("e", of_size(LIMIT_BYTES + 1));
    assert_eq!(["a", "b", "c", "d", "e"].map(|id| store.get(id).is_some()), [true, false, true, true, false]);
}
