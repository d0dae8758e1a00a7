//! Whether a program is still writing a file.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

/// Where the system does not tell of writers, a file counts as being written for this long after a write.
const QUIET: Duration = Duration::from_secs(1);

/// False if there is no such file.
pub fn is_being_written(path: &Path) -> bool {
    // Opening a pipe would block.
    let Some(Ok(file)) = path.is_file().then(|| File::open(path)) else { return false };
    let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
    has_writer(&file).unwrap_or_else(|| age().is_some_and(|age| age < QUIET))
}

/// Linux refuses a read lease on a file that is open or mapped for writing. `None` if it gives no lease for
/// another reason, such as that the file is another user's.
#[cfg(target_os = "linux")]
pub(super) fn has_writer(file: &File) -> Option<bool> {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    /// NFS and two versions of SMB also refuse the lease whenever their server has not delegated the file.
    const REMOTE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

    let descriptor = file.as_raw_fd();
    // SAFETY: the descriptor is open, all zeros is a valid `statfs`, and these commands take an integer.
    unsafe {
        let mut volume: libc::statfs = std::mem::zeroed();
        if libc::fstatfs(descriptor, &mut volume) != 0 || REMOTE.contains(&(volume.f_type as u32)) {
            return None;
        }
        // A writer that comes during the lease raises a signal. SIGIO would kill the process; SIGURG is ignored.
        if libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) != 0 {
            return None;
        }
        if libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) != 0 {
            return (std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)).then_some(true);
        }
        libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_UNLCK);
    }
    Some(false)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn has_writer(_: &File) -> Option<bool> {
    None
}
