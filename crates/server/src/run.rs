//! One generation, from submission to its line in the log.

use riffle_chat::{Ending, Generation, Reply, Update};
use riffle_engine::{Event, Refusal};
use tokio::sync::{mpsc, watch};

use crate::app::App;
use crate::error::{ApiError, Result};
use crate::metrics::Stopwatch;

/// The connection owns it, so a client that leaves drops it, which cancels the request.
pub struct Run {
    route: String,
    reply: Reply,
    events: mpsc::UnboundedReceiver<Event>,
    stopping: watch::Receiver<bool>,
    outcome: String,
    stopwatch: Stopwatch,
}

impl Run {
    pub fn start(app: &App, route: &str, generation: Generation) -> std::result::Result<Self, Refusal> {
        // Unbounded, since the engine must never wait for a client; the context bounds it anyway.
        let (sender, events) = mpsc::unbounded_channel();
        let stopwatch = app.latencies.stopwatch();
        let reply =
            app.served.chat.start(&app.served.engine, generation, move |event| drop(sender.send(event)))?;
        Ok(Self {
            route: route.to_owned(),
            reply,
            events,
            stopping: app.shared.stopping.subscribe(),
            outcome: "cancelled".into(),
            stopwatch,
        })
    }

    /// Waits for the engine's next event. Nothing is lost if the wait is abandoned.
    pub async fn next(&mut self) -> Result<Vec<Update>> {
        let event = tokio::select! {
            biased;
            _ = self.stopping.wait_for(|&stopping| stopping) => return Err(ApiError::shutting_down()),
            event = self.events.recv() => event,
        };
        let updates = self.reply.read(event);
        updates.iter().for_each(|update| self.stopwatch.observe(update));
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

impl Drop for Run {
    fn drop(&mut self) {
        let (route, outcome, timings) = (&self.route, &self.outcome, self.reply.timings());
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
