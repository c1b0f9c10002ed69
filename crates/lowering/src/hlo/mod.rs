//! The one data model of an HLO module, from which both encodings are written.
//!
//! An instruction is an opcode with a list of attributes, as in HLO's text. So a new opcode needs
//! nothing here, and a new attribute needs one line in each encoding.

mod names;
mod proto;
mod text;

use crate::sliding::Slide;
use crate::{Options, Partitioning};
use traxel_hlo::Message;
use traxel_ir::{
    Callback, CompareOp, Dims, Dot, Error, Fft, FftKind, Form, Host, Literal, Padding, Range,
    Result, Solve, Source, Type, show_dims,
};

/// An XLA HLO module.
#[derive(Clone, Debug)]
pub struct Module {
    name: String,
    replicas: usize,
    partitions: usize,
    hosts: usize,
    free_results: Option<Vec<bool>>,
    aliases: Vec<Alias>,
    /// Each after those that it calls, so the entry is last.
    computations: Vec<Computation>,
    callbacks: Vec<CallSite>,
    forms: Vec<Form>,
}

/// What emission makes of a program.
pub(crate) struct Emitted {
    /// With the entry last.
    pub computations: Vec<Computation>,
    pub callbacks: Vec<CallSite>,
    pub forms: Vec<Form>,
}

impl Module {
    pub(crate) fn new(options: &Options, aliases: Vec<Alias>, emitted: Emitted) -> Module {
        let Emitted {
            computations,
            callbacks,
            forms,
        } = emitted;
        let partitions = if options.partitioning.is_some() {
            options.replicas
        } else {
            1
        };
        let name = names::sanitize(&options.name);
        let replicas = options.hosts * options.replicas / partitions;
        let ticket = (!callbacks.is_empty()).then_some(false);
        let free = |it: &Partitioning| {
            it.results
                .iter()
                .map(Option::is_none)
                .chain(ticket)
                .collect()
        };
        let free_results = options.partitioning.as_ref().map(free);
        Module {
            name,
            replicas,
            partitions,
            hosts: options.hosts,
            free_results,
            aliases,
            computations,
            callbacks,
            forms,
        }
    }

    /// How many hosts run it.
    pub fn hosts(&self) -> usize {
        self.hosts
    }

    /// How many devices of each do.
    pub fn devices(&self) -> usize {
        self.replicas * self.partitions / self.hosts
    }

    /// If it is partitioned: for each result, whether XLA is to choose its sharding.
    pub fn free_results(&self) -> Option<&[bool]> {
        self.free_results.as_deref()
    }

    /// The host callbacks, by the numbers that the module calls them with. If there are any, it
    /// has a last parameter and a last result that belong to the runtime.
    pub fn callbacks(&self) -> &[CallSite] {
        &self.callbacks
    }

    /// The forms in which it calls a GPU's libraries, each once.
    pub fn forms(&self) -> &[Form] {
        &self.forms
    }

    /// The text that XLA's parser reads, with nothing in it that depends on the user's files.
    pub fn to_text(&self) -> String {
        text::Text {
            module: self,
            sources: false,
        }
        .to_string()
    }

    /// The text that XLA's parser reads, with each instruction's name scope, file and line.
    pub fn to_text_with_sources(&self) -> String {
        text::Text {
            module: self,
            sources: true,
        }
        .to_string()
    }

    /// A serialised `HloModuleProto` that holds what [`Module::to_text_with_sources`] does.
    pub fn to_proto(&self) -> Vec<u8> {
        proto::module(self).encode_to_vec()
    }
}

/// A place where a module calls the host.
#[derive(Clone, Debug)]
pub struct CallSite {
    pub(crate) function: HostSide,
    pub(crate) operands: Vec<Type>,
    pub(crate) source: Source,
}

#[derive(Clone, Debug)]
pub(crate) enum HostSide {
    Callback(Callback),
    Op(Host),
}

impl CallSite {
    /// Runs an op on the bytes of its operands and results, in place. An error is placed at the
    /// call.
    pub fn compute(&self, operands: &[&[u8]], results: &mut [&mut [u8]]) -> Result<()> {
        let HostSide::Op(host) = &self.function else {
            return Err(Error::internal("a host callback was asked for results"));
        };
        let operands = Vec::from_iter(self.operands.iter().zip(operands.iter().copied()));
        let results = host
            .results
            .iter()
            .zip(results.iter_mut().map(|bytes| &mut **bytes));
        (host.function.compute)(&operands, &mut Vec::from_iter(results))
            .map_err(|error| error.at(&self.source))
    }

    /// Runs the callback on the bytes of its operands. An error is placed at the call.
    pub fn call(&self, arrays: Vec<Vec<u8>>) -> Result<()> {
        if !arrays
            .iter()
            .map(|bytes| Some(bytes.len()))
            .eq(self.operands.iter().map(Type::bytes))
        {
            return Err(Error::internal(
                "a host callback got arrays of the wrong size",
            ));
        }
        let HostSide::Callback(callback) = &self.function else {
            return Err(Error::internal(
                "an op on the host was given no room for results",
            ));
        };
        let typed = self.operands.iter().cloned().zip(arrays);
        let literals: Vec<_> = typed
            .map(|(ty, bytes)| Literal::from_bytes(ty, bytes))
            .collect();
        callback
            .call(&literals)
            .map_err(|error| error.at(&self.source))
    }

    /// Where in the user's code it is.
    pub fn source(&self) -> &Source {
        &self.source
    }
}

/// A result that may take over a parameter's memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alias {
    pub result: usize,
    pub parameter: usize,
}

/// An instruction's place in its computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id(pub usize);

/// A computation's place in its module.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Callee(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct Computation {
    /// What it is for. Its name adds a number to this.
    pub label: String,
    /// Each after its operands, with the parameters in order.
    pub instructions: Vec<Instruction>,
    pub root: Id,
}

#[derive(Clone, Debug)]
pub(crate) enum Shape {
    /// Row-major.
    Array(Type),
    /// With its axes in memory from the innermost out. Only a library's call has these.
    LaidOut(Type, Dims),
    Tuple(Vec<Shape>),
}

impl From<Type> for Shape {
    fn from(ty: Type) -> Shape {
        Shape::Array(ty)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub opcode: &'static str,
    pub shape: Shape,
    pub operands: Vec<Id>,
    pub attributes: Vec<Attribute>,
    pub origin: Option<Origin>,
}

/// The IR instruction that an HLO instruction stands for, or is a part of.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub op: &'static str,
    pub source: Source,
}

impl Origin {
    /// The name that profilers show.
    fn op_name(&self) -> String {
        match self.source.node.as_ref().or(self.source.scope.as_ref()) {
            Some(scope) => format!("{scope}/{}", self.op),
            None => self.op.into(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    ParameterNumber(usize),
    Literal(Literal),
    TupleIndex(usize),
    IotaDimension(usize),
    Dimensions(Dims),
    Direction(CompareOp),
    /// Floats are compared by their bits, with -0 below 0 and NaNs at both ends.
    TotalOrder,
    /// How many of the largest.
    Largest(usize),
    /// For both operands: 1 is high, and 2 highest.
    Precision(i32),
    Slice(Vec<Range>),
    DynamicSliceSizes(Dims),
    Padding(Vec<Padding>),
    Gather(Blocks, Dims),
    Scatter(Blocks),
    Stable,
    Window(Vec<Slide>),
    Dot(Box<Dot>),
    Fft(Fft),
    /// Of a Cholesky factor.
    Lower,
    Solve(Solve),
    /// For the array, the window that slides over it, and the result.
    DimLabels(Box<[Labels; 3]>),
    FeatureGroups(usize),
    BatchGroups(usize),
    ToApply(Callee),
    Loop {
        condition: Callee,
        body: Callee,
    },
    Branches(Vec<Callee>),
    ReplicaGroups(Vec<Vec<usize>>),
    SourceTargetPairs(Vec<(usize, usize)>),
    /// Of a collective among partitions. If it `is_global`, its groups number those of all
    /// replicas.
    Channel {
        number: usize,
        is_global: bool,
    },
    Sharding(Tiles),
    /// A custom call that is a word to the partitioner. It may choose for the `free` axes.
    Mark {
        target: &'static str,
        free: Dims,
    },
    /// XLA's frontend attributes, and their values.
    Hints(&'static [(&'static str, &'static str)]),
    /// The operands of a custom call that results take over, each with that result's place in the
    /// tuple, if there is a tuple.
    Overwrites(Vec<(usize, Option<usize>)>),
    /// The instructions that must run before this one, besides its operands.
    After(Vec<Id>),
    /// A custom call, with its operands laid out as their shapes say.
    Call {
        target: &'static str,
        operands: Vec<Shape>,
        /// Whether it must run even if nothing uses its result.
        has_effect: bool,
        /// For one that XLA itself hands to a library. Any other goes through its FFI.
        config: Option<String>,
    },
}

/// How an instruction's result lies among the partitions.
#[derive(Clone, Debug)]
pub(crate) enum Tiles {
    Replicated,
    /// Each has an array of its own.
    Manual,
    /// `devices` in row-major order. If it `has_copies`, those of a block lie along one more axis.
    Grid {
        counts: Dims,
        devices: Vec<usize>,
        has_copies: bool,
    },
    Tuple(Vec<Tiles>),
}

/// A mark's configuration, if it needs one.
fn unspecified(free: &[usize]) -> Option<String> {
    (!free.is_empty()).then(|| format!("unspecified_dims={}", show_dims(free)))
}

/// How a gather or a scatter finds its blocks.
#[derive(Clone, Debug)]
pub(crate) struct Blocks {
    /// The axes that run within a block, in the array of all blocks.
    pub window: Dims,
    /// The operand's axes that a row of indices gives starts for.
    pub indexed: Dims,
    /// The axis of the indices along which a row lies.
    pub row: usize,
}

/// What the axes of one array of a convolution are.
#[derive(Clone, Debug)]
pub(crate) struct Labels {
    /// Batch and feature; in the window, input feature and output feature.
    pub named: [usize; 2],
    pub spatial: Dims,
}

/// HLO's name for a transform, and its number.
fn fft_type(kind: FftKind) -> (&'static str, i32) {
    match kind {
        FftKind::Forward => ("FFT", 0),
        FftKind::Inverse => ("IFFT", 1),
        FftKind::FromReal => ("RFFT", 2),
        FftKind::ToReal => ("IRFFT", 3),
    }
}

/// HLO's name for a comparison.
fn direction(op: CompareOp) -> String {
    op.name().to_uppercase()
}
