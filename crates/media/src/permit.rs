//! Lets a caller cancel the work that prepares a request, and keep costly work off a thread.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Kinds of work, the quickest first. Text is parsed, rendered by a template and tokenized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    ShortText,
    /// Up to about a whole context.
    Text,
    SmallImage,
    LongText,
    Grammar,
    /// A PDF, or an image that is not small.
    LargeFile,
}

impl Cost {
    pub fn of_text(bytes: usize) -> Self {
        match bytes >> 10 {
            ..64 => Self::ShortText,
            64..1024 => Self::Text,
            _ => Self::LongText,
        }
    }
}

/// Shared by the work and whoever waits for it. The default allows everything.
#[derive(Clone, Debug)]
pub struct Permit(Arc<State>);

#[derive(Debug)]
struct State {
    allowed: Cost,
    is_cancelled: AtomicBool,
    needed: OnceLock<Cost>,
}

/// The work was cancelled, or came to a cost that its permit does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the work was interrupted")]
pub struct Interrupted;

impl Permit {
    pub fn up_to(allowed: Cost) -> Self {
        Self(Arc::new(State { allowed, is_cancelled: AtomicBool::new(false), needed: OnceLock::new() }))
    }

    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    /// Cheap enough for an inner loop.
    pub fn check(&self) -> Result<(), Interrupted> {
        if self.0.is_cancelled.load(Relaxed) { Err(Interrupted) } else { Ok(()) }
    }

    /// Called before work of this cost. If the cost is not allowed, the permit is cancelled.
    pub fn require(&self, cost: Cost) -> Result<(), Interrupted> {
        if cost > self.0.allowed {
            _ = self.0.needed.set(cost);
            self.cancel();
        }
        self.check()
    }

    /// The cost that stopped the work. The work can start again with a permit that allows it.
    pub fn needed(&self) -> Option<Cost> {
        self.0.needed.get().copied()
    }
}

impl Default for Permit {
    fn default() -> Self {
        Self::up_to(Cost::LargeFile)
    }
}
