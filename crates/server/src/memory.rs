//! The process's resident memory.

use std::sync::atomic::{AtomicU64, Ordering};

pub struct ResidentMemory {
    pub current_bytes: u64,
    pub peak_bytes: u64,
}

/// Only Linux reports the true peak here; elsewhere it is the highest reading so far.
pub fn resident() -> ResidentMemory {
    static PEAK: AtomicU64 = AtomicU64::new(0);
    let current_bytes = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem as u64);
    let highest = current_bytes.max(linux_peak().unwrap_or(0));
    ResidentMemory { current_bytes, peak_bytes: PEAK.fetch_max(highest, Ordering::Relaxed).max(highest) }
}

fn linux_peak() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
