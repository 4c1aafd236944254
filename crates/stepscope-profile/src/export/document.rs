//! The JSON document of one file: its header fields, followed by the host and GPU events.

use std::io::{self, Write};

use serde_json::json;

use super::event::EventWriter;
use super::metadata::{ExportMetadata, VERSION, VERSION_KEY};
use super::selection::Selection;
use super::{Export, gpu, host};

impl Export<'_> {
    /// Writes the file to `output`, which should be buffered.
    pub fn write(&self, mut output: impl Write) -> io::Result<()> {
        let selection = Selection::new(self);
        let metadata = ExportMetadata::new(self, &selection);
        let status = &self.worker.process.summary.status;
        let world_size = status.world_size.map_or_default(|size| format!(", \"world_size\": {size}"));
        let devices: Vec<_> = self.worker.process.device_names().map(|name| json!({ "name": name })).collect();
        writeln!(output, "{{{VERSION_KEY}: {VERSION},")?;
        // HolisticTraceAnalysis finds the rank with a pattern that requires the space.
        writeln!(output, "\"distributedInfo\": {{\"rank\": {}{world_size}}},", self.file_rank)?;
        write!(output, "\"deviceProperties\": {},\n\"displayTimeUnit\": \"ns\",\n\"stepscope\": ", json!(devices))?;
        serde_json::to_writer(&mut output, &metadata)?;
        write!(output, ",\n\"traceEvents\": [")?;
        let mut writer = EventWriter::new(&mut output, metadata.time_offset);
        let call_tracks = host::write_host_events(&mut writer, &selection, self.file_rank)?;
        gpu::write_gpu_events(&mut writer, &selection, &call_tracks)?;
        writeln!(output, "\n]}}")?;
        output.flush()
    }
}
