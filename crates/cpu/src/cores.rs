//! Counts the cores that are worth a thread. Every operation waits for its slowest thread, and a core's
//! second thread shares the first one's vector units, so only physical performance cores count.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

type Cpus = BTreeSet<usize>;

/// At least 1, and no more than a cgroup's quota.
pub fn usable() -> usize {
    #[cfg(target_os = "macos")]
    let found = on_macos(sysctl);
    #[cfg(not(target_os = "macos"))]
    let found = None;
    let found = found.or_else(|| on_linux(Path::new("/"))).unwrap_or_else(num_cpus::get_physical);
    found.clamp(1, std::thread::available_parallelism().map_or(1, usize::from))
}

#[cfg(target_os = "macos")]
fn sysctl(name: &str) -> Option<Vec<u8>> {
    let (name, mut value) = (std::ffi::CString::new(name).ok()?, [0u8; 64]);
    let mut size = value.len();
    // SAFETY: `name` ends in a zero, at most `size` bytes are written to `value`, and nothing is set.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &raw mut size, std::ptr::null_mut(), 0)
    };
    (status == 0).then(|| value[..size].to_vec())
}

/// Counts every tier but the efficiency cores: an M5 Pro has two, named Super and Performance.
#[cfg(any(target_os = "macos", test))]
fn on_macos(sysctl: impl Fn(&str) -> Option<Vec<u8>>) -> Option<usize> {
    let count = |name: &str| Some(u32::from_ne_bytes(sysctl(name)?.try_into().ok()?) as usize);
    // macOS 12 has tiers without names, and there the second is always the efficiency cores.
    let is_fast = |&tier: &usize| {
        tier == 0
            || sysctl(&format!("hw.perflevel{tier}.name"))
                .is_some_and(|name| !name.starts_with(b"Efficiency"))
    };
    let tiers = (0..count("hw.nperflevels").unwrap_or(0)).filter(is_fast);
    let cores: usize = tiers.filter_map(|tier| count(&format!("hw.perflevel{tier}.physicalcpu"))).sum();
    if cores > 0 { Some(cores) } else { count("hw.physicalcpu") }
}

/// `root` is `/` but in tests.
fn on_linux(root: &Path) -> Option<usize> {
    let read = |path: &str| fs::read_to_string(root.join(path)).ok();
    let of_cpu = |cpu: usize, file: &str| read(&format!("sys/devices/system/cpu/cpu{cpu}/{file}"));

    let online = list(&read("sys/devices/system/cpu/online")?)?;
    let status = read("proc/self/status")?;
    let mask = list(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)?;
    let allowed = &mask & &online;
    // Only Intel's hybrid parts have this file.
    let fast = read("sys/devices/cpu_core/cpus")
        .and_then(|text| list(&text))
        .or_else(|| by_capacity(&online, |cpu| of_cpu(cpu, "cpu_capacity")?.trim().parse().ok()));
    let chosen = fast.map(|fast| &fast & &allowed).filter(|cpus| !cpus.is_empty()).unwrap_or(allowed);

    let siblings = chosen.iter().map(|&cpu| of_cpu(cpu, "topology/thread_siblings_list"));
    Some(siblings.collect::<Option<BTreeSet<_>>>()?.len()).filter(|&cores| cores > 0)
}

/// Leaves out the lowest tier if it has under two thirds of the top's capacity. A middle tier stays,
/// even one with half. The cores of a tier may differ by a few percent.
fn by_capacity(cpus: &Cpus, capacity: impl Fn(usize) -> Option<u64>) -> Option<Cpus> {
    let capacities = cpus.iter().map(|&cpu| capacity(cpu)).collect::<Option<Vec<_>>>()?;
    let (least, top) = (*capacities.iter().min()?, *capacities.iter().max()?);
    let is_fast = |capacity: u64| 3 * capacity >= 2 * top || 4 * capacity > 5 * least;
    Some(
        cpus.iter().zip(capacities).filter(|&(_, capacity)| is_fast(capacity)).map(|(&cpu, _)| cpu).collect(),
    )
}

/// Such as `0-3,8`.
fn list(text: &str) -> Option<Cpus> {
    let mut cpus = Cpus::new();
    for span in text.trim().split(',') {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Machine(tempfile::TempDir);

    impl Machine {
        /// Each core is a list of its CPUs.
        fn new(cores: &[&str]) -> Self {
            let machine = Self(tempfile::tempdir().unwrap());
            machine.write("sys/devices/system/cpu/online", &cores.join(","));
            for core in cores {
                for cpu in list(core).unwrap() {
                    machine.write_of_cpu(cpu, "topology/thread_siblings_list", core);
                }
            }
            machine
        }

        fn with_capacities(capacities: [u32; 8]) -> Self {
            let machine = Self::new(&["0", "1", "2", "3", "4", "5", "6", "7"]);
            for (cpu, capacity) in capacities.iter().enumerate() {
                machine.write_of_cpu(cpu, "cpu_capacity", &capacity.to_string());
            }
            machine
        }

        fn write(&self, path: &str, text: &str) {
            let path = self.0.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }

        fn write_of_cpu(&self, cpu: usize, file: &str, text: &str) {
            self.write(&format!("sys/devices/system/cpu/cpu{cpu}/{file}"), text);
        }

        fn cores(&self, mask: &str) -> Option<usize> {
            self.write("proc/self/status", &format!("Cpus_allowed:\tff\nCpus_allowed_list:\t{mask}"));
            on_linux(self.0.path())
        }
    }

    #[test]
    fn a_core_counts_once_if_the_mask_has_any_of_its_online_threads() {
        let machine = Machine::new(&["0,4", "1,5", "2,6", "3,7"]);
        for (mask, cores) in [("0-7", 4), ("0-127", 4), ("4-7", 4), ("0-1,4-5", 2), ("2,6", 1), ("0,5", 2)] {
            assert_eq!(machine.cores(mask), Some(cores), "{mask}");
        }
    }

    #[test]
    fn intels_efficiency_cores_count_only_if_there_are_no_others() {
        let machine = Machine::new(&["0-1", "2-3", "4", "5", "6", "7"]);
        machine.write("sys/devices/cpu_core/cpus", "0-3");
        for (mask, cores) in [("0-7", 2), ("3-7", 1), ("5-7", 3)] {
            assert_eq!(machine.cores(mask), Some(cores), "{mask}");
        }
    }

    #[test]
    fn on_arm_only_a_lowest_tier_far_below_the_top_is_left_out() {
        for (capacities, mask, cores) in [
            ([1024; 8], "0-7", 8),
            ([414, 414, 414, 414, 1024, 1024, 1024, 1024], "0-7", 4),
            ([414, 414, 414, 414, 1024, 1024, 1024, 1024], "0-2", 3),
            ([280, 280, 290, 855, 855, 855, 855, 1024], "0-7", 5),
            ([160, 160, 160, 160, 498, 498, 1024, 1024], "0-7", 4),
            ([160, 160, 160, 160, 498, 498, 1024, 1024], "0-4", 1),
            ([900, 900, 900, 900, 1024, 1024, 1024, 1024], "0-7", 8),
        ] {
            assert_eq!(
                Machine::with_capacities(capacities).cores(mask),
                Some(cores),
                "{capacities:?} {mask}"
            );
        }
    }

    #[test]
    fn on_a_mac_every_tier_counts_but_the_efficiency_cores() {
        for (tiers, cores) in [
            (&[("Performance", 8), ("Efficiency", 2)][..], 8),
            (&[("Super", 4), ("Efficiency", 6)], 4),
            (&[("Super", 6), ("Performance", 12)], 18),
            (&[("", 4), ("", 4)], 4),
            (&[], 6),
        ] {
            let number = |value: usize| (value as u32).to_ne_bytes().to_vec();
            let mut keys = vec![("hw.physicalcpu".into(), number(6))];
            keys.extend((!tiers.is_empty()).then(|| ("hw.nperflevels".into(), number(tiers.len()))));
            for (tier, &(name, count)) in tiers.iter().enumerate() {
                keys.push((format!("hw.perflevel{tier}.physicalcpu"), number(count)));
                keys.extend(
                    (!name.is_empty())
                        .then(|| (format!("hw.perflevel{tier}.name"), format!("{name}\0").into())),
                );
            }
            let sysctl =
                |name: &str| keys.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone());
            assert_eq!(on_macos(sysctl), Some(cores), "{tiers:?}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_left_to_the_fallback() {
        assert_eq!(on_linux(tempfile::tempdir().unwrap().path()), None);
        let machine = Machine::new(&["0", "1"]);
        for mask in ["", "0-x", "8-9"] {
            assert_eq!(machine.cores(mask), None, "{mask}");
        }
        machine.write("sys/devices/system/cpu/online", "0-2");
        assert_eq!((machine.cores("0-1"), machine.cores("0-2")), (Some(2), None));
    }
}
