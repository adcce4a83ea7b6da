//! The memory limits of Linux control groups.
//!
//! The topmost group is a container's. Slurm and systemd put their limits on groups further down.

use std::fs;
use std::path::Path;

/// Where one version of cgroups keeps its figures.
struct Files {
    mount: &'static str,
    /// Past `memory.high` nothing is killed, but the group is throttled almost to a stop.
    limits: &'static [&'static str],
    usage: &'static str,
    /// The rows of `memory.stat` that count reclaimable page cache.
    cache: [&'static str; 2],
}

const VERSION_1: Files = Files {
    mount: "sys/fs/cgroup/memory",
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};

const VERSION_2: Files = Files {
    mount: "sys/fs/cgroup",
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};

/// The total and the available memory of this process's group, and of each above it, that has a limit.
pub(super) fn limits(root: &Path) -> Vec<(usize, usize)> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let (files, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (VERSION_2, group),
            [_, names, group] if names.split(',').any(|n| n == "memory") => (VERSION_1, group),
            _ => continue,
        };
        let mount = root.join(files.mount);
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        limits.extend(groups.filter_map(|group| files.read(&mount.join(group))));
    }
    limits
}

impl Files {
    fn read(&self, group: &Path) -> Option<(usize, usize)> {
        let text = |name: &str| fs::read_to_string(group.join(name)).ok();
        let number = |text: &str| text.trim().parse::<usize>().ok();
        let limits = self.limits.iter().filter_map(|name| number(&text(name)?));
        let total = limits.min()?;
        let stat = text("memory.stat").unwrap_or_default();
        let rows = stat.lines().filter_map(|line| line.split_once(' '));
        let cache = rows.filter(|(name, _)| self.cache.contains(name));
        let cache = cache.filter_map(|(_, bytes)| number(bytes)).sum();
        let used = number(&text(self.usage)?)?.saturating_sub(cache);
        Some((total, total.saturating_sub(used)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits_given(files: &[(&str, &str)]) -> Vec<(usize, usize)> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        limits(root.path())
    }

    #[test]
    fn a_job_limit_above_the_own_group_counts_and_page_cache_is_available() {
        let stat = "anon 200\nshmem 50\nactive_file 400\ninactive_file 250\n";
        let limits = limits_given(&[
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "1000\n"),
            ("sys/fs/cgroup/job/memory.current", "900\n"),
            ("sys/fs/cgroup/job/memory.stat", stat),
        ]);
        assert_eq!(limits, [(1000, 750)]);
    }

    #[test]
    fn the_lower_of_the_hard_and_the_throttling_limit_counts() {
        for (max, high) in [("max", "600"), ("900", "600"), ("600", "max")] {
            let limits = limits_given(&[
                ("proc/self/cgroup", "0::/job\n"),
                ("sys/fs/cgroup/job/memory.max", max),
                ("sys/fs/cgroup/job/memory.high", high),
                ("sys/fs/cgroup/job/memory.current", "100\n"),
            ]);
            assert_eq!(limits, [(600, 500)]);
        }
    }

    #[test]
    fn a_version_1_container_finds_its_group_at_the_top() {
        let stat = "inactive_file 1\ntotal_inactive_file 100\n";
        let limits = limits_given(&[
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1f\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n"),
            ("sys/fs/cgroup/memory/memory.stat", stat),
        ]);
        assert_eq!(limits, [(500, 300)]);
    }
}
