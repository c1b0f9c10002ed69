//! A jitted function as a file, for a program that lacks its source. docs/files.md has the format.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use serde_json::{Value, json};
use traxel_tracer::{
    DType, Error, Jit, Loaded, Message, PortableModule, Result, Tensor, Tree, tree,
};

use crate::weights::{self, Format, Named, Replacement, Stored};

const FORMAT: Format =
    Format { name: "traxel-function", noun: "exported function", version: 4, text: "signature" };

const CPU: &str = "cpu";

/// The name of the tensor that holds one form of a signature's module for a target.
fn key(number: usize, form: &str, target: &str) -> String {
    let name = if target == CPU { form.into() } else { format!("{form}.{target}") };
    if number == 0 { name } else { format!("{number}.{name}") }
}

/// A function for one or more signatures, with the tensors that it captured. It is plain HLO, with no call
/// into traxel, so any XLA can run it. It has a module for each kind of platform.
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

impl Exported {
    /// Traces `f` for arguments like these, which may be placeholders. What it captures, such as a
    /// model, goes with it.
    ///
    /// # Errors
    /// If tracing fails, or `f` has a `pmap` or a host callback.
    #[track_caller]
    pub fn new<A: Tree, O: Tree>(f: &Jit<A, O, impl Fn(A) -> O>, args: &A) -> Result<Self> {
        Self { signatures: Vec::new(), captured: Vec::new() }.with(f, args)
    }

    /// Adds a signature, of the same function or of another. A tensor that several capture is kept once.
    /// [`Exported::call`] chooses by its arguments' shapes and types.
    ///
    /// # Errors
    /// As [`Exported::new`], or if it has one for such arguments already.
    #[track_caller]
    pub fn with<A: Tree, O: Tree>(
        mut self,
        f: &Jit<A, O, impl Fn(A) -> O>,
        args: &A,
    ) -> Result<Self> {
        let portable = f.portable(args)?;
        let shown = show(&portable.arguments);
        if self.signatures.iter().any(|it| it.takes() == shown) {
            return Err(Error::mismatch(format!("the exported function takes {shown} already"))
                .help(
                    "give each signature its own shapes or types, or export it to another file",
                ));
        }
        let place = |tensor: Tensor| {
            self.captured.iter().position(|known| known.is_same(&tensor)).unwrap_or_else(|| {
                self.captured.push(tensor);
                self.captured.len() - 1
            })
        };
        let weights = portable.captured.into_iter().map(place).collect();
        let paths = tree::named_leaves(args).into_iter().map(|(path, _)| path);
        let outputs =
            tree::named_leaves(&portable.result).into_iter().map(|(path, x)| (path, x.clone()));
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
        let all = self.signatures.iter().enumerate();
        let mut all: Vec<_> = all.map(|(number, it)| it.describe(number, &mut tensors)).collect();
        let mut first = all.remove(0);
        first["more"] = all.into();
        let text = first.to_string();
        Replacement::of(path.as_ref())?
            .commit(|sink| FORMAT.write(sink, (&text, &tensors), |_, _, _| ()))
    }

    /// Reads a file that [`Exported::save`] wrote. It is a program, so load only one that you trust.
    ///
    /// # Errors
    /// If it is missing or damaged, or a later release wrote it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut file = Stored::open(path.as_ref())?;
        let (signature, tensors) = FORMAT.decode(&mut file, &Default::default())?;
        let parsed =
            serde_json::from_str(&signature).ok().and_then(|json| Self::assemble(&json, &tensors));
        parsed.ok_or_else(|| file.error("lacks a part of its function").help("export it again"))
    }

    fn assemble(first: &Value, tensors: &Named) -> Option<Self> {
        let weight = |index| tensors.get(&format!("weights.{index}")).cloned();
        let captured: Vec<_> = (0..).map_while(weight).collect();
        let all = [first].into_iter().chain(first["more"].as_array().into_iter().flatten());
        let all = all
            .enumerate()
            .map(|(number, it)| Signature::read(number, it, tensors, captured.len()));
        Some(Self { signatures: all.collect::<Option<_>>()?, captured })
    }

    /// Each leaf of the first signature's argument: its dotted path, and a placeholder.
    pub fn inputs(&self) -> &[(String, Tensor)] {
        &self.signatures[0].inputs
    }

    /// The same for its result.
    pub fn outputs(&self) -> &[(String, Tensor)] {
        &self.signatures[0].outputs
    }

    /// The inputs and the outputs of each signature.
    pub fn signatures(&self) -> impl ExactSizeIterator<Item = [&[(String, Tensor)]; 2]> {
        self.signatures.iter().map(|it| [&it.inputs[..], &it.outputs])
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
            return Err(Error::mismatch("the exported function takes other arguments")
                .note(format!("it takes {}, and was given {found}", wanted.join(" or ")))
                .help("pass those shapes and types, or export it again for these"));
        };
        let weights = signature.weights.iter().map(|&index| &self.captured[index]);
        signature.compiled()?.run(&weights.chain(given).collect::<Vec<_>>())
    }
}

fn show<'a>(leaves: impl IntoIterator<Item = &'a Tensor>) -> String {
    let types = leaves.into_iter().map(|x| format!("{}{:?}", x.dtype(), x.shape()));
    format!("({})", Vec::from_iter(types).join(", "))
}

impl Signature {
    fn takes(&self) -> String {
        show(self.inputs.iter().map(|(_, like)| like))
    }

    fn module(&self) -> &PortableModule {
        self.modules.iter().find(|module| module.is_for_here()).unwrap_or(&self.modules[0])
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

    /// Its part of a file's text. Its modules are added to `tensors`.
    fn describe(&self, number: usize, tensors: &mut Named) -> Value {
        let entry = |(name, x): &(String, Tensor)| json!({ "name": name, "dtype": x.dtype().to_string(), "shape": x.shape().to_vec() });
        let [inputs, outputs] =
            [&self.inputs, &self.outputs].map(|list| Value::from_iter(list.iter().map(entry)));
        let mut flags = BTreeMap::new();
        for module in &self.modules {
            tensors.insert(key(number, "hlo", &module.target), module.proto[..].into());
            tensors.insert(key(number, "hlo_text", &module.target), module.text.as_bytes().into());
            flags.insert(&module.target, &module.flags);
        }
        let checks = Value::from_iter(self.checks.iter().map(|check| {
            let values = Value::from_iter(check.values.iter().map(DType::to_string));
            json!({ "message": &*check.text, "values": values })
        }));
        json!({
            "inputs": inputs,
            "outputs": outputs,
            "checks": checks,
            "weights": self.weights,
            "xla_flags": flags,
        })
    }

    /// Undoes [`Signature::describe`], in a file with `count` weights. Before version 3 it takes them all.
    fn read(number: usize, text: &Value, tensors: &Named, count: usize) -> Option<Self> {
        let dtype = |name: &Value| {
            let mut all = DType::ALL.iter().copied();
            all.find(|dtype| *name == dtype.to_string())
        };
        let check = |check: &Value| {
            let values = check["values"].as_array()?.iter().map(dtype).collect::<Option<_>>()?;
            let text = check["message"].as_str()?.into();
            Some(Message { text, values, source: Default::default() })
        };
        let checks = text["checks"].as_array().into_iter().flatten().map(check);
        let entry = |entry: &Value| {
            let dtype = dtype(&entry["dtype"])?;
            let shape: Vec<usize> = serde_json::from_value(entry["shape"].clone()).ok()?;
            Some((entry["name"].as_str()?.to_owned(), Tensor::placeholder(shape, dtype)))
        };
        let list = |name: &str| text[name].as_array()?.iter().map(entry).collect::<Option<_>>();
        let module = |(target, flags): (String, _)| {
            let bytes = |form| tensors.get(&key(number, form, &target))?.to_bytes().ok();
            let (proto, text) = (bytes("hlo")?, String::from_utf8(bytes("hlo_text")?).ok()?);
            Some(PortableModule { target, proto, text, flags })
        };
        let mut flags: BTreeMap<String, Vec<String>> =
            serde_json::from_value(text["xla_flags"].clone()).unwrap_or_default();
        flags.entry(CPU.into()).or_default();
        let weights: Option<Vec<usize>> = serde_json::from_value(text["weights"].clone()).ok()?;
        let weights = weights.unwrap_or_else(|| (0..count).collect());
        Some(Self {
            modules: flags.into_iter().map(module).collect::<Option<_>>()?,
            weights: weights.iter().all(|&index| index < count).then_some(weights)?,
            inputs: list("inputs")?,
            outputs: list("outputs")?,
            checks: checks.collect::<Option<_>>()?,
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
