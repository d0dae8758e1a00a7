//! Keeps a panic in a model, a constraint or a sink from ending the engine's thread.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Turns a panic into an error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(message(panic.as_ref()).to_owned()))
}

fn message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("the model panicked")
}
