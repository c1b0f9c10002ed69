//! `--trace FILE`: the library's spans in Chrome's trace format, with a track for each device.
//!
//! Each event is written whole as it ends. The format allows the closing bracket to be missing,
//! so the file of a run that was killed still opens.

use std::collections::HashMap;
use std::fmt::Debug;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use traxel::devices::Profiler;

use crate::bad_flags;

#[derive(Clone)]
pub struct TraceFile(Arc<Mutex<Writer>>);

struct Writer {
    path: PathBuf,
    file: File,
    began: Instant,
    tracks: HashMap<String, usize>,
    open: HashMap<Id, (&'static str, Duration, Fields)>,
    stopped: bool,
    /// The first failure to write, which is reported once the command has done its own work.
    failure: Option<io::Error>,
}

impl TraceFile {
    pub fn start(path: &Path) -> Result<Self> {
        if holds_something_else(path) {
            let title = format!("{} exists, and is not a trace", path.display());
            return Err(bad_flags(title, "give --trace another file, or delete this one"));
        }
        let file = File::create(path).map_err(|error| {
            let title = format!("cannot write the trace to {}: {error}", path.display());
            bad_flags(title, "give --trace a file in a folder that you can write to")
        })?;
        let (tracks, open, stopped, failure) = Default::default();
        let mut writer = Writer {
            path: path.into(),
            file,
            began: Instant::now(),
            tracks,
            open,
            stopped,
            failure,
        };
        let process =
            json!({ "ph": "M", "name": "process_name", "pid": 1, "args": { "name": "traxel" } });
        writer.write(format!("[{process}"));
        let this = Self(Arc::new(Mutex::new(writer)));
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(this.clone()))?;
        Ok(this)
    }

    /// Adds the devices' own ops for as long as the result lives, if the plugin has a profiler.
    pub fn record_devices(&self) -> Result<DeviceOps<'_>> {
        let began = self.writer().began.elapsed();
        Ok(DeviceOps { trace: self, began, profiler: traxel::backend()?.profile()? })
    }

    /// Whether `path` leads to the trace's own file.
    pub fn is_at(&self, path: &Path) -> bool {
        let own = self.writer().path.canonicalize();
        path.canonicalize().is_ok_and(|path| own.is_ok_and(|own| own == path))
    }

    /// Leaves out whatever ends from now on.
    pub fn stop(&self) {
        self.writer().stopped = true;
    }

    pub fn finish(self) -> Result<()> {
        let mut writer = self.writer();
        writer.write("\n]\n".into());
        let failure = writer.failure.take().map_or(Ok(()), Err);
        failure.map_err(|error| {
            anyhow!("the trace in {} is incomplete: {error}", writer.path.display())
        })
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.lock()
    }
}

impl Writer {
    fn write(&mut self, text: String) {
        if self.failure.is_none() {
            self.failure = self.file.write_all(text.as_bytes()).err();
        }
    }

    fn slice(&mut self, track: &str, name: &str, [start, length]: [Duration; 2], args: &Fields) {
        if self.stopped {
            return;
        }
        let known = self.tracks.len();
        let tid = *self.tracks.entry(track.into()).or_insert(known + 1);
        if tid > known {
            let args = json!({ "name": track });
            let event =
                json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": args });
            self.write(format!(",\n{event}"));
        }
        let [ts, dur] = [start, length].map(|time| time.as_nanos() as f64 / 1e3);
        let event = json!({ "ph": "X", "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": args.0 });
        self.write(format!(",\n{event}"));
    }
}

/// A slip such as `--init w --trace w` must not cost the weights.
fn holds_something_else(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: File| file.take(256).read_to_end(&mut start);
    let has_bytes = path.is_file() && File::open(path).and_then(read).is_ok_and(|count| count > 0);
    has_bytes
        && !(start.starts_with(b"[{") && String::from_utf8_lossy(&start).contains("process_name"))
}

fn this_thread() -> String {
    let thread = std::thread::current();
    thread.name().map_or_else(|| format!("{:?}", thread.id()), String::from)
}

impl<S: Subscriber> Layer<S> for TraceFile {
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        metadata.target() == "traxel"
    }

    fn on_new_span(&self, attributes: &Attributes, id: &Id, _: Context<S>) {
        let (mut writer, mut fields) = (self.writer(), Fields::default());
        attributes.record(&mut fields);
        let span = (attributes.metadata().name(), writer.began.elapsed(), fields);
        writer.open.insert(id.clone(), span);
    }

    fn on_record(&self, id: &Id, values: &Record, _: Context<S>) {
        if let Some((_, _, fields)) = self.writer().open.get_mut(id) {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let (mut writer, mut fields) = (self.writer(), Fields::default());
        event.record(&mut fields);
        let now = writer.began.elapsed();
        writer.slice(&this_thread(), "log", [now, Duration::ZERO], &fields);
    }

    fn on_close(&self, id: Id, _: Context<S>) {
        let mut writer = self.writer();
        let Some((name, start, fields)) = writer.open.remove(&id) else { return };
        let times = [start, writer.began.elapsed() - start];
        let tracks = match fields.0.get("devices").and_then(Value::as_array) {
            Some(devices) => devices.iter().map(|device| format!("device {device}")).collect(),
            None => vec![this_thread()],
        };
        tracks.iter().for_each(|track| writer.slice(track, name, times, &fields));
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    /// Numbers, flags and lists of them print as JSON does.
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        self.0.insert(field.name().into(), serde_json::from_str(&text).unwrap_or(text.into()));
    }
}

pub struct DeviceOps<'a> {
    trace: &'a TraceFile,
    began: Duration,
    profiler: Option<Profiler>,
}

impl Drop for DeviceOps<'_> {
    fn drop(&mut self) {
        let ops = self.profiler.take().map_or(Ok(Vec::new()), Profiler::finish);
        let mut writer = self.trace.writer();
        match ops {
            Ok(ops) => ops.iter().for_each(|op| {
                let times = [self.began + op.start, op.duration];
                writer.slice(&op.track, &op.name, times, &Fields::default());
            }),
            Err(error) => drop(writer.failure.get_or_insert(io::Error::other(error))),
        }
    }
}
