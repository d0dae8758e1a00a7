//! What the machine is, the memory that it has, and the memory that this process holds.

mod cgroup;

use std::fmt;
use std::path::Path;

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::args::values::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub bytes: usize,
    source: &'static str,
}

impl Limit {
    pub fn chosen(bytes: usize) -> Self {
        Self { bytes, source: "--max-memory" }
    }

    pub fn less(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.saturating_sub(bytes), ..self }
    }

    /// What one model of a library may take of this limit.
    pub fn share(self, bytes: usize, source: &'static str) -> Self {
        if bytes < self.bytes { Self { bytes, source } } else { self }
    }

    /// Leaves some for the system, and in a cgroup for what the kernel charges to it beside the process.
    fn spare(ram: usize, cgroup: Option<usize>) -> Self {
        let of_ram = ram.saturating_sub((ram / 8).clamp(512 << 20, 8 << 30));
        match cgroup.map(|limit| limit.saturating_sub((limit / 16).clamp(32 << 20, 2 << 30))) {
            Some(bytes) if bytes < of_ram => Self { bytes, source: "what the cgroup can spare" },
            _ => Self { bytes: of_ram, source: "what the machine can spare" },
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", Size(self.bytes), self.source)
    }
}

pub fn ram() -> usize {
    let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    System::new_with_specifics(wanted).total_memory() as usize
}

pub fn memory() -> Limit {
    Limit::spare(ram(), cgroup::limit(Path::new("/")))
}

/// The operating system and its kernel, with their versions.
pub fn system() -> String {
    format!("{} ({})", System::long_os_version().unwrap_or_default(), System::kernel_long_version())
}

pub fn cpu_name() -> String {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
    brand.unwrap_or(std::env::consts::ARCH).into()
}

pub fn resident() -> usize {
    memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem)
}

/// Has large blocks go back to the system when they are freed. Left alone, glibc raises its threshold
/// to 32 MiB, and dropped snapshots stay resident in the holes of its heaps.
pub fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this only sets a parameter of the allocator, and there are no other threads yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Gives back the small blocks that have been freed.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's locks, and touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[test]
fn the_automatic_limit_leaves_room_in_the_machine_and_in_the_cgroup() {
    for (ram, cgroup, spare, source) in [
        (256, None, 0, "machine"),
        (2048, None, 1536, "machine"),
        (32_768, None, 28_672, "machine"),
        (131_072, None, 122_880, "machine"),
        (32_768, Some(1 << 40), 28_672, "machine"),
        (32_768, Some(4096), 3840, "cgroup"),
        (32_768, Some(256), 224, "cgroup"),
    ] {
        let limit = Limit::spare(ram << 20, cgroup.map(|limit: usize| limit << 20));
        assert_eq!((limit.bytes, limit.source.contains(source)), (spare << 20, true), "{ram} {cgroup:?}");
    }
}
