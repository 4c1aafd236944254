//! Assigning threads to tracks, the roots of the call tree.
//!
//! Threads that take no steps share one track per thread pool. A worker has a track of its own, for all the
//! threads that run its steps.

use rustc_hash::FxHashMap;
use stepscope_model::{NodeId, get_thread_pool_name};

use super::call_tree::CallTree;

/// Threads of further pools all share one more track.
const MAX_SHARED_TRACKS: usize = 32;
/// Workers beyond this many share the last track.
const MAX_STEPPING_TRACKS: usize = 64;

struct SharedTrack {
    node: NodeId,
    thread_count: u64,
}

#[derive(Default)]
pub(super) struct Tracks {
    /// By pool name.
    shared: FxHashMap<String, SharedTrack>,
    stepping: Vec<NodeId>,
}

impl Tracks {
    /// Returns the track for a thread called `thread_name` that takes no steps, creating it if necessary.
    pub(super) fn get_shared_track(&mut self, thread_name: &str, call_tree: &mut CallTree) -> NodeId {
        let mut name = get_thread_pool_name(thread_name);
        if matches!(name.as_str(), "" | "*") {
            name = "(unnamed)".to_owned();
        }
        if self.shared.len() >= MAX_SHARED_TRACKS && !self.shared.contains_key(&name) {
            name = "(other threads)".to_owned();
        }
        let create = |name: &String| SharedTrack { node: call_tree.add_track(name), thread_count: 0 };
        let track = self.shared.entry(name).or_insert_with_key(create);
        track.thread_count += 1;
        track.node
    }

    /// Returns the track for a new worker, whose first thread is called `thread_name` and has used `current_track`.
    ///
    /// That is `current_track` if it bears the thread's name and no other thread has used it, and otherwise a new one.
    pub(super) fn assign_stepping_track(
        &mut self,
        thread_name: &str,
        current_track: Option<NodeId>,
        call_tree: &mut CallTree,
    ) -> NodeId {
        if let Some(&node) = self.stepping.get(MAX_STEPPING_TRACKS - 1) {
            return node;
        }
        let is_exclusive = |track: &&SharedTrack| Some(track.node) == current_track && track.thread_count == 1;
        let node = match self.shared.get(thread_name).filter(is_exclusive) {
            Some(&SharedTrack { node, .. }) => {
                self.shared.remove(thread_name);
                node
            }
            None => call_tree.add_track(thread_name),
        };
        self.stepping.push(node);
        node
    }
}
