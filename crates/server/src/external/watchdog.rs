//! Stops an external engine when riffle has died without stopping it.
//!
//! The watchdog leads the process group that the engine is then started in, and reads a pipe that
//! only riffle can write to. However riffle ends, the system closes the pipe.

use std::io;
use std::process::{self, ExitCode};
use std::time::Duration;

/// The command that runs [`watchdog`].
pub const WATCHDOG: &str = "engine-watchdog";
/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Signal {
    Terminate,
    Kill,
}

pub fn watchdog() -> ExitCode {
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no handler, so no code of ours runs in one.
    unsafe {
        libc::signal(libc::SIGTERM, libc::SIG_IGN)
    };
    drop(io::copy(&mut io::stdin(), &mut io::sink()));
    signal_group(process::id(), Signal::Terminate);
    std::thread::sleep(GRACE);
    signal_group(process::id(), Signal::Kill);
    // Only a process that leads no group gets here.
    ExitCode::FAILURE
}

/// `leader` must be this process or a child that has not been waited for, so that no other group
/// can have its number.
#[cfg(unix)]
pub fn signal_group(leader: u32, signal: Signal) {
    let number = match signal {
        Signal::Terminate => libc::SIGTERM,
        Signal::Kill => libc::SIGKILL,
    };
    // SAFETY: it takes two integers and touches no memory.
    unsafe { libc::killpg(leader.cast_signed(), number) };
}

/// No engine is started where there are no process groups.
#[cfg(not(unix))]
pub fn signal_group(_: u32, _: Signal) {}
