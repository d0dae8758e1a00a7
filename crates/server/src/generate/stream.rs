//! Writes a reply as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use riffle_chat::Update;
use riffle_engine::Progress;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::RunningRequest;
use crate::compat::mtplx::REPORT_PERIOD;
use crate::dialect::{Dialect, Frame};
use crate::error::ApiError;
use crate::panics::contain;

/// Clients give up on a stream that stays silent, as it would through a long prefill. The promise
/// is an event every 2 s, and the rest is slack for a busy machine.
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);

pub fn respond(dialect: Box<dyn Dialect>, running: RunningRequest, wants_progress: bool) -> Response {
    let mut streamer =
        Streamer { dialect, running, wants_progress, speed_due: REPORT_PERIOD, has_ended: false };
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

struct Streamer {
    dialect: Box<dyn Dialect>,
    running: RunningRequest,
    wants_progress: bool,
    /// The time spent decoding at which to report the speed next.
    speed_due: Duration,
    has_ended: bool,
}

impl Streamer {
    async fn next_frames(&mut self) -> Vec<Frame> {
        let deadline = Instant::now() + LONGEST_SILENCE;
        let mut frames = Vec::new();
        while frames.is_empty() {
            match timeout_at(deadline, self.running.next()).await {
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
            Update::Piece(mut piece) => match self.running.spool.restore(&mut piece.logprobs) {
                Ok(()) => self.dialect.piece(&piece).into_iter().chain(self.speed()).collect(),
                Err(problem) => self.fail(&ApiError::internal(problem)),
            },
            Update::Finished(summary) => {
                self.has_ended = true;
                self.dialect.closing_with_stats(&summary, self.running.tracker.stats(&summary))
            }
            Update::Failed(failure) => self.fail(&failure.into()),
        }
    }

    fn progress(&mut self, Progress { cached, processed, elapsed }: Progress) -> Vec<Frame> {
        let total = self.running.timings().prompt_tokens;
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
        let timings = Some(self.running.timings()).filter(|timings| timings.decode >= self.speed_due)?;
        self.speed_due = timings.decode + REPORT_PERIOD;
        self.dialect.speed(&timings)
    }

    fn fail(&mut self, error: &ApiError) -> Vec<Frame> {
        self.has_ended = true;
        self.dialect.failure(error)
    }
}
