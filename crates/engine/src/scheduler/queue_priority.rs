//! The order in which requests start, and in which they are preempted.

use crate::Priority;

/// A request that has been overtaken or preempted this often goes before all others, and is not preempted for
/// another's priority again.
const MAX_OVERTAKES: usize = 8;

/// What decides a request's place in the queue, and its share of each step.
#[derive(Default)]
pub struct QueuePriority {
    pub priority: Priority,
    pub arrival: u64,
    /// While the request waits: how many tokens it would have to compute, as last looked up.
    pub left: usize,
    /// How often a later request has started before this one, or preempted it.
    pub overtakes: usize,
    /// How many chunks other prompts have had since this request's last one.
    pub passes: usize,
    /// The priority of a request that is waiting for this one to compute a shared prefix, and that prefix's
    /// length.
    pub follower: Option<(Priority, usize)>,
    /// The request was in a step that failed, and has produced no token since.
    pub is_suspect: bool,
    pub suspicions: usize,
}

impl QueuePriority {
    pub fn is_overdue(&self) -> bool {
        self.overtakes >= MAX_OVERTAKES
    }

    /// Overdue requests sort first.
    fn class(&self) -> Option<Priority> {
        (!self.is_overdue()).then_some(self.priority)
    }

    pub fn seniority(&self) -> (Option<Priority>, u64) {
        (self.class(), self.arrival)
    }

    pub fn start_order(&self) -> (Option<Priority>, usize, u64) {
        (self.class(), if self.is_overdue() { 0 } else { self.left }, self.arrival)
    }
}
