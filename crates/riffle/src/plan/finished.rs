//! Opens weights only once no other program is writing their files.

use std::path::Path;
use std::time::{Duration, Instant};

use riffle_formats::{Checkpoint, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(60);
const LOG_AFTER: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(200);

pub fn open(path: &Path) -> Result<Checkpoint> {
    let (began, mut has_logged) = (Instant::now(), false);
    loop {
        match Checkpoint::open_finished(path) {
            Err(error @ Error::Unfinished { .. }) if began.elapsed() < TIMEOUT => {
                if began.elapsed() > LOG_AFTER && !std::mem::replace(&mut has_logged, true) {
                    tracing::info!("{error}; waiting up to {} s", TIMEOUT.as_secs());
                }
                std::thread::sleep(POLL);
            }
            outcome => return outcome,
        }
    }
}
