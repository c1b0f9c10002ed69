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

use anyhow::{Result, bail};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use traxel::devices::Profiler;

use crate::bad_flags;

/// The one process that a trace shows.
const PROCESS: u32 = 1;

/// An event of Chrome's trace format, with that format's names. Times are in microseconds.
#[derive(Serialize)]
#[serde(tag = "ph")]
enum Event<'a> {
    /// Names the process, or the track `tid`.
    #[serde(rename = "M")]
    Metadata {
        name: &'static str,
        pid: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        tid: Option<usize>,
        args: Named<'a>,
    },
    /// A stretch of time on a track.
    #[serde(rename = "X")]
    Slice {
        name: &'a str,
        pid: u32,
        tid: usize,
        ts: f64,
        dur: f64,
        args: &'a Fields,
    },
}

#[derive(Serialize)]
struct Named<'a> {
    name: &'a str,
}

struct OpenSpan {
    name: &'static str,
    start: Duration,
    fields: Fields,
}

#[derive(Clone)]
pub struct TraceFile(Arc<Mutex<Writer>>);

struct Writer {
    path: PathBuf,
    file: File,
    began: Instant,
    tracks: HashMap<String, usize>,
    open: HashMap<Id, OpenSpan>,
    stopped: bool,
    /// The first failure to write, which is reported once the command has done its own work.
    failure: Option<io::Error>,
}

impl TraceFile {
    pub fn start(path: &Path) -> Result<Self> {
        if holds_something_else(path) {
            let title = format!("{} exists, and is not a trace", path.display());
            return Err(bad_flags(
                title,
                "give --trace another file, or delete this one",
            ));
        }
        let file = File::create(path).map_err(|error| {
            let title = format!("cannot write the trace to {}: {error}", path.display());
            bad_flags(
                title,
                "give --trace a file in a folder that you can write to",
            )
        })?;
        let mut writer = Writer {
            path: path.into(),
            file,
            began: Instant::now(),
            tracks: HashMap::new(),
            open: HashMap::new(),
            stopped: false,
            failure: None,
        };
        let args = Named { name: "traxel" };
        writer.write_event(
            "[",
            &Event::Metadata {
                name: "process_name",
                pid: PROCESS,
                tid: None,
                args,
            },
        );
        let this = Self(Arc::new(Mutex::new(writer)));
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(this.clone()))?;
        Ok(this)
    }

    /// Adds the devices' own ops for as long as the result lives, if the plugin has a profiler.
    pub fn record_devices(&self) -> Result<DeviceOps<'_>> {
        let began = self.writer().began.elapsed();
        Ok(DeviceOps {
            trace: self,
            began,
            profiler: traxel::backend()?.profile()?,
        })
    }

    /// Whether `path` leads to the trace's own file.
    pub fn is_at(&self, path: &Path) -> bool {
        let own = self.writer().path.canonicalize();
        path.canonicalize()
            .is_ok_and(|path| own.is_ok_and(|own| own == path))
    }

    /// Leaves out whatever ends from now on.
    pub fn stop(&self) {
        self.writer().stopped = true;
    }

    pub fn finish(self) -> Result<()> {
        let mut writer = self.writer();
        writer.write("\n]\n");
        match writer.failure.take() {
            Some(error) => bail!(
                "the trace in {} is incomplete: {error}",
                writer.path.display()
            ),
            None => Ok(()),
        }
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.0.lock()
    }
}

impl Writer {
    fn write(&mut self, text: &str) {
        if self.failure.is_none() {
            self.failure = self.file.write_all(text.as_bytes()).err();
        }
    }

    /// Writes `separator` and the event in one piece.
    fn write_event(&mut self, separator: &str, event: &Event) {
        match serde_json::to_string(event) {
            Ok(event) => self.write(&format!("{separator}{event}")),
            Err(error) => self.fail(error.into()),
        }
    }

    fn fail(&mut self, error: io::Error) {
        self.failure.get_or_insert(error);
    }

    /// A track's number. The first use of a track writes its name.
    fn track_id(&mut self, track: &str) -> usize {
        if let Some(&id) = self.tracks.get(track) {
            return id;
        }
        let id = self.tracks.len() + 1;
        self.tracks.insert(track.into(), id);
        let args = Named { name: track };
        self.write_event(
            ",\n",
            &Event::Metadata {
                name: "thread_name",
                pid: PROCESS,
                tid: Some(id),
                args,
            },
        );
        id
    }

    fn slice(&mut self, track: &str, name: &str, start: Duration, length: Duration, args: &Fields) {
        if self.stopped {
            return;
        }
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let event = Event::Slice {
            name,
            pid: PROCESS,
            tid: self.track_id(track),
            ts: microseconds(start),
            dur: microseconds(length),
            args,
        };
        self.write_event(",\n", &event);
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
    thread
        .name()
        .map_or_else(|| format!("{:?}", thread.id()), String::from)
}

impl<S: Subscriber> Layer<S> for TraceFile {
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        metadata.target() == "traxel"
    }

    fn on_new_span(&self, attributes: &Attributes, id: &Id, _: Context<S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        let mut writer = self.writer();
        let span = OpenSpan {
            name: attributes.metadata().name(),
            start: writer.began.elapsed(),
            fields,
        };
        writer.open.insert(id.clone(), span);
    }

    fn on_record(&self, id: &Id, values: &Record, _: Context<S>) {
        if let Some(span) = self.writer().open.get_mut(id) {
            values.record(&mut span.fields);
        }
    }

    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut writer = self.writer();
        let now = writer.began.elapsed();
        writer.slice(&this_thread(), "log", now, Duration::ZERO, &fields);
    }

    fn on_close(&self, id: Id, _: Context<S>) {
        let mut writer = self.writer();
        let Some(OpenSpan {
            name,
            start,
            fields,
        }) = writer.open.remove(&id)
        else {
            return;
        };
        let length = writer.began.elapsed() - start;
        let tracks = match fields.0.get("devices").and_then(Value::as_array) {
            Some(devices) => devices
                .iter()
                .map(|device| format!("device {device}"))
                .collect(),
            None => vec![this_thread()],
        };
        for track in tracks {
            writer.slice(&track, name, start, length, &fields);
        }
    }
}

/// A span's fields, by their names.
#[derive(Default, Serialize)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    /// Numbers, flags and lists of them print as JSON does.
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        self.0.insert(
            field.name().into(),
            serde_json::from_str(&text).unwrap_or(text.into()),
        );
    }
}

pub struct DeviceOps<'a> {
    trace: &'a TraceFile,
    began: Duration,
    profiler: Option<Profiler>,
}

impl Drop for DeviceOps<'_> {
    fn drop(&mut self) {
        let Some(profiler) = self.profiler.take() else {
            return;
        };
        let ops = profiler.finish();
        let mut writer = self.trace.writer();
        match ops {
            Ok(ops) => {
                for op in ops {
                    let start = self.began + op.start;
                    writer.slice(&op.track, &op.name, start, op.duration, &Fields::default());
                }
            }
            Err(error) => writer.fail(io::Error::other(error)),
        }
    }
}
