//! The scheduling class of the threads that run kernels. macOS may put a thread that has none on an
//! efficiency core, and every operation waits for its slowest thread.

/// Marks the calling thread as one that a user is waiting for. Later calls cost nothing.
#[cfg(target_os = "macos")]
pub fn raise() {
    thread_local!(static IS_RAISED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    if !IS_RAISED.replace(true) {
        // SAFETY: it takes no pointer, and changes only this thread. A refusal leaves the thread as it was.
        unsafe { libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_USER_INITIATED, 0) };
    }
}

#[cfg(not(target_os = "macos"))]
pub fn raise() {}
