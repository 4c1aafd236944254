//! Starting, flushing and stopping the process's recorder.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use stepscope_core::event_buffer::{CreateError, Reader};
use stepscope_core::recorder_hooks::{RecorderHooks, disable_recording, enable_recording};
use stepscope_core::{is_enabled, is_recording, sampling, suppress_annotations, warn_once};

use crate::clock::ClockOrigin;
use crate::collector_thread::{CollectorInputs, run_collector};
use crate::config::RecorderConfig;
use crate::error::{Error, PANIC_WARNING};
use crate::scheduler::SchedulerSampler;
use crate::system::ExitHandler;
use crate::trace::TraceController;
use crate::window_stream::WindowStream;
use crate::write::{WriteQueue, run_writer};
use crate::{process_info, system};

/// How long `flush`, `stop` and an exiting process wait for the recorder's threads.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// The process's recorder. It stops by itself when the process exits.
pub struct Recorder {
    config: RecorderConfig,
    /// The process that started it. A forked child has a copy of the recorder, but not its threads.
    pid: u32,
    queue: Arc<WriteQueue>,
    trace_controller: Option<Arc<TraceController>>,
}

static RECORDER: OnceLock<Recorder> = OnceLock::new();

impl Recorder {
    /// Starts recording every thread's annotations. A process can do so once.
    ///
    /// If a recorder is running, as under `stepscope run`, this returns that one and warns that `config` is ignored.
    /// The file is created in the background. A failure to write it is a warning on stderr, and training goes on.
    pub fn start(config: RecorderConfig) -> Result<&'static Self, Error> {
        // `is_enabled` initializes stepscope, which starts the recorder that `STEPSCOPE_RECORD` asks for.
        if is_enabled()
            && is_recording()
            && let Some(running) = RECORDER.get()
        {
            let directory = running.config.output_directory.display();
            warn_once(format_args!("already recording in {directory}, so `Recorder::start` ignores its configuration"));
            return Ok(running);
        }
        let recorder = suppress_annotations(|| Self::spawn(config.normalize()))?;
        let recorder = RECORDER.get_or_init(|| recorder);
        system::register_exit_handler::<Self>();
        enable_recording(recorder);
        Ok(recorder)
    }

    /// Blocks until the ranges that have ended are in the file. Steps still running on the GPU follow later.
    pub fn flush(&self) -> Result<(), Error> {
        self.wait_for_queue(WriteQueue::flush_and_wait)
    }

    /// Ends the recording, and blocks until the file is complete and closed. Annotations are ignored from then on.
    pub fn stop(&self) -> Result<(), Error> {
        self.stop_with_code(None)
    }

    fn stop_with_code(&self, exit_code: Option<i32>) -> Result<(), Error> {
        self.wait_for_queue(|queue, timeout| queue.stop_and_wait(exit_code, timeout))
    }

    /// Calls `wait`, which returns whether all was written, or `None` after a timeout, and converts its result.
    fn wait_for_queue(&self, wait: impl FnOnce(&WriteQueue, Duration) -> Option<bool>) -> Result<(), Error> {
        if self.pid != std::process::id() {
            return Err(Error::ForkedChild);
        }
        match wait(&self.queue, FLUSH_TIMEOUT) {
            Some(true) => Ok(()),
            Some(false) => Err(Error::Incomplete),
            None => Err(Error::Timeout { timeout: FLUSH_TIMEOUT, directory: self.config.output_directory.clone() }),
        }
    }

    /// Allocates the event buffer, and spawns the writer and collector threads.
    fn spawn(config: RecorderConfig) -> Result<Self, Error> {
        // A failed allocation on either thread would abort the program, so the whole limit must be available.
        if !system::can_allocate(config.max_memory_bytes) {
            return Err(Error::OutOfMemory(config.max_memory_bytes));
        }
        let reader = Reader::create(config.event_buffer_bytes()).map_err(|error| match error {
            CreateError::AlreadyExists => Error::AlreadyStarted,
            CreateError::OutOfMemory => Error::OutOfMemory(config.max_memory_bytes),
        })?;
        let origin = ClockOrigin::now();
        let process = process_info::read_process_info(config.run_id.clone());
        // Reads the environment on this thread, which is the program's.
        process_info::get_rank_info();
        let queue = Arc::new(WriteQueue::default());
        if config.max_overhead >= 1.0 {
            sampling::sample_all_ranges();
        }
        let window_stream = Arc::new(WindowStream::new(&config));
        let create_controller = |tracer| Arc::new(TraceController::new(tracer, &config, Arc::clone(&window_stream)));
        let trace_controller = config.kernel_tracer.map(create_controller);
        let recorder = Self { config, pid: std::process::id(), queue, trace_controller };

        recorder.spawn_thread("stepscope-disk", move |config, queue| run_writer(config, &process, queue))?;
        let trace_controller = recorder.trace_controller.clone();
        if let Some(controller) = &trace_controller {
            // Before the collector exists to open it instead, so that it precedes the program's next launch.
            controller.open_startup_window();
        }
        let spawned = recorder.spawn_thread("stepscope", move |config, queue| {
            install_panic_hook();
            let scheduler_sampler = Arc::new(SchedulerSampler::default());
            let sampler = Arc::clone(&scheduler_sampler);
            // Without it, steps only lack their scheduler delays.
            let _ =
                system::spawn_with_signals_blocked("stepscope-sched", move || suppress_annotations(|| sampler.run()));
            let inputs = CollectorInputs { reader, origin, window_stream, scheduler_sampler };
            run_collector(config, inputs, queue, trace_controller.as_deref());
        });
        if spawned.is_err()
            && let Some(controller) = &recorder.trace_controller
        {
            controller.finish(Instant::now());
        }
        spawned.map(|()| recorder)
    }

    /// Spawns one of the recorder's threads. If it cannot start or it panics, the recording ends.
    fn spawn_thread(
        &self,
        name: &str,
        body: impl FnOnce(&RecorderConfig, &WriteQueue) + Send + 'static,
    ) -> Result<(), Error> {
        let config = self.config.clone();
        let queue = Arc::clone(&self.queue);
        let run = move || {
            if catch_unwind(AssertUnwindSafe(|| body(&config, &queue))).is_err() {
                disable_recording();
                warn_once(PANIC_WARNING);
                queue.abort();
            }
        };
        system::spawn_with_signals_blocked(name, || suppress_annotations(run)).map_err(|error| {
            self.queue.abort();
            Error::Spawn(error)
        })
    }
}

impl RecorderHooks for Recorder {
    fn on_driver_use(&self) {
        // Exit handlers run newest first, and ours must finish before the driver's own shuts the driver down.
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        if !IS_REGISTERED.swap(true, Ordering::Relaxed) {
            system::register_exit_handler::<Self>();
        }
    }

    fn on_tracer_use(&self) {
        // CUPTI registers exit handlers as it attaches, after which closing a window would crash.
        system::register_exit_handler::<Self>();
    }

    fn on_step_begin(&self, number: u64) {
        if let Some(controller) = &self.trace_controller {
            if self.config.max_steps.is_some_and(|max_steps| number >= max_steps) {
                controller.on_step_limit();
            } else {
                controller.on_step_begin(number);
            }
        }
    }
}

/// Traces the kernels of the next `steps` training steps, or of the next two seconds in a program that has none.
///
/// It does nothing unless the program is being recorded. Each window takes a little memory that CUPTI never returns.
pub fn trace_kernels(steps: u64) {
    if is_enabled()
        && is_recording()
        && let Some(controller) = RECORDER.get().and_then(|recorder| recorder.trace_controller.as_ref())
    {
        controller.request_window(steps);
    }
}

impl ExitHandler for Recorder {
    fn on_exit(exit_code: Option<i32>) {
        if let Some(recorder) = RECORDER.get()
            && let Err(error @ Error::Timeout { .. }) = recorder.stop_with_code(exit_code)
        {
            warn_once(error);
        }
    }
}

/// With `panic = "abort"`, installs a hook that stops the recorder, because an abort runs no exit handlers.
fn install_panic_hook() {
    if cfg!(panic = "abort") {
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            previous_hook(panic);
            Recorder::on_exit(None);
        }));
    }
}
