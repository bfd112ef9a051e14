//! The memory limit of the container, or of whatever other cgroup nsmux runs in.

use std::{fs, path::Path};

/// The lowest limit of the process's cgroups and their ancestors. `root` is `/` but in tests.
pub fn memory_limit(root: &Path) -> Option<u64> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let limit = |membership: &str| {
        let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        // A container may be told the host's path, and have its own cgroup mounted as the root.
        let cgroups = Path::new(path.trim_start_matches('/')).ancestors();
        let files = cgroups.map(|cgroup| root.join(mount).join(cgroup).join(file));
        files
            .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
            .min()
    };
    memberships.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let files = files
            .iter()
            .map(|(name, text)| (format!("sys/fs/cgroup/{name}"), *text));
        for (name, text) in files.chain([("proc/self/cgroup".into(), memberships)]) {
            let file = root.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn version_2_gives_the_lowest_limit_of_a_cgroup_and_its_ancestors() {
        assert_eq!(limit_with("0::/\n", &[("memory.max", "500\n")]), Some(500));
        assert_eq!(limit_with("0::/\n", &[("memory.max", "max\n")]), None);
        let nested = [
            ("pods/memory.max", "900\n"),
            ("pods/one/memory.max", "300\n"),
            ("pods/one/nsmux/memory.max", "max\n"),
            ("pods/other/memory.max", "100\n"),
        ];
        assert_eq!(limit_with("0::/pods/one/nsmux\n", &nested), Some(300));
    }

    #[test]
    fn version_1_is_found_at_the_host_s_path_or_at_the_root() {
        let memberships = "5:cpu,cpuacct:/other\n4:memory:/pods/a:b\n0::/\n";
        for file in [
            "memory/pods/a:b/memory.limit_in_bytes",
            "memory/memory.limit_in_bytes",
        ] {
            assert_eq!(limit_with(memberships, &[(file, "700\n")]), Some(700));
        }
        assert_eq!(limit_with(memberships, &[]), None);
    }
}
