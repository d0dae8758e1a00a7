//! Reading a mapping beyond the end of a file that has been truncated raises SIGBUS. The handler here puts
//! zeros in the mapping's place and marks the file, so that the read finishes and its result is discarded.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{mem, ptr};

use super::MappedFile;

type Mappings = Vec<(Range<usize>, Arc<MappedFile>)>;

/// The handler may lock this: a fault comes from reading a mapping, which no holder of the lock does.
static MAPPINGS: Mutex<Mappings> = Mutex::new(Vec::new());
static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

fn mappings() -> MutexGuard<'static, Mappings> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Registers a mapping with the SIGBUS handler. Must be dropped before the mapping.
#[derive(Debug)]
pub(super) struct Registration(Range<usize>);

impl Registration {
    pub(super) fn new(bytes: &[u8], file: &Arc<MappedFile>) -> Self {
        let Range { start, end } = bytes.as_ptr_range();
        let addresses = start.addr()..end.addr();
        mappings().push((addresses.clone(), Arc::clone(file)));
        Self(addresses)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        mappings().retain(|(addresses, _)| *addresses != self.0);
    }
}

pub(super) fn install_handler() {
    EARLIER_HANDLER.get_or_init(|| {
        // SAFETY: all zeros is a valid `sigaction`, and `on_fault` has the signature that SA_SIGINFO asks for.
        // The call fails only for an invalid signal or pointer.
        unsafe {
            let [mut ours, mut earlier]: [libc::sigaction; 2] = mem::zeroed();
            ours.sa_sigaction = on_fault as *const () as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &ours, &mut earlier);
            earlier
        }
    });
}

/// On return the instruction that faulted runs again.
extern "C" fn on_fault(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the system passes a valid record, and that of a SIGBUS has an address.
    let address = unsafe { (*info).si_addr() }.addr();
    if let Some((addresses, file)) = mappings().iter().find(|(addresses, _)| addresses.contains(&address)) {
        file.has_faulted.store(true, Ordering::SeqCst);
        let start = ptr::without_provenance_mut(addresses.start);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: the range is exactly a read-only mapping of this crate's, which lasts while the lock is held.
        if unsafe { libc::mmap(start, addresses.len(), libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
            return;
        }
    }
    // Any other fault, such as a stack overflow on macOS, comes again and goes where it would have.
    if let Some(earlier) = EARLIER_HANDLER.get() {
        // SAFETY: the system itself filled in `earlier`.
        unsafe { libc::sigaction(libc::SIGBUS, earlier, ptr::null_mut()) };
    }
}
