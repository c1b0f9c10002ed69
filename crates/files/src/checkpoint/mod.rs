//! A loop's state after some step, with its settings and its log. docs/files.md has the format.

mod log;
mod migrate;
mod state;

pub(crate) use log::Log;

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use traxel_base::files::{Replacement, Sink};
use traxel_base::settings::Settings;
use traxel_tracer::{Error, ErrorKind, Result, Tensor, Tree};

use crate::weights::{self, Format, Named, Stored};

const FORMAT: Format = Format {
    name: "traxel-checkpoint",
    noun: "checkpoint",
    version: 1,
    text: "settings",
};

/// What the name of each leaf of the state starts with in the file.
const STATE: &str = "model.";

/// The field in which a state such as the trainer's keeps its model.
pub(crate) const MODEL: &str = "model.";

/// The setting that holds [`Header`].
const HEADER: &str = "traxel-run";

/// What the tensors alone do not say.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Header {
    /// The names of the log's columns.
    columns: Vec<String>,
    /// The paths of the leaves that come from Rust numbers.
    weak: Vec<String>,
}

/// All that a loop needs to resume, on any devices: its state, its step, its settings and its log.
///
/// A [`Run`](crate::run::Run) writes and reads these for you.
///
/// ```
/// use traxel::Tensor;
/// use traxel::weights::Checkpoint;
///
/// let bytes = Checkpoint::new(&vec![Tensor::scalar(3f32)], 100)?.to_bytes()?;
/// let checkpoint = Checkpoint::from_bytes(&bytes)?;
/// let mut state = vec![Tensor::scalar(0f32)];
/// checkpoint.restore(&mut state)?;
/// assert_eq!((checkpoint.step(), state[0].item::<f32>()?), (100, 3.0));
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// The state's leaves, by their paths.
    leaves: Named,
    weak: Vec<String>,
    step: usize,
    settings: Settings,
    pub(crate) log: Log,
}

impl Checkpoint {
    /// The checkpoint of any tree after this many steps.
    ///
    /// A leaf that is sharded over hosts is gathered, and then every host must make this call.
    ///
    /// # Errors
    /// If two leaves have the same path, or a leaf cannot be gathered.
    pub fn new(state: &impl Tree, step: usize) -> Result<Self> {
        weights::check_paths(state)?;
        let (leaves, weak) = state::stored(state)?;
        Ok(Self {
            leaves,
            weak,
            step,
            settings: Settings::new(),
            log: Log::default(),
        })
    }

    /// Reads a file that [`Checkpoint::save`], a `Run` or `traxel train` wrote.
    ///
    /// # Errors
    /// Of the kind `Input` if the file is missing or damaged, and `Unsupported` if a later release
    /// wrote it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(Stored::open(path.as_ref())?, &Named::new())
    }

    /// Reads the contents of a checkpoint's file.
    ///
    /// # Errors
    /// Of the kind `Input` if they are damaged, and `Unsupported` if a later release wrote them.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(Stored::of_bytes(bytes, "the checkpoint")?, &Named::new())
    }

    /// Writes the checkpoint and syncs it. An older file of that name is replaced whole or not at
    /// all.
    ///
    /// # Errors
    /// If the state holds NaN, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Replacement::of(path)?.commit(|sink| match self.write(sink)? {
            None => Ok(()),
            Some(leaf) => Err(weights::unsaved(format!("`{leaf}` holds NaN"), path)
                .help("training has diverged: lower the learning rate, or clip the gradients")),
        })
    }

    /// The contents of the checkpoint's file.
    ///
    /// # Errors
    /// If a tensor cannot be read from its device.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        weights::in_memory(|sink| self.write(sink).map(drop))
    }

    /// Replaces each leaf of `state` by the checkpoint's, sharded as the leaf was.
    ///
    /// # Errors
    /// If a path, a shape or a type differs. The differences are listed.
    pub fn restore(&self, state: &mut impl Tree) -> Result<()> {
        let misfit = Error::new(ErrorKind::Input, "the checkpoint has another state");
        self.restore_or(
            state,
            misfit.help("use the model and the optimiser that it was made with"),
        )
    }

    /// The number of steps that had been taken.
    pub fn step(&self) -> usize {
        self.step
    }

    /// The settings that decide the run's results, and any others that were added.
    pub fn settings(&self) -> &BTreeMap<String, String> {
        &self.settings
    }

    /// Adds settings, such as the data set's name.
    #[must_use]
    pub fn with_settings(mut self, settings: &BTreeMap<String, String>) -> Self {
        self.settings.extend(settings.clone());
        self
    }

    /// The numbers that were logged up to the checkpoint, each with its step and its name.
    pub fn log(&self) -> impl Iterator<Item = (usize, &str, f64)> {
        self.log
            .entries()
            .map(|(step, column, value)| (step, &*self.log.columns[column], value))
    }

    /// `misfit` is the error to which the differences are added.
    pub(crate) fn restore_or(&self, state: &mut impl Tree, misfit: Error) -> Result<()> {
        *state = state::restored(state, &self.leaves, &self.weak, misfit)?;
        Ok(())
    }

    /// Gives the path of the first leaf that holds NaN, if any does.
    fn write(&self, sink: &mut Sink) -> Result<Option<String>> {
        let header = Header {
            columns: self.log.columns.clone(),
            weak: self.weak.clone(),
        };
        let mut settings = self.settings.clone();
        settings.insert(HEADER.into(), to_json(&header)?);
        let mut tensors = with_prefix(STATE, &self.leaves);
        tensors.insert("step".into(), Tensor::scalar(self.step as u64));
        tensors.insert("log".into(), self.log.tensor());

        let mut spoilt = None;
        FORMAT.write(
            sink,
            (&to_json(&settings)?, &tensors),
            |name, leaf, part| {
                if let Some(path) = name.strip_prefix(STATE)
                    && spoilt.is_none()
                    && weights::has_nan(part, leaf.dtype())
                {
                    spoilt = Some(path.to_owned());
                }
            },
        )?;
        Ok(spoilt)
    }

    pub(crate) fn is_in(file: &Stored<impl Read + Seek>) -> bool {
        FORMAT.is_in(file)
    }

    /// The settings in a file's header. No tensor is read, so the checksum is not compared.
    pub(crate) fn settings_in(file: &Stored<impl Read + Seek>) -> Option<Settings> {
        let mut settings: Settings = serde_json::from_str(file.metadata(FORMAT.text)?).ok()?;
        settings.remove(HEADER);
        Some(settings)
    }

    /// Each leaf is sharded, as soon as it has been read, like the leaf with its path in `like`.
    pub(crate) fn read(mut file: Stored<impl Read + Seek>, like: &Named) -> Result<Self> {
        let (text, tensors) = FORMAT.decode(&mut file, &with_prefix(STATE, like))?;
        let mut settings: Settings = from_json(&text, &file)?;
        let (Some(step), Some(log)) = (tensors.get("step"), tensors.get("log")) else {
            return Err(file
                .error("lacks its step or its log")
                .help("use another copy"));
        };
        let step = step.item::<u64>()? as usize;
        let log = log.to_vec()?;
        let Some(header) = settings.remove(HEADER) else {
            let leaves = migrate::state(tensors);
            return Ok(Self {
                leaves,
                weak: Vec::new(),
                step,
                settings,
                log: migrate::log(&log),
            });
        };
        let Header { columns, weak } = from_json(&header, &file)?;
        let leaves = without_prefix(STATE, &tensors);
        Ok(Self {
            leaves,
            weak,
            step,
            settings,
            log: Log::of(columns, &log),
        })
    }

    /// What `by_name` has for each tensor of a checkpoint's file, by the tensor's path in the
    /// state. It fails if the file is damaged.
    pub(crate) fn by_state_paths<T: Clone>(
        file: &mut Stored<impl Read + Seek>,
        by_name: BTreeMap<String, T>,
    ) -> Result<BTreeMap<String, T>> {
        let text = FORMAT.verify(file)?;
        let settings: Settings = from_json(&text, file)?;
        if settings.contains_key(HEADER) {
            Ok(without_prefix(STATE, &by_name))
        } else {
            Ok(migrate::state(by_name))
        }
    }

    /// The leaves that a tree with the leaves `like` is to be loaded from: the whole state, or else
    /// its field `model`.
    pub(crate) fn weights(file: Stored<impl Read + Seek>, like: &Named) -> Result<Named> {
        let mut either = with_prefix(MODEL, like);
        either.extend(like.clone());
        let leaves = Self::read(file, &either)?.leaves;
        let model = without_prefix(MODEL, &leaves);
        let found = |part: &Named| like.keys().filter(|path| part.contains_key(*path)).count();
        let is_the_state = model.is_empty() || found(&leaves) > found(&model);
        Ok(if is_the_state { leaves } else { model })
    }
}

fn from_json<T: DeserializeOwned>(text: &str, file: &Stored<impl Read + Seek>) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|cause| file.error(format!("has settings that cannot be read: {cause}")))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::internal(cause.to_string()))
}

fn with_prefix(prefix: &str, leaves: &Named) -> Named {
    leaves
        .iter()
        .map(|(path, leaf)| (format!("{prefix}{path}"), leaf.clone()))
        .collect()
}

/// The tensors whose names start with `prefix`, by the rest of their names.
fn without_prefix<T: Clone>(prefix: &str, tensors: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    let mut leaves = BTreeMap::new();
    for (name, tensor) in tensors {
        if let Some(path) = name.strip_prefix(prefix) {
            leaves.insert(path.into(), tensor.clone());
        }
    }
    leaves
}
