//! The recorder, from the program's annotations to the report.

mod content;
mod damage;
mod endings;
mod files;
mod gpu_time;
mod graph_capture;
mod host_process;
mod kernels;
mod large_windows;
mod limits;
mod multi_gpu;
mod privacy;
mod processes;
mod recorder_api;
mod runs;
mod scheduling;
mod slow_steps;
mod stream;
mod workers;
