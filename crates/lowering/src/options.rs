//! What a caller chooses about one lowering.

use crate::{Kernels, Libraries, Workaround};
use traxel_ir::Sharding;

/// The kind of hardware that will run a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// XLA's CPU back end.
    Cpu,
    /// XLA's GPU back end.
    Gpu,
    /// XLA's TPU back end.
    Tpu,
}

/// How a program is lowered.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Options {
    pub(crate) target: Target,
    pub(crate) name: String,
    pub(crate) replicas: usize,
    pub(crate) hosts: usize,
    pub(crate) partitioning: Option<Partitioning>,
    pub(crate) donate: Vec<bool>,
    pub(crate) kernels: Kernels,
    pub(crate) deterministic: bool,
    pub(crate) has_lines: bool,
    pub(crate) libraries: Libraries,
    pub(crate) without: Option<Workaround>,
}

/// How a program on a mesh takes and gives its arrays.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Partitioning {
    /// That of each parameter.
    pub params: Vec<Sharding>,
    /// That of each result, or `None` for XLA to choose.
    pub results: Vec<Option<Sharding>>,
}

impl Options {
    /// One replica of a module named `main`, with nothing donated.
    pub fn new(target: Target) -> Options {
        Options {
            target,
            name: "main".into(),
            replicas: 1,
            hosts: 1,
            partitioning: None,
            donate: Vec::new(),
            kernels: Kernels::Off,
            deterministic: false,
            has_lines: true,
            libraries: Libraries::default(),
            without: None,
        }
    }

    /// The same choices, for another target.
    pub fn target(self, target: Target) -> Options {
        Options { target, ..self }
    }

    /// Names the module. Characters that HLO does not allow in a name become `_`.
    pub fn name(self, name: &str) -> Options {
        Options {
            name: name.into(),
            ..self
        }
    }

    /// How many copies of the module run in step. Collectives divide them into groups.
    pub fn replicas(self, replicas: usize) -> Options {
        Options { replicas, ..self }
    }

    /// How many hosts run that many, for a target whose own collectives reach them.
    pub fn hosts(self, hosts: usize) -> Options {
        Options { hosts, ..self }
    }

    /// Makes the copies the partitions of one program, which XLA cuts up.
    pub fn partitioned(self, partitioning: Partitioning) -> Options {
        Options {
            partitioning: Some(partitioning),
            ..self
        }
    }

    /// A flag for each parameter: whether a result of the same type may take over its memory.
    /// A parameter for which no such result is left is not donated.
    pub fn donate(self, donate: &[bool]) -> Options {
        Options {
            donate: donate.into(),
            ..self
        }
    }

    /// How the CPU computes convolutions; by default, by XLA alone.
    pub fn kernels(self, kernels: Kernels) -> Options {
        Options { kernels, ..self }
    }

    /// Whether a GPU must give the same bits in every run.
    pub fn deterministic(self, deterministic: bool) -> Options {
        Options {
            deterministic,
            ..self
        }
    }

    /// Leaves source files and lines out of the metadata. Their paths can name a user's folders.
    pub fn without_lines(self) -> Options {
        Options {
            has_lines: false,
            ..self
        }
    }

    /// Which of a GPU's libraries it may call; by default none.
    pub fn libraries(self, libraries: Libraries) -> Options {
        Options { libraries, ..self }
    }

    /// Leaves one workaround out, to see whether XLA still needs it.
    pub fn without(self, workaround: Workaround) -> Options {
        Options {
            without: Some(workaround),
            ..self
        }
    }

    /// How convolutions are computed on this target. XLA cannot cut a kernel up.
    pub(crate) fn native(&self) -> Kernels {
        if self.target == Target::Cpu && self.partitioning.is_none() {
            self.kernels
        } else {
            Kernels::Off
        }
    }
}
