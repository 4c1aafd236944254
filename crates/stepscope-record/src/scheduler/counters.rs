//! The kernel's counters of run-queue delay and of cgroup throttling.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use stepscope_model::Nanoseconds;

/// Reads a small file of the kernel's from its start, and returns what `parse` makes of its text.
fn read_and_parse<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut bytes = [0; 1024];
    let length = file.read_at(&mut bytes, 0).ok()?;
    parse(str::from_utf8(&bytes[..length]).ok()?)
}

/// A thread's `schedstat` file.
pub(super) struct RunQueueCounter(File);

impl RunQueueCounter {
    /// Opens the counter of the thread whose directory in `/proc` is `thread_directory`.
    pub(super) fn open(thread_directory: impl AsRef<Path>) -> Option<Self> {
        File::open(thread_directory.as_ref().join("schedstat")).ok().map(Self)
    }

    /// Returns the thread's total time on a run queue. A wait is added when it ends. `None` once the thread has exited.
    pub(super) fn read(&self) -> Option<Nanoseconds> {
        read_and_parse(&self.0, |text| text.split(' ').nth(1)?.parse().ok().map(Nanoseconds))
    }
}

/// The `cpu.stat` file of the process's cgroup.
pub(super) struct ThrottlingCounter(File);

impl ThrottlingCounter {
    /// Opens the counter if the cgroup has a CPU quota. Without one it stays zero, and reading it is not free.
    pub(super) fn open() -> Option<Self> {
        Self::open_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
    }

    /// Finds the cgroup below `mount_point`, given the text of `/proc/self/cgroup` as `memberships`.
    fn open_in(mount_point: &Path, memberships: &str) -> Option<Self> {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let (quota_file, unlimited) = match controllers {
                "" => ("cpu.max", "max"),
                _ if controllers.split(',').any(|name| name == "cpu") => ("cpu.cfs_quota_us", "-1"),
                _ => return None,
            };
            // The quota may be an ancestor's, and a container may have its own cgroup mounted as the root.
            let mut directories = Path::new(path).ancestors().map(|path| mount_point.join(controllers).join(path));
            let directory = directories.find(|directory| {
                fs::read_to_string(directory.join(quota_file)).is_ok_and(|quota| !quota.starts_with(unlimited))
            })?;
            File::open(directory.join("cpu.stat")).ok().map(Self)
        })
    }

    /// Returns the total time for which the cgroup has been throttled.
    pub(super) fn read(&self) -> Option<Nanoseconds> {
        read_and_parse(&self.0, |text| {
            text.lines().find_map(|line| match line.split_once(' ')? {
                ("throttled_usec", value) => value.parse().ok().map(Nanoseconds::from_micros),
                ("throttled_time", value) => value.parse().ok().map(Nanoseconds),
                _ => None,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_throttling(memberships: &str, files: &[(&str, &str)]) -> Option<Nanoseconds> {
        let mount_point = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = mount_point.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        ThrottlingCounter::open_in(mount_point.path(), memberships)?.read()
    }

    #[test]
    fn throttling_is_read_from_the_nearest_cgroup_that_has_a_quota() {
        let version_2 = [
            ("pod/job/cpu.max", "max 100000\n"),
            ("pod/job/cpu.stat", "usage_usec 9\nthrottled_usec 0\n"),
            ("pod/cpu.max", "50000 100000\n"),
            ("pod/cpu.stat", "usage_usec 9\nnr_throttled 2\nthrottled_usec 7\n"),
        ];
        assert_eq!(read_throttling("0::/pod/job\n", &version_2), Some(Nanoseconds(7000)));
        assert_eq!(read_throttling("0::/pod/job\n", &version_2[..2]), None);
        let version_1 = [("cpu,cpuacct/cpu.cfs_quota_us", "50000\n"), ("cpu,cpuacct/cpu.stat", "throttled_time 5\n")];
        assert_eq!(read_throttling("5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/\n", &version_1), Some(Nanoseconds(5)));
    }
}
