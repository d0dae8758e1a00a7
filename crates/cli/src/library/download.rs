//! A download that the server's admin routes start, watch and cancel.

use riffle::Pull;
use riffle_server::library::Download;

use crate::serve::one_line;

pub struct ServerPull(pub Pull);

impl Download for ServerPull {
    fn run(&self) -> Result<(), String> {
        self.0.run().map(drop).map_err(one_line)
    }

    fn progress(&self) -> (u64, Option<u64>) {
        (self.0.transfer.done_bytes(), self.0.transfer.total_bytes())
    }

    fn cancel(&self) {
        self.0.transfer.cancel();
    }
}
