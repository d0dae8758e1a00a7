//! One generation, from submission to its line in the log.

use axum::http::StatusCode;
use riffle_chat::{Ending, Reply, Timings, Update};
use riffle_engine::Event;
use tokio::sync::{mpsc, watch};

use crate::alternatives::Alternatives;
use crate::app::{App, Backend};
use crate::body::upload::Reservation;
use crate::dialect::{Dialect, Job};
use crate::error::{ApiError, Result};
use crate::external::Relay;
use crate::live::Tracker;
use crate::metrics::Stopwatch;

/// nginx's status for a request that was called off. Clients do not retry it.
const CANCELLED: u16 = 499;

/// The connection owns it, so a client that leaves drops it, which cancels the request.
pub struct Run {
    route: String,
    source: Source,
    stopping: watch::Receiver<bool>,
    outcome: String,
    stopwatch: Stopwatch,
    pub tracker: Tracker,
    /// Its pieces come without them.
    pub alternatives: Alternatives,
    _memory: Reservation,
}

enum Source {
    Own(Box<Reply>, mpsc::UnboundedReceiver<Event>),
    External(Box<Relay>),
}

impl Run {
    pub async fn start<D: Dialect>(
        app: &App,
        route: &str,
        id: String,
        job: Job,
        memory: Reservation,
    ) -> Result<Self> {
        let alternatives = Alternatives::new();
        let Job { generation, request } = job;
        let (stopwatch, mut stopping) = (app.latencies.stopwatch(), app.shared.stopping.subscribe());
        let track = |prompt_tokens| Tracker::new(&app.shared, id, app.name(), prompt_tokens);
        let (source, tracker) = match &app.backend {
            Backend::Own(served) => {
                // Unbounded, since the engine must never wait for a client; the context bounds it anyway.
                let (sender, events) = mpsc::unbounded_channel();
                let backlog = alternatives.clone();
                let reply = served.chat.start(&served.engine, generation, move |mut event| {
                    backlog.store(&mut event);
                    drop(sender.send(event));
                });
                let reply = reply.map_err(|refusal| ApiError::from_refusal(D::PROMPT, refusal))?;
                let tracker = track(reply.timings().prompt_tokens);
                (Source::Own(Box::new(reply), events), tracker)
            }
            Backend::External(engine) => {
                let (tracker, relay) = (track(0), engine.relay(request, generation, D::PROMPT));
                let relay = unless_stopped(&mut stopping, &tracker, relay).await??;
                (Source::External(Box::new(relay)), tracker)
            }
        };
        Ok(Self {
            route: route.to_owned(),
            source,
            stopping,
            outcome: "cancelled".into(),
            stopwatch,
            tracker,
            alternatives,
            _memory: memory,
        })
    }

    /// The tokens and times so far.
    pub fn timings(&self) -> Timings {
        match &self.source {
            Source::Own(reply, _) => reply.timings(),
            Source::External(relay) => relay.timings(),
        }
    }

    /// Waits for the engine's next event. Nothing is lost if the wait is abandoned.
    pub async fn next(&mut self) -> Result<Vec<Update>> {
        let updates = unless_stopped(&mut self.stopping, &self.tracker, self.source.next()).await?;
        let timings = self.timings();
        for update in &updates {
            self.stopwatch.observe(update);
            self.tracker.observe(update, timings);
        }
        match updates.last() {
            Some(Update::Finished(summary)) if summary.ending == Ending::Length => {
                self.outcome = "hit its limit".into()
            }
            Some(Update::Finished(_)) => self.outcome = "finished".into(),
            Some(Update::Failed(failure)) => self.outcome = format!("failed ({failure})"),
            _ => {}
        }
        Ok(updates)
    }
}

impl Source {
    async fn next(&mut self) -> Vec<Update> {
        match self {
            Self::Own(reply, events) => reply.read(events.recv().await),
            Self::External(relay) => relay.next().await,
        }
    }
}

async fn unless_stopped<T>(
    stopping: &mut watch::Receiver<bool>,
    tracker: &Tracker,
    work: impl Future<Output = T>,
) -> Result<T> {
    tokio::select! {
        biased;
        _ = stopping.wait_for(|&stopping| stopping) => Err(ApiError::shutting_down()),
        () = tracker.cancelled() => {
            let status = StatusCode::from_u16(CANCELLED).expect("it has three digits");
            Err(ApiError::new(status, "request_cancelled", "the request was cancelled"))
        }
        done = work => Ok(done),
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let (route, outcome, timings) = (&self.route, &self.outcome, self.timings());
        if timings.reply_tokens == 0 {
            return tracing::info!("{route} {outcome}: prompt {} tokens, no reply", timings.prompt_tokens);
        }
        tracing::info!(
            "{route} {outcome}: prompt {} tokens ({} cached) at {:.1} tok/s, reply {} tokens at {:.1} tok/s",
            timings.prompt_tokens,
            timings.cached_tokens,
            timings.prefill_rate(),
            timings.reply_tokens,
            timings.decode_rate(),
        );
    }
}
