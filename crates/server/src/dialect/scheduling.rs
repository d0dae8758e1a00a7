//! The fields that decide when a request runs and what it shares. None changes its answer.

use std::time::Duration;

use riffle_chat::Generation;
use riffle_engine::Priority;

use crate::body::Fields;
use crate::error::Result;

/// The salt is kept beside everything that is cached under it.
const MAX_SALT_BYTES: usize = 1024;
/// Longer than any request lasts, and short enough to add to any clock.
const LONGEST_TIMEOUT_SECONDS: f64 = 365.0 * 24.0 * 3600.0;

pub fn read(fields: &mut Fields, generation: &mut Generation) -> Result<()> {
    generation.cache = fields.optional("cache_prompt")?.unwrap_or(true);
    generation.priority = match fields.optional::<String>("priority")?.as_deref() {
        Some("foreground") => Priority::Foreground,
        Some("normal") | None => Priority::Normal,
        Some("background") => Priority::Background,
        Some(_) => return Err(fields.invalid("priority", "must be foreground, normal or background")),
    };
    generation.timeout = peek_timeout(fields);
    if fields.optional::<f64>("timeout")?.is_some() && generation.timeout.is_none() {
        return Err(fields.invalid("timeout", "must be a positive number of seconds"));
    }
    Ok(())
}

/// The request's own limit, if it has a valid one.
pub fn peek_timeout(fields: &Fields) -> Option<Duration> {
    let seconds = fields.peek("timeout")?.as_f64().filter(|&seconds| seconds > 0.0)?;
    Some(Duration::from_secs_f64(seconds.min(LONGEST_TIMEOUT_SECONDS)))
}

/// Read with the prompt, because the salt partitions the tokenizer's cache too.
pub fn cache_salt(fields: &mut Fields) -> Result<Vec<u8>> {
    let salt: String = fields.optional("cache_salt")?.unwrap_or_default();
    if salt.len() > MAX_SALT_BYTES {
        return Err(fields.invalid("cache_salt", format!("takes at most {MAX_SALT_BYTES} bytes")));
    }
    Ok(salt.into_bytes())
}
