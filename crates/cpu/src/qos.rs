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

#[cfg(target_os = "macos")]
#[test]
fn every_thread_that_takes_a_task_has_the_class() {
    let mut pool = crate::Pool::new(3, &mut crate::Arena::default()).unwrap();
    pool.run(300, |_, _| {
        let (mut class, mut priority) = (libc::qos_class_t::QOS_CLASS_UNSPECIFIED, 0);
        // SAFETY: both pointers are to live values of the types that it writes.
        unsafe { libc::pthread_get_qos_class_np(libc::pthread_self(), &raw mut class, &raw mut priority) };
        assert!(matches!(class, libc::qos_class_t::QOS_CLASS_USER_INITIATED));
    });
}
