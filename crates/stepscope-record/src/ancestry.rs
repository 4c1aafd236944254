//! This process and its ancestors, as `/proc` shows them.
//!
//! A pid is not an identity: it is reused, and every container has a pid 1. A process's *id* is the hash of the
//! kernel's boot id, the pid namespace, the pid and the start time, and is the same from any of its descendants.

use std::fs;
use std::hash::Hasher;

use fnv::FnvHasher;
use stepscope_format::IdHash;

/// How many processes are listed: this one and its nearest ancestors.
const MAX_ANCESTORS: usize = 16;

/// This process, or one of its ancestors.
pub(crate) struct Ancestor {
    /// Its pid in the namespace that `/proc` belongs to.
    pub(crate) pid: u32,
    /// 0 if the parent is outside that namespace.
    parent_pid: u32,
    /// In clock ticks since boot.
    start_time: u64,
}

impl Ancestor {
    /// Parses the content of `/proc/PID/stat`, whose fields `proc_pid_stat(5)` numbers from 1.
    fn parse_stat(stat: &[u8]) -> Option<Self> {
        let stat = String::from_utf8_lossy(stat);
        // Field 2 is the name in parentheses, which may itself hold spaces and parentheses.
        let (pid_and_name, fields_from_third) = stat.rsplit_once(") ")?;
        let get_field = |number: usize| fields_from_third.split(' ').nth(number - 3);
        Some(Self {
            pid: pid_and_name.split_once(' ')?.0.parse().ok()?,
            parent_pid: get_field(4)?.parse().ok()?,
            start_time: get_field(22)?.parse().ok()?,
        })
    }

    /// Reads the process that is `/proc/{directory_name}`.
    fn read(directory_name: &str) -> Option<Self> {
        Self::parse_stat(&fs::read(format!("/proc/{directory_name}/stat")).ok()?)
    }

    /// Computes its id. `pid_namespace` comes from [`read_namespace_id`].
    pub(crate) fn compute_id(&self, pid_namespace: &str) -> IdHash {
        hash_id(&format!("{pid_namespace} {} {}", self.pid, self.start_time))
    }

    /// Returns the NUL-separated entries of its file `environ` or `cmdline`, or none if that cannot be read.
    pub(crate) fn read_entries(&self, file_name: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file_name}", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
    }
}

/// Returns this process, then its parent, and so on. It is empty if there is no `/proc`.
pub(crate) fn read_ancestors() -> Vec<Ancestor> {
    let read_parent = |child: &Ancestor| Ancestor::read(&child.parent_pid.to_string());
    std::iter::successors(Ancestor::read("self"), read_parent).take(MAX_ANCESTORS).collect()
}

/// Returns a string that identifies this process's namespace of `kind`, such as `pid`, among those of all hosts.
pub(crate) fn read_namespace_id(kind: &str) -> String {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default();
    format!("{} {}", boot_id.trim(), namespace.display())
}

/// Hashes `text` with FNV-1a, whose result is the same in every build.
pub(crate) fn hash_id(text: &str) -> IdHash {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    IdHash(hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_parentheses_and_invalid_utf8_does_not_shift_the_fields() {
        let stat = b"41 (a) S 7 (\xFF) R 40 41 41 0 -1 4194304 98 0 0 0 0 0 0 0 20 0 1 0 1452410 3129344 376\n";
        let process = Ancestor::parse_stat(stat).unwrap();
        assert_eq!((process.pid, process.parent_pid, process.start_time), (41, 40, 1_452_410));
        let start_time_offset = stat.windows(7).position(|field| field == b"1452410").unwrap();
        assert!((0..=start_time_offset).all(|length| Ancestor::parse_stat(&stat[..length]).is_none()));
    }
}
