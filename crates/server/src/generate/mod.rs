//! The handler of every route that generates text, whichever its dialect.

mod full_response;
mod running;
mod spool;
mod stream;

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::http::Uri;
use axum::response::Response;
use axum::routing::post;
use tokio::time::Instant;

use crate::body::upload::{self, BodyReservation};
use crate::body::{Fields, prepare};
use crate::defaults::merge_sampling;
use crate::dialect::Dialect;
use crate::error::Result;
use crate::generator::PreparedRequest;
use crate::model_handle::ModelHandle;
use crate::routes::Handlers;
use running::RunningRequest;
pub use spool::TopLogprobsSpool;
pub use stream::event_stream;

/// `Dialect::read` with the dialect's type erased, so that the handler is compiled once for all dialects.
type Read = fn(&ModelHandle, Fields) -> Result<(Box<dyn Dialect>, PreparedRequest)>;

/// The POST handler for a dialect's row in the route table.
pub fn generate<D: Dialect>() -> Handlers {
    handlers(|model, fields| {
        let (dialect, request) = D::read(model, fields)?;
        Ok((Box::new(dialect), request))
    })
}

fn handlers(read: Read) -> Handlers {
    post(move |Extension(model), uri, body| respond(read, model, uri, body))
}

async fn respond(read: Read, model: Arc<ModelHandle>, uri: Uri, body: Body) -> Result<Response> {
    let bytes = upload::collect(&model.server, body).await?;
    let (arrival, body_bytes) = (Instant::now(), bytes.len());
    let (is_streamed, wants_progress, (dialect, mut request)) =
        prepare(&model, bytes, move |model, mut fields| {
            merge_sampling(model, &mut fields);
            Ok((fields.flag("stream")?, fields.flag("return_progress")?, read(model, fields)?))
        })
        .await?;
    let generation = &mut request.generation;
    let timeout = generation.timeout.into_iter().chain(model.generator.request_timeout()).min();
    generation.timeout = timeout.map(|timeout| timeout.saturating_sub(arrival.elapsed()));
    // A dialect may keep much of the body, and a small PDF may have become large pages.
    let memory = BodyReservation::new(&model.server, body_bytes.max(generation.prompt.held_bytes)).await?;
    let (id, prompt_field) = (dialect.id(), dialect.prompt_field());
    let running = RunningRequest::start(&model, uri.path(), id, prompt_field, request, memory).await?;
    match is_streamed {
        true => Ok(stream::respond(dialect, running, wants_progress)),
        false => full_response::respond(dialect, running).await,
    }
}
