//! The handler of every route that generates text, whichever its dialect.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::Uri;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use riffle_chat::Update;
use riffle_engine::Progress;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::app::App;
use crate::body::prepare;
use crate::body::upload::{self, Reservation};
use crate::dialect::{Dialect, Frame, fill_numbers};
use crate::error::{ApiError, Result};
use crate::live::PERIOD;
use crate::panics::contain;
use crate::run::Run;
use crate::whole::whole;

/// Clients give up on a stream that stays silent, as it would through a long prefill. The promise
/// is an event every 2 s, and the rest is slack for a busy machine.
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);

pub async fn generate<D: Dialect>(State(app): State<Arc<App>>, uri: Uri, body: Body) -> Result<Response> {
    let bytes = upload::collect(&app.shared, body).await?;
    let (arrival, body_bytes) = (Instant::now(), bytes.len());
    let (streamed, wants_progress, (dialect, mut job)) = prepare(&app, bytes, |app, mut fields| {
        fill_numbers(app, &mut fields);
        Ok((fields.flag("stream")?, fields.flag("return_progress")?, D::read(app, fields)?))
    })
    .await?;
    let timeout = job.generation.timeout.into_iter().chain(app.request_timeout()).min();
    job.generation.timeout = timeout.map(|timeout| timeout.saturating_sub(arrival.elapsed()));
    // A dialect may keep much of the body, and a small PDF may have become large pages.
    let memory = Reservation::new(&app.shared, body_bytes.max(job.generation.prompt.held_bytes)).await?;
    let run = Run::start::<D>(&app, uri.path(), dialect.id(), job, memory).await?;
    if !streamed {
        return whole(dialect, run).await;
    }
    Ok(stream(Streamer { dialect, run, wants_progress, speed_due: PERIOD, has_ended: false }))
}

fn stream(mut streamer: Streamer<impl Dialect>) -> Response {
    let opening = streamer.dialect.opening();
    let rest = stream::unfold(streamer, |mut streamer| async {
        if streamer.has_ended {
            return None;
        }
        let frames = contain(streamer.next_frames()).await.unwrap_or_else(|error| streamer.fail(&error));
        Some((stream::iter(frames), streamer))
    });
    event_stream(stream::iter(opening).chain(rest.flatten()))
}

pub fn event_stream(frames: impl Stream<Item = Frame> + Send + 'static) -> Response {
    let events = frames.map(|frame| Ok::<_, Infallible>(event(frame)));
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
    wants_progress: bool,
    /// The time spent decoding at which to report the speed next.
    speed_due: Duration,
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
            Update::Piece(mut piece) => match self.run.alternatives.restore(&mut piece.logprobs) {
                Ok(()) => self.dialect.piece(&piece).into_iter().chain(self.speed()).collect(),
                Err(problem) => self.fail(&ApiError::internal(problem)),
            },
            Update::Finished(summary) => {
                self.has_ended = true;
                self.dialect.closing_with_stats(&summary, self.run.tracker.stats(&summary))
            }
            Update::Failed(failure) => self.fail(&failure.into()),
        }
    }

    fn progress(&mut self, Progress { cached, processed, elapsed }: Progress) -> Vec<Frame> {
        let total = self.run.timings().prompt_tokens;
        let mut frames = self.dialect.running(total, cached);
        if !self.wants_progress {
            return frames;
        }
        frames.extend(self.dialect.progress());
        if let Some(Frame::Json(last) | Frame::Named(last)) = frames.last_mut() {
            let time_ms = elapsed.as_millis() as u64;
            last["prompt_progress"] =
                json!({ "total": total, "cache": cached, "processed": processed, "time_ms": time_ms });
        }
        frames
    }

    fn speed(&mut self) -> Option<Frame> {
        let timings = Some(self.run.timings()).filter(|timings| timings.decode >= self.speed_due)?;
        self.speed_due = timings.decode + PERIOD;
        self.dialect.speed(&timings)
    }

    fn fail(&mut self, error: &ApiError) -> Vec<Frame> {
        self.has_ended = true;
        self.dialect.failure(error)
    }
}
