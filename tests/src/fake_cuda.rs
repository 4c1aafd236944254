//! The application's side of the fake driver. Stream `100 n + k` is the `k`th stream of context `n`.

#![expect(unsafe_code, reason = "the driver is a C library")]

use std::sync::LazyLock;

use libloading::Library;

/// Calls `function`, which takes at most two words, and returns its result.
fn call_driver(function: &str, arguments: [usize; 2]) -> u32 {
    // SAFETY: this is the fake driver, which does nothing when it loads.
    static DRIVER: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());
    // SAFETY: the C calling convention lets a function ignore the arguments that it does not declare.
    let function = unsafe { DRIVER.get::<extern "C" fn(usize, usize) -> u32>(function) }.unwrap();
    function(arguments[0], arguments[1])
}

/// Calls `cuInit`.
pub fn initialize() {
    call_driver("cuInit", [0, 0]);
}

/// Makes `context` current on this thread.
pub fn enter_context(context: usize) {
    call_driver("cuCtxPushCurrent_v2", [context, 0]);
}

/// Returns this thread's current context, or 0.
pub fn current_context() -> usize {
    let mut context = 0_usize;
    call_driver("cuCtxGetCurrent", [(&raw mut context).expose_provenance(), 0]);
    context
}

/// Attaches `stream` to stepscope.
pub fn attach(stream: usize) {
    // SAFETY: the fake driver's handles are numbers, and it checks their use itself.
    unsafe { stepscope::cuda::attach_raw(stream as *mut _) };
}

/// Destroys `stream`. Any later use of it aborts the process.
pub fn destroy_stream(stream: usize) {
    call_driver("doubleDestroyStream", [stream, 0]);
}

/// Begins a graph capture on `stream`. A call that would invalidate it aborts the process.
pub fn begin_capture(stream: usize) {
    call_driver("doubleBeginCapture", [stream, 0]);
}

/// Ends the graph capture on `stream`.
pub fn end_capture(stream: usize) {
    call_driver("doubleEndCapture", [stream, 0]);
}

/// Returns how many events have been created and not destroyed.
pub fn count_events() -> u32 {
    call_driver("doubleCountEvents", [0, 0])
}

/// Faults the GPU, so that every later sync and use of an event fails with `code`.
pub fn fault(code: usize) {
    call_driver("doubleFault", [code, 0]);
}

/// Launches a kernel that runs for `microseconds`.
pub fn launch(stream: usize, microseconds: usize) {
    call_driver("doubleLaunch", [stream, microseconds * 1000]);
}

/// Launches a kernel that completes only once `participant_count` streams have each reached theirs.
pub fn launch_collective(stream: usize, participant_count: usize) {
    call_driver("doubleLaunchCollective", [stream, participant_count]);
}

/// Blocks until the work enqueued on `stream` is complete.
pub fn wait(stream: usize) {
    call_driver("doubleSynchronize", [stream, 0]);
}

/// Launches a graph of `node_count` kernels.
pub fn launch_graph(stream: usize, node_count: usize) {
    call_driver("doubleLaunchGraph", [stream, node_count]);
}

/// Leaves the next `count` traced kernels without timestamps.
pub fn lose_records(count: usize) {
    call_driver("doubleLoseRecords", [count, 0]);
}

/// A driver function that has no effect but its CUPTI callbacks, by callback id.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "each is named after its function")]
pub enum Function {
    ModuleLoadData = 19,
    EventRecord = 119,
    StreamQuery = 125,
    StreamWaitEvent = 295,
    MemCreate = 549,
}

/// Calls `function` in the context of `stream`, with `parameters` as its first two.
pub fn call(function: Function, stream: usize, parameters: [usize; 2]) {
    let arguments = [stream, parameters[0], parameters[1]];
    call_driver("doubleCallFunction", [function as usize, (&raw const arguments).expose_provenance()]);
}
