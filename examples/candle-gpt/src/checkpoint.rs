//! Saves the weights as a safetensors file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::{fs, panic};

use anyhow::{Context, Result};
use candle_core::{Device, Tensor, safetensors};

use crate::parameters::Parameter;

pub(crate) struct CheckpointWriter {
    path: PathBuf,
    use_background_thread: bool,
    pending_write: Option<JoinHandle<Result<()>>>,
}

impl CheckpointWriter {
    pub(crate) fn new(path: PathBuf, use_background_thread: bool) -> Self {
        Self { path, use_background_thread, pending_write: None }
    }

    /// Saves `parameters`, or starts to if a background thread is used.
    #[stepscope::profiled(name = "checkpoint")]
    pub(crate) fn save_weights(&mut self, parameters: &[Parameter], device: &Device) -> Result<()> {
        self.wait_for_write()?;
        // The optimizer updates variables in place, so a background write needs copies.
        let copy = |parameter: &Parameter| Ok((parameter.name.clone(), parameter.variable.detach().copy()?));
        let weights = parameters.iter().map(copy).collect::<Result<_>>()?;
        if !self.use_background_thread {
            return write_weights(&weights, &self.path);
        }
        // candle gives each thread its own stream, which would not wait for the copies.
        device.synchronize()?;
        let path = self.path.clone();
        let writer = thread::Builder::new().name("checkpoint".into()).spawn(move || write_weights(&weights, &path));
        self.pending_write = Some(writer.context("cannot start the checkpoint thread")?);
        Ok(())
    }

    /// Waits for the background write, if there is one, and returns its result.
    pub(crate) fn wait_for_write(&mut self) -> Result<()> {
        match self.pending_write.take() {
            Some(writer) => writer.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
            None => Ok(()),
        }
    }
}

/// Writes `weights` to a temporary file and renames it, so that a failed write leaves the previous checkpoint intact.
#[stepscope::profiled(name = "checkpoint.write")]
fn write_weights(weights: &HashMap<String, Tensor>, path: &Path) -> Result<()> {
    let temporary_path = path.with_added_extension("partial");
    safetensors::save(weights, &temporary_path)
        .with_context(|| format!("cannot write {}", temporary_path.display()))?;
    fs::rename(&temporary_path, path).with_context(|| format!("cannot replace {}", path.display()))
}
