//! One function of a file, for one set of argument types or for a range of batch sizes.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use traxel_tracer::{Error, Loaded, Message, PortableModule, Replay, Result, Tensor, tree};

use super::spans::{Inputs, Span};

/// Its clones are equal, and share what has been compiled.
#[derive(Clone)]
pub(super) struct Signature {
    pub hlo: Arc<Hlo>,
    /// Files before version 5 have none, and neither have those from JAX.
    pub ir: Option<Arc<Ir>>,
}

/// The function as any XLA can run it, at its smallest batch size.
pub(super) struct Hlo {
    pub name: String,
    pub inputs: Vec<(String, Tensor)>,
    pub outputs: Vec<(String, Tensor)>,
    /// The CPU's is first. If a platform has none, that serves.
    pub modules: Vec<PortableModule>,
    /// The numbers of the weights that they take.
    pub weights: Vec<usize>,
    /// The errors that they can raise.
    pub checks: Vec<Message>,
    pub compiled: OnceLock<Loaded>,
}

/// The function as traxel traced it, at each of its batch sizes.
pub(super) struct Ir {
    /// There is at least one, and their sizes ascend with no gap.
    pub spans: Arc<[Span]>,
    /// For each span.
    inputs: Vec<Inputs>,
    replay: Replay,
}

/// How a signature runs on some arguments.
pub(super) enum Launch<'a> {
    Hlo(&'a Hlo),
    Ir { ir: &'a Ir, size: usize },
}

impl Ir {
    pub fn new(name: &str, spans: Vec<Span>) -> Result<Ir> {
        let inputs = spans.iter().map(Span::inputs).collect::<Result<_>>()?;
        let spans = Arc::<[Span]>::from(spans);
        let stored = spans.clone();
        let replay = Replay::new(name, move |size| span_of(&stored, size).program(size));
        Ok(Ir {
            spans,
            inputs,
            replay,
        })
    }

    fn sizes(&self) -> RangeInclusive<usize> {
        let first = self.spans[0].sizes();
        let last = self.spans[self.spans.len() - 1].sizes();
        *first.start()..=*last.end()
    }

    /// The inputs' types, in words.
    fn takes(&self) -> String {
        let sizes = self.sizes();
        let spans = self.spans.iter().zip(&self.inputs);
        let longest = spans.max_by_key(|(span, _)| span.sizes().end() - span.sizes().start());
        let types = longest.map(|(_, inputs)| inputs.show()).unwrap_or_default();
        if sizes.start() == sizes.end() {
            return types;
        }
        format!("{types} for a batch size n in {sizes:?}")
    }
}

fn span_of(spans: &[Span], size: usize) -> &Span {
    &spans[spans.partition_point(|span| *span.sizes().end() < size)]
}

impl Hlo {
    pub fn module(&self) -> &PortableModule {
        Loaded::choose(&self.modules)
    }

    fn run(&self, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        if Loaded::would_be_traced(&operands) {
            let title = "this exported function cannot be called inside `jit` or another transform";
            return Err(Error::unsupported(title)
                .note("it has only HLO: it is from JAX, or from a file before format version 5")
                .help("export it again with this release of traxel, or call it outside"));
        }
        tree::wait(&operands)?;
        self.compiled()?.run(&operands)
    }

    fn compiled(&self) -> Result<&Loaded> {
        if let Some(compiled) = self.compiled.get() {
            return Ok(compiled);
        }
        let results: Vec<_> = self.outputs.iter().map(|(_, like)| like.clone()).collect();
        // A plugin that is named by its path tells its platform only once it has started.
        traxel_tracer::backend()?;
        let compiled = Loaded::new(&self.module().proto, &results, &self.checks)?;
        Ok(self.compiled.get_or_init(|| compiled))
    }
}

impl Signature {
    pub fn name(&self) -> &str {
        &self.hlo.name
    }

    pub fn batch_sizes(&self) -> Option<RangeInclusive<usize>> {
        let sizes = self.ir.as_ref()?.sizes();
        (sizes.start() < sizes.end()).then_some(sizes)
    }

    /// The inputs' types, in words.
    pub fn takes(&self) -> String {
        match &self.ir {
            Some(ir) => ir.takes(),
            None => show(self.hlo.inputs.iter().map(|(_, like)| like)),
        }
    }

    /// `None` unless it takes leaves of these types.
    pub fn launch(&self, given: &[&Tensor]) -> Option<Launch<'_>> {
        let Some(ir) = &self.ir else {
            let fits = self.takes() == show(given.iter().copied());
            return fits.then_some(Launch::Hlo(&self.hlo));
        };
        let size = ir.inputs.iter().find_map(|inputs| inputs.size_of(given))?;
        Some(Launch::Ir { ir, size })
    }
}

impl Launch<'_> {
    /// `weights` are all those of the file.
    pub fn run(self, weights: &[Tensor], given: &[&Tensor]) -> Result<Vec<Tensor>> {
        let operands = |taken: &[usize]| {
            let taken = taken.iter().map(|&number| &weights[number]);
            taken.chain(given.iter().copied()).cloned().collect()
        };
        match self {
            Launch::Hlo(hlo) => hlo.run(operands(&hlo.weights)),
            Launch::Ir { ir, size } => {
                let span = span_of(&ir.spans, size);
                ir.replay.call(size, operands(span.weights()))
            }
        }
    }
}

/// The leaves' types, as errors show them.
pub(super) fn show<'a>(leaves: impl IntoIterator<Item = &'a Tensor>) -> String {
    let ty = |x: &Tensor| format!("{}{:?}", x.dtype(), x.shape());
    let types = Vec::from_iter(leaves.into_iter().map(ty));
    format!("({})", types.join(", "))
}

impl PartialEq for Signature {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.hlo, &other.hlo) && self.ir.is_some() == other.ir.is_some()
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name(), self.takes())
    }
}
