//! The handler of every route that generates text, whichever its dialect.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use riffle_chat::Update;
use riffle_engine::Progress;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::app::App;
use crate::body::receive;
use crate::dialect::{Dialect, Frame};
use crate::error::{ApiError, Result};
use crate::run::Run;

/// Clients give up on a stream that stays silent, as it would through a long prefill. The promise
/// is an event every 2 s, and the rest is slack for a busy machine.
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);

pub async fn generate<D: Dialect>(State(app): State<Arc<App>>, uri: Uri, body: Body) -> Result<Response> {
    let shared = Arc::clone(&app);
    let (streamed, wants_progress, (dialect, generation)) = receive(&app, body, move |_, mut fields| {
        Ok((fields.flag("stream")?, fields.flag("return_progress")?, D::read(&shared, fields)?))
    })
    .await?;
    let progress_total = wants_progress.then_some(generation.prompt.tokens.len());
    let run = Run::start(&app, uri.path(), generation)
        .map_err(|refusal| ApiError::from_refusal(D::PROMPT, refusal))?;
    if !streamed {
        return whole(dialect, run).await;
    }
    Ok(stream(Streamer { dialect, run, progress_total, has_ended: false }))
}

async fn whole(mut dialect: impl Dialect, mut run: Run) -> Result<Response> {
    let mut pieces = Vec::new();
    loop {
        for update in run.next().await? {
            match update {
                Update::Progress(_) => {}
                Update::Piece(piece) => pieces.push(piece),
                Update::Finished(summary) => {
                    return Ok(Json(dialect.whole(&pieces, &summary)).into_response());
                }
                Update::Failed(failure) => return Err(failure.into()),
            }
        }
    }
}

fn stream(mut streamer: Streamer<impl Dialect>) -> Response {
    let opening = streamer.dialect.opening();
    let rest = stream::unfold(streamer, |mut streamer| async {
        if streamer.has_ended {
            return None;
        }
        Some((stream::iter(streamer.next_frames().await), streamer))
    });
    let events = stream::iter(opening).chain(rest.flatten()).map(|frame| Ok::<_, Infallible>(event(frame)));
    // Asks a reverse proxy not to buffer the stream.
    ([("x-accel-buffering", "no")], Sse::new(events)).into_response()
}

fn event(frame: Frame) -> Event {
    match frame {
        Frame::Json(value) => Event::default().data(value.to_string()),
        Frame::Named(value) => {
            Event::default().event(value["type"].as_str().unwrap_or_default()).data(value.to_string())
        }
        Frame::Done => Event::default().data("[DONE]"),
        Frame::Comment => Event::default().comment("working"),
    }
}

struct Streamer<D> {
    dialect: D,
    run: Run,
    /// The prompt's length, if the client asked to see its progress.
    progress_total: Option<usize>,
    has_ended: bool,
}

impl<D: Dialect> Streamer<D> {
    async fn next_frames(&mut self) -> Vec<Frame> {
        let deadline = Instant::now() + LONGEST_SILENCE;
        let mut frames = Vec::new();
        while frames.is_empty() {
            match timeout_at(deadline, self.run.next()).await {
                Ok(Ok(updates)) => frames.extend(updates.into_iter().flat_map(|update| self.write(update))),
                Ok(Err(error)) => frames = self.fail(&error),
                Err(_) => frames = self.dialect.heartbeat(),
            }
        }
        frames
    }

    fn write(&mut self, update: Update) -> Vec<Frame> {
        match update {
            Update::Progress(progress) => self.progress(progress),
            Update::Piece(piece) => self.dialect.piece(&piece),
            Update::Finished(summary) => {
                self.has_ended = true;
                self.dialect.closing(&summary)
            }
            Update::Failed(failure) => self.fail(&failure.into()),
        }
    }

    fn progress(&mut self, Progress { cached, processed, elapsed }: Progress) -> Vec<Frame> {
        let mut frames = self.dialect.running(cached);
        let Some(total) = self.progress_total else { return frames };
        frames.extend(self.dialect.progress());
        if let Some(Frame::Json(last) | Frame::Named(last)) = frames.last_mut() {
            let time_ms = elapsed.as_millis() as u64;
            last["prompt_progress"] =
                json!({ "total": total, "cache": cached, "processed": processed, "time_ms": time_ms });
        }
        frames
    }

    fn fail(&mut self, error: &ApiError) -> Vec<Frame> {
        self.has_ended = true;
        self.dialect.failure(error)
    }
}
