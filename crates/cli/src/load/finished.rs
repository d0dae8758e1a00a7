//! Opens weights only once their files are written.

use std::path::Path;
use std::time::{Duration, Instant};

use riffle_formats::{Checkpoint, Error, Result};

const PATIENCE: Duration = Duration::from_secs(60);
const SILENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(200);

pub fn open(path: &Path) -> Result<Checkpoint> {
    let (began, mut has_said) = (Instant::now(), false);
    loop {
        match Checkpoint::open_finished(path) {
            Err(error @ Error::Unfinished { .. }) if began.elapsed() < PATIENCE => {
                if began.elapsed() > SILENCE && !std::mem::replace(&mut has_said, true) {
                    tracing::info!("{error}; waiting up to {} s", PATIENCE.as_secs());
                }
                std::thread::sleep(PAUSE);
            }
            outcome => return outcome,
        }
    }
}
