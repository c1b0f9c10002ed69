//! A jitted function as a file, for a program that lacks its source. docs/files.md has the format.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use traxel_tracer::{
    DType, Error, Jit, Loaded, Message, PortableModule, Result, Tensor, Tree, tree,
};

use crate::weights::{self, Format, Named, Replacement, Stored};

const FORMAT: Format = Format {
    name: "traxel-function",
    noun: "exported function",
    version: 4,
    text: "signature",
};

const CPU: &str = "cpu";

/// The name of the tensor that holds one form of a signature's module for a target.
fn key(number: usize, form: &str, target: &str) -> String {
    let name = if target == CPU {
        form.into()
    } else {
        format!("{form}.{target}")
    };
    if number == 0 {
        name
    } else {
        format!("{number}.{name}")
    }
}

/// A function for one or more signatures, with the tensors that it captured. It is plain HLO, with
/// no call into traxel, so any XLA can run it. It has a module for each kind of platform.
///
/// ```
/// # use traxel_files::Exported;
/// # use traxel_tracer::{DType, Tensor, jit};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("scale.safetensors");
/// let weight = Tensor::from(vec![1f32, 10.0]);
/// let scale = jit(|x: Tensor| x * &weight);
/// Exported::new(&scale, &Tensor::placeholder([2], DType::F32))?.save(&path)?;
///
/// let results = Exported::load(&path)?.call(&Tensor::from(vec![2f32, 3.0]))?;
/// assert_eq!(results[0].to_vec::<f32>()?, [2.0, 30.0]);
/// # Ok::<(), traxel_tracer::Error>(())
/// ```
pub struct Exported {
    /// There is at least one.
    signatures: Vec<Signature>,
    captured: Vec<Tensor>,
}

struct Signature {
    /// The CPU's is first. Version 1 has no other, and it serves on every platform.
    modules: Vec<PortableModule>,
    /// Which of the captured tensors they take.
    weights: Vec<usize>,
    inputs: Vec<(String, Tensor)>,
    outputs: Vec<(String, Tensor)>,
    /// The errors that it can raise.
    checks: Vec<Message>,
    compiled: OnceLock<Loaded>,
}

/// The JSON in a file's header. The first signature is at the top level, as in versions 1 and 2.
#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    first: StoredSignature,
    #[serde(default)]
    more: Vec<StoredSignature>,
}

#[derive(Serialize, Deserialize)]
struct StoredSignature {
    inputs: Vec<StoredLeaf>,
    outputs: Vec<StoredLeaf>,
    #[serde(default)]
    checks: Vec<StoredCheck>,
    /// Which of the file's weights it takes. Before version 3 it takes them all.
    weights: Option<Vec<usize>>,
    /// The flags for each target that has a module.
    #[serde(default)]
    xla_flags: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct StoredLeaf {
    name: String,
    dtype: String,
    shape: Vec<usize>,
}

impl StoredLeaf {
    fn of((name, leaf): &(String, Tensor)) -> Self {
        Self {
            name: name.clone(),
            dtype: leaf.dtype().to_string(),
            shape: leaf.shape().to_vec(),
        }
    }

    fn read(self) -> Option<(String, Tensor)> {
        Some((
            self.name,
            Tensor::placeholder(self.shape, dtype_named(&self.dtype)?),
        ))
    }
}

#[derive(Serialize, Deserialize)]
struct StoredCheck {
    message: String,
    /// The element type of each value that the message shows.
    values: Vec<String>,
}

impl StoredCheck {
    fn of(check: &Message) -> Self {
        let values = check.values.iter().map(DType::to_string).collect();
        Self {
            message: check.text.to_string(),
            values,
        }
    }

    fn read(self) -> Option<Message> {
        let values = self
            .values
            .iter()
            .map(|name| dtype_named(name))
            .collect::<Option<_>>()?;
        Some(Message {
            text: self.message.into(),
            values,
            source: Default::default(),
        })
    }
}

fn dtype_named(name: &str) -> Option<DType> {
    DType::ALL
        .iter()
        .copied()
        .find(|dtype| dtype.to_string() == name)
}

impl Exported {
    /// Traces `f` for arguments like these, which may be placeholders. What it captures, such as a
    /// model, goes with it.
    ///
    /// # Errors
    /// If tracing fails, or `f` has a `pmap` or a host callback.
    #[track_caller]
    pub fn new<A: Tree, O: Tree>(f: &Jit<A, O, impl Fn(A) -> O>, args: &A) -> Result<Self> {
        Self {
            signatures: Vec::new(),
            captured: Vec::new(),
        }
        .with(f, args)
    }

    /// Adds a signature, of the same function or of another. A tensor that several capture is kept
    /// once. [`Exported::call`] chooses by its arguments' shapes and types.
    ///
    /// # Errors
    /// If tracing fails, `f` has a `pmap` or a host callback, or there is a signature for such
    /// arguments already.
    #[track_caller]
    pub fn with<A: Tree, O: Tree>(
        mut self,
        f: &Jit<A, O, impl Fn(A) -> O>,
        args: &A,
    ) -> Result<Self> {
        let portable = f.portable(args)?;
        let shown = show(&portable.arguments);
        if self.signatures.iter().any(|it| it.takes() == shown) {
            return Err(
                Error::mismatch(format!("the exported function takes {shown} already")).help(
                    "give each signature its own shapes or types, or export it to another file",
                ),
            );
        }
        let place = |tensor: Tensor| {
            self.captured
                .iter()
                .position(|known| known.is_same(&tensor))
                .unwrap_or_else(|| {
                    self.captured.push(tensor);
                    self.captured.len() - 1
                })
        };
        let weights = portable.captured.into_iter().map(place).collect();
        let paths = tree::named_leaves(args).into_iter().map(|(path, _)| path);
        let outputs = tree::named_leaves(&portable.result)
            .into_iter()
            .map(|(path, x)| (path, x.clone()));
        self.signatures.push(Signature {
            inputs: paths.zip(portable.arguments).collect(),
            outputs: outputs.collect(),
            modules: portable.modules,
            checks: portable.checks,
            weights,
            compiled: OnceLock::new(),
        });
        Ok(self)
    }

    /// Writes it as one safetensors file. An older one is replaced whole or not at all.
    ///
    /// # Errors
    /// If a captured tensor is a placeholder, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut tensors = weights::named(&BTreeMap::from([("weights", self.captured.clone())]));
        let mut more = Vec::new();
        for (number, signature) in self.signatures.iter().enumerate() {
            more.push(signature.store(number, &mut tensors));
        }
        let first = more.remove(0);
        let text = serde_json::to_string(&Header { first, more })
            .map_err(|cause| Error::internal(cause.to_string()))?;
        Replacement::of(path.as_ref())?
            .commit(|sink| FORMAT.write(sink, (&text, &tensors), |_, _, _| ()))
    }

    /// Reads a file that [`Exported::save`] wrote. It is a program, so load only one that you
    /// trust.
    ///
    /// # Errors
    /// If it is missing or damaged, or a later release wrote it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut file = Stored::open(path.as_ref())?;
        let (text, tensors) = FORMAT.decode(&mut file, &Default::default())?;
        let header = serde_json::from_str(&text).ok();
        let exported = header.and_then(|header| Self::read(header, &tensors));
        exported.ok_or_else(|| {
            file.error("lacks a part of its function")
                .help("export it again")
        })
    }

    fn read(header: Header, tensors: &Named) -> Option<Self> {
        let weight = |index| tensors.get(&format!("weights.{index}")).cloned();
        let captured: Vec<_> = (0..).map_while(weight).collect();
        let mut signatures = Vec::new();
        for (number, stored) in [header.first].into_iter().chain(header.more).enumerate() {
            signatures.push(Signature::read(number, stored, tensors, captured.len())?);
        }
        Some(Self {
            signatures,
            captured,
        })
    }

    /// Each leaf of the first signature's argument: its dotted path, and a placeholder.
    pub fn inputs(&self) -> &[(String, Tensor)] {
        &self.signatures[0].inputs
    }

    /// Each leaf of the first signature's result: its dotted path, and a placeholder.
    pub fn outputs(&self) -> &[(String, Tensor)] {
        &self.signatures[0].outputs
    }

    /// The inputs and the outputs of each signature.
    pub fn signatures(&self) -> impl ExactSizeIterator<Item = [&[(String, Tensor)]; 2]> {
        self.signatures
            .iter()
            .map(|it| [&it.inputs[..], &it.outputs])
    }

    /// The first signature's HLO for the platform in use, as XLA's parser reads it. The captured
    /// tensors are its first parameters.
    pub fn hlo(&self) -> &str {
        &self.signatures[0].module().text
    }

    /// Launches it on the leaves of any tree, in order, and gives the result's leaves. The first
    /// call with a signature compiles that.
    ///
    /// # Errors
    /// If the leaves are not those of any signature, or one of its checks fails.
    #[track_caller]
    pub fn call(&self, args: &impl Tree) -> Result<Vec<Tensor>> {
        tree::wait(args)?;
        let given = tree::leaves(args);
        let found = show(given.iter().copied());
        let Some(signature) = self.signatures.iter().find(|it| it.takes() == found) else {
            let wanted: Vec<_> = self.signatures.iter().map(Signature::takes).collect();
            return Err(
                Error::mismatch("the exported function takes other arguments")
                    .note(format!(
                        "it takes {}, and was given {found}",
                        wanted.join(" or ")
                    ))
                    .help("pass those shapes and types, or export it again for these"),
            );
        };
        let weights = signature.weights.iter().map(|&index| &self.captured[index]);
        signature
            .compiled()?
            .run(&weights.chain(given).collect::<Vec<_>>())
    }
}

fn show<'a>(leaves: impl IntoIterator<Item = &'a Tensor>) -> String {
    let types = leaves
        .into_iter()
        .map(|x| format!("{}{:?}", x.dtype(), x.shape()));
    format!("({})", Vec::from_iter(types).join(", "))
}

impl Signature {
    fn takes(&self) -> String {
        show(self.inputs.iter().map(|(_, like)| like))
    }

    fn module(&self) -> &PortableModule {
        Loaded::choose(&self.modules)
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

    /// Its part of a file's header, as the signature `number`. Its modules are added to `tensors`.
    fn store(&self, number: usize, tensors: &mut Named) -> StoredSignature {
        let mut xla_flags = BTreeMap::new();
        for module in &self.modules {
            tensors.insert(key(number, "hlo", &module.target), module.proto[..].into());
            tensors.insert(
                key(number, "hlo_text", &module.target),
                module.text.as_bytes().into(),
            );
            xla_flags.insert(module.target.clone(), module.flags.clone());
        }
        StoredSignature {
            inputs: self.inputs.iter().map(StoredLeaf::of).collect(),
            outputs: self.outputs.iter().map(StoredLeaf::of).collect(),
            checks: self.checks.iter().map(StoredCheck::of).collect(),
            weights: Some(self.weights.clone()),
            xla_flags,
        }
    }

    /// The signature `number` of a file with `weight_count` weights. `None` if a part is missing.
    fn read(
        number: usize,
        stored: StoredSignature,
        tensors: &Named,
        weight_count: usize,
    ) -> Option<Self> {
        let weights = stored
            .weights
            .unwrap_or_else(|| (0..weight_count).collect());
        if weights.iter().any(|&index| index >= weight_count) {
            return None;
        }

        let mut xla_flags = stored.xla_flags;
        xla_flags.entry(CPU.into()).or_default();
        let mut modules = Vec::new();
        for (target, flags) in xla_flags {
            let bytes = |form| tensors.get(&key(number, form, &target))?.to_bytes().ok();
            let proto = bytes("hlo")?;
            let text = String::from_utf8(bytes("hlo_text")?).ok()?;
            modules.push(PortableModule {
                target,
                proto,
                text,
                flags,
            });
        }

        Some(Self {
            modules,
            weights,
            inputs: stored
                .inputs
                .into_iter()
                .map(StoredLeaf::read)
                .collect::<Option<_>>()?,
            outputs: stored
                .outputs
                .into_iter()
                .map(StoredLeaf::read)
                .collect::<Option<_>>()?,
            checks: stored
                .checks
                .into_iter()
                .map(StoredCheck::read)
                .collect::<Option<_>>()?,
            compiled: OnceLock::new(),
        })
    }
}

impl fmt::Debug for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Exported");
        fields
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
