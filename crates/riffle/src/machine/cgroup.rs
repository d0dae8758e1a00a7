//! Linux's limits on a group of processes, in both versions.

use std::fs;
use std::path::Path;

/// The lowest memory limit on this process's group or on any above it. `root` is `/`, except in tests.
pub fn limit(root: &Path) -> Option<usize> {
    let read = |path: &str| fs::read_to_string(root.join(path)).ok();
    let (groups, mounts) = (read("proc/self/cgroup")?, read("proc/self/mountinfo")?);
    mounts.lines().filter_map(|mount| limit_under(root, mount, &groups)).min()
}

/// A mount is `ID PARENT DEVICE TOP POINT ... - TYPE SOURCE OPTIONS`; a group, `ID:CONTROLLERS:PATH`.
fn limit_under(root: &Path, mount: &str, groups: &str) -> Option<usize> {
    let lists = |list: &str, item| list.split(',').any(|entry| entry == item);
    let (place, kind) = mount.split_once(" - ")?;
    let (controller, files) = match kind.split(' ').collect::<Vec<_>>()[..] {
        // Above `memory.high` a process lives, but is throttled to a crawl.
        ["cgroup2", ..] => ("", &["memory.max", "memory.high"][..]),
        ["cgroup", _, options] if lists(options, "memory") => ("memory", &["memory.limit_in_bytes"][..]),
        _ => return None,
    };
    let mut groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, group) = groups.find(|(controllers, _)| lists(controllers, controller))?;
    let mut fields = place.split(' ').skip(3);
    let (top, point) = (fields.next()?, root.join(fields.next()?.trim_start_matches('/')));
    // A container often sees only its own group, mounted as the top.
    let below = Path::new(group).strip_prefix(top).unwrap_or(Path::new(""));
    let paths = below.ancestors().flat_map(|group| files.iter().map(move |file| group.join(file)));
    paths.filter_map(|path| fs::read_to_string(point.join(path)).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

    fn limit_with(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        let files = files.iter().map(|&(name, text)| (format!("sys/fs/cgroup/{name}"), text));
        for (name, text) in
            files.chain([("proc/self/cgroup".into(), groups), ("proc/self/mountinfo".into(), mounts)])
        {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        limit(root.path())
    }

    #[test]
    fn version_2_takes_the_lowest_limit_on_the_way_up() {
        let files = [("a/b/memory.max", "max"), ("a/memory.max", "700"), ("c/memory.max", "100")];
        assert_eq!(limit_with("0::/a/b", V2, &files), Some(700));
        assert_eq!(limit_with("0::/a/b", V2, &[files[1], ("a/b/memory.high", "600")]), Some(600));
        assert_eq!(limit_with("0::/", V2, &[("memory.max", "500")]), Some(500));
        assert_eq!(limit_with("0::/a/b", V2, &files[..1]), None);
    }

    #[test]
    fn version_1_is_found_beside_other_controllers_and_in_a_container() {
        let groups = "5:cpu,cpuacct:/other\n4:memory:/docker/x\n0::/";
        let mounts = |top| {
            format!(
                "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                 40 36 0:36 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
                 46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"
            )
        };
        let on_host = [
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/docker/x/memory.limit_in_bytes", "800"),
        ];
        assert_eq!(limit_with(groups, &mounts("/"), &on_host), Some(800));
        assert_eq!(
            limit_with(groups, &mounts("/docker/x"), &[("memory/memory.limit_in_bytes", "900")]),
            Some(900)
        );
    }

    #[test]
    fn other_systems_have_none() {
        assert_eq!(limit(tempfile::tempdir().unwrap().path()), None);
    }
}
