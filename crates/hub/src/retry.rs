//! Trying again after a network failure.

use std::thread;
use std::time::Duration;

use crate::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Retry {
    tries: u32,
    failures: u32,
}

impl Retry {
    pub fn new(tries: u32) -> Self {
        Self { tries, failures: 0 }
    }

    /// Pauses, twice as long each time, if another try is due; otherwise hands `error` back.
    pub fn after(&mut self, error: Error) -> Result<(), Error> {
        self.failures += 1;
        match &error {
            Error::Network { what, host, reason } if self.failures < self.tries => {
                tracing::warn!("getting {what} from {host} failed ({reason}); trying again");
                thread::sleep(FIRST_PAUSE * (1 << (self.failures - 1)));
                Ok(())
            }
            _ => Err(error),
        }
    }
}
