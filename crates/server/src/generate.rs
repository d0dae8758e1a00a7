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
use tokio::time::{Instant, timeout_at};

use crate::app::App;
use crate::body::receive;
use crate::dialect::{Dialect, Frame};
use crate::error::{ApiError, Result};
use crate::run::Run;

/// Clients give up on a stream that stays silent, as it would through a long prefill.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

pub async fn generate<D: Dialect>(State(app): State<Arc<App>>, uri: Uri, body: Body) -> Result<Response> {
    let (streamed, (dialect, generation)) =
        receive(&app, body, |served, mut fields| Ok((fields.flag("stream")?, D::read(served, fields)?)))
            .await?;
    let run = Run::start(&app, uri.path(), generation)
        .map_err(|refusal| ApiError::from_refusal(D::PROMPT, refusal))?;
    if streamed { Ok(stream(dialect, run)) } else { whole(dialect, run).await }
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

fn stream(mut dialect: impl Dialect, run: Run) -> Response {
    let opening = dialect.opening();
    let rest =
        stream::unfold(Streamer { dialect, run, is_queued: true, has_ended: false }, |mut streamer| async {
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
        Frame::Done => Event::default().data("[DONE]"),
        Frame::Comment => Event::default().comment("working"),
    }
}

struct Streamer<D> {
    dialect: D,
    run: Run,
    is_queued: bool,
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
                Err(_) if self.is_queued => frames.push(Frame::Comment),
                Err(_) => frames.push(self.dialect.heartbeat()),
            }
        }
        frames
    }

    fn write(&mut self, update: Update) -> Vec<Frame> {
        self.is_queued = false;
        match update {
            Update::Progress(_) => Vec::new(),
            Update::Piece(piece) => self.dialect.piece(&piece),
            Update::Finished(summary) => {
                self.has_ended = true;
                self.dialect.closing(&summary)
            }
            Update::Failed(failure) => self.fail(&failure.into()),
        }
    }

    /// The status line has long been sent, so the error is the stream's last entry.
    fn fail(&mut self, error: &ApiError) -> Vec<Frame> {
        self.has_ended = true;
        vec![Frame::Json(error.json())]
    }
}
