//! `stepscope doctor`.

use std::process::ExitCode;

use anyhow::Result;

use crate::console::print_line;

/// One line for each working item of a component, or the reason why it is missing and the consequence.
type CheckResult = Result<Vec<String>, String>;

pub(crate) fn run() -> Result<ExitCode> {
    for (component, check) in
        [("driver", check_driver()), ("devices", check_devices()), ("CUPTI", check_cupti()), ("nsys", check_nsys())]
    {
        match check {
            Ok(lines) => {
                lines.iter().try_for_each(|line| print_line(format_args!("ok       {component:<8} {line}")))?
            }
            Err(advice) => print_line(format_args!("missing  {component:<8} {advice}"))?,
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn check_driver() -> CheckResult {
    let version = stepscope_cuda::driver_version();
    let (major, minor) =
        version.map_err(|error| format!("{error}. Install NVIDIA's driver; host times work without it."))?;
    Ok(vec![format!("supports CUDA {major}.{minor}")])
}

fn check_devices() -> CheckResult {
    let devices = stepscope_cuda::devices().map_err(|error| format!("{error}. Reports will have no GPU metrics."))?;
    Ok(devices.iter().map(|device| format!("{}: {device}", device.ordinal)).collect())
}

fn check_cupti() -> CheckResult {
    let library = stepscope_cuda::find_cupti_library()
        .map_err(|error| format!("{error}. All but kernel tracing works without it."))?;
    Ok(vec![library.display().to_string()])
}

fn check_nsys() -> CheckResult {
    let advice = "it is not on the PATH. Install Nsight Systems for its timelines; recording works without it.";
    Ok(vec![which::which(stepscope_profile::nsys_command().get_program()).map_err(|_| advice)?.display().to_string()])
}
