//! Writes a reply that is not streamed.

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use riffle_chat::{Piece, Update};

use super::{RunningRequest, TopLogprobsSpool};
use crate::dialect::logprobs::LogprobsList;
use crate::dialect::{Dialect, random_id};
use crate::error::{ApiError, Result};

pub async fn respond(mut dialect: Box<dyn Dialect>, mut running: RunningRequest) -> Result<Response> {
    let (mut pieces, mut summary) = (Vec::new(), None);
    let summary = loop {
        for update in running.next().await? {
            match update {
                Update::Progress(_) => {}
                Update::Piece(mut piece) => {
                    piece.deltas.shrink_to_fit();
                    pieces.push(piece);
                }
                Update::Finished(last) => summary = Some(last),
                Update::Failed(failure) => return Err(failure.into()),
            }
        }
        if let Some(summary) = summary.take() {
            break summary;
        }
    };
    let mut reply = dialect.full_response(&pieces, &summary);
    let Some(logprobs_list) = dialect.logprobs_list() else { return Ok(Json(reply).into_response()) };
    running.spool.check().map_err(ApiError::internal)?;

    // As JSON the list is a hundred times the size of its numbers, so it is written an entry at a time.
    let placeholder = random_id("");
    *reply.pointer_mut(logprobs_list.pointer).expect("a dialect leaves a place for its list") =
        [placeholder.as_str()].into();
    let text = reply.to_string();
    let (head, tail) = text.split_once(&format!("\"{placeholder}\"")).expect("it was just put there");
    let parts = std::iter::once(Ok(head.to_owned()))
        .chain(entries(pieces, running.spool.clone(), logprobs_list))
        .chain([Ok(tail.to_owned())]);
    // Other connections get their turn between two entries.
    let parts = stream::iter(parts).then(async |part| {
        tokio::task::yield_now().await;
        part
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(parts)).into_response())
}

/// The list's entries as JSON text, with a comma before all but the first.
fn entries(
    pieces: Vec<Piece>,
    spool: TopLogprobsSpool,
    logprobs_list: LogprobsList,
) -> impl Iterator<Item = std::result::Result<String, String>> {
    let entry = move |mut piece: Piece| {
        let restored = spool.restore(&mut piece.logprobs);
        restored.map(|()| logprobs_list.entry(&piece)).transpose()
    };
    let entries = pieces.into_iter().filter_map(entry).enumerate();
    entries.map(|(index, entry)| Ok(format!("{}{}", if index > 0 { "," } else { "" }, entry?)))
}
