//! Finished responses, kept in RAM for `previous_response_id`, item references and `GET`.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::hosted::Shared;

const LIMIT_BYTES: usize = 64 << 20;

/// Held as JSON text, whose size is known.
pub struct Stored {
    /// Every item before the response's own, so that it outlives the responses before it.
    pub input: String,
    pub response: String,
}

impl Stored {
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

#[derive(Clone, Default)]
pub struct Store(Arc<Mutex<Shelf>>);

#[derive(Default)]
struct Shelf {
    /// With the tick of each one's last use.
    entries: HashMap<String, (u64, Arc<Stored>)>,
    ids_by_use: BTreeMap<u64, String>,
    tick: u64,
    bytes: usize,
}

impl Store {
    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops the least recently used to make room. One that could never fit displaces nothing.
    pub fn insert(&self, id: &str, stored: Stored) {
        if stored.bytes() > LIMIT_BYTES {
            return;
        }
        let mut shelf = self.shelf();
        shelf.insert(id, Arc::new(stored));
        while shelf.bytes > LIMIT_BYTES
            && let Some((_, oldest)) = shelf.ids_by_use.pop_first()
        {
            shelf.remove(&oldest);
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Stored>> {
        let mut shelf = self.shelf();
        let stored = shelf.remove(id)?;
        shelf.insert(id, Arc::clone(&stored));
        Some(stored)
    }
}

impl Shelf {
    fn insert(&mut self, id: &str, stored: Arc<Stored>) {
        self.tick += 1;
        self.bytes += stored.bytes();
        self.ids_by_use.insert(self.tick, id.to_owned());
        self.entries.insert(id.to_owned(), (self.tick, stored));
    }

    fn remove(&mut self, id: &str) -> Option<Arc<Stored>> {
        let (tick, stored) = self.entries.remove(id)?;
        self.ids_by_use.remove(&tick);
        self.bytes -= stored.bytes();
        Some(stored)
    }
}

type Id = std::result::Result<Path<String>, PathRejection>;

pub async fn retrieve(State(shared): State<Arc<Shared>>, id: Id) -> Result<Response> {
    let Path(id) = id.map_err(|rejection| ApiError::invalid("id", rejection))?;
    let stored = shared.responses.get(&id).ok_or_else(|| missing("response_not_found", &id))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], stored.response.clone()).into_response())
}

pub async fn delete(State(shared): State<Arc<Shared>>, id: Id) -> Result<Json<Value>> {
    let Path(id) = id.map_err(|rejection| ApiError::invalid("id", rejection))?;
    shared.responses.shelf().remove(&id).ok_or_else(|| missing("response_not_found", &id))?;
    Ok(Json(json!({ "id": id, "object": "response", "deleted": true })))
}

pub fn missing(code: &'static str, id: &str) -> ApiError {
    let message = format!("{id:?} is not stored: only recent responses are, until the server stops");
    ApiError::new(StatusCode::NOT_FOUND, code, message)
}

#[test]
fn the_least_recently_used_response_makes_room() {
    let store = Store::default();
    let of_size = |bytes| Stored { input: " ".repeat(bytes), response: String::new() };
    ["a", "b", "c"].into_iter().for_each(|id| store.insert(id, of_size(LIMIT_BYTES / 3)));
    store.get("a");
    store.insert("d", of_size(LIMIT_BYTES / 3));
    store.insert("e", of_size(LIMIT_BYTES + 1));
    assert_eq!(["a", "b", "c", "d", "e"].map(|id| store.get(id).is_some()), [true, false, true, true, false]);
}
