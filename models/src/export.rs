//! A jitted function as a file, for a program that lacks its source. docs/files.md has the format.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use serde_json::{Value, json};
use traxel_tracer::{DType, Error, Jit, Loaded, PortableModule, Result, Tensor, Tree, tree};

use crate::weights::{self, Format, Named, Stored};

const FORMAT: Format =
    Format { name: "traxel-function", noun: "exported function", version: 2, text: "signature" };

const CPU: &str = "cpu";

/// The name of the tensor that holds one form of a target's module.
fn key(form: &str, target: &str) -> String {
    if target == CPU { form.into() } else { format!("{form}.{target}") }
}

/// A function for one signature, with the tensors that it captured. It is plain HLO, with no call
/// into traxel, so any XLA can run it. It has a module for each kind of platform.
///
/// ```
/// # use traxel_models::Exported;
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
    /// The CPU's is first. Version 1 has no other, and it serves on every platform.
    modules: Vec<PortableModule>,
    captured: Vec<Tensor>,
    inputs: Vec<(String, Tensor)>,
    outputs: Vec<(String, Tensor)>,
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
        let portable = f.portable(args)?;
        let paths = tree::named_leaves(args).into_iter().map(|(path, _)| path);
        let outputs =
            tree::named_leaves(&portable.result).into_iter().map(|(path, x)| (path, x.clone()));
        Ok(Self {
            inputs: paths.zip(portable.arguments).collect(),
            outputs: outputs.collect(),
            modules: portable.modules,
            captured: portable.captured,
            compiled: OnceLock::new(),
        })
    }

    /// Writes it as one safetensors file. An older one is replaced whole or not at all.
    ///
    /// # Errors
    /// If a captured tensor is a placeholder, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let entry = |(name, x): &(String, Tensor)| json!({ "name": name, "dtype": x.dtype().to_string(), "shape": x.shape().to_vec() });
        let [inputs, outputs] =
            [&self.inputs, &self.outputs].map(|list| Value::from_iter(list.iter().map(entry)));
        let mut tensors = weights::named(&BTreeMap::from([("weights", self.captured.clone())]));
        let mut flags = BTreeMap::new();
        for module in &self.modules {
            tensors.insert(key("hlo", &module.target), module.proto[..].into());
            tensors.insert(key("hlo_text", &module.target), module.text.as_bytes().into());
            flags.insert(&module.target, &module.flags);
        }
        let signature =
            json!({ "inputs": inputs, "outputs": outputs, "xla_flags": flags }).to_string();
        weights::write_whole(path, &FORMAT.encode(&signature, &tensors)?)
    }

    /// Reads a file that [`Exported::save`] wrote. It is a program, so load only one that you trust.
    ///
    /// # Errors
    /// If it is missing or damaged, or a later release wrote it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut file = Stored::open(path.as_ref())?;
        let (signature, tensors) = FORMAT.decode(&mut file)?;
        let parsed =
            serde_json::from_str(&signature).ok().and_then(|json| Self::assemble(&json, &tensors));
        parsed.ok_or_else(|| file.error("lacks a part of its function").help("export it again"))
    }

    fn assemble(signature: &Value, tensors: &Named) -> Option<Self> {
        let entry = |entry: &Value| {
            let dtype = DType::ALL.iter().find(|dtype| entry["dtype"] == dtype.to_string())?;
            let shape: Vec<usize> = serde_json::from_value(entry["shape"].clone()).ok()?;
            Some((entry["name"].as_str()?.to_owned(), Tensor::placeholder(shape, *dtype)))
        };
        let list =
            |name: &str| signature[name].as_array()?.iter().map(entry).collect::<Option<_>>();
        let module = |(target, flags): (String, _)| {
            let bytes = |kind| tensors.get(&key(kind, &target))?.to_bytes().ok();
            let (proto, text) = (bytes("hlo")?, String::from_utf8(bytes("hlo_text")?).ok()?);
            Some(PortableModule { target, proto, text, flags })
        };
        let mut flags: BTreeMap<String, Vec<String>> =
            serde_json::from_value(signature["xla_flags"].clone()).unwrap_or_default();
        flags.entry(CPU.into()).or_default();
        Some(Self {
            modules: flags.into_iter().map(module).collect::<Option<_>>()?,
            captured: (0..)
                .map_while(|index| tensors.get(&format!("weights.{index}")).cloned())
                .collect(),
            inputs: list("inputs")?,
            outputs: list("outputs")?,
            compiled: OnceLock::new(),
        })
    }

    /// Each leaf of the argument: its dotted path, and a placeholder.
    pub fn inputs(&self) -> &[(String, Tensor)] {
        &self.inputs
    }

    /// The same for the result.
    pub fn outputs(&self) -> &[(String, Tensor)] {
        &self.outputs
    }

    /// Its HLO for the platform in use, as XLA's parser reads it. The captured tensors are its
    /// first parameters.
    pub fn hlo(&self) -> &str {
        &self.module().text
    }

    fn module(&self) -> &PortableModule {
        self.modules.iter().find(|module| module.is_for_here()).unwrap_or(&self.modules[0])
    }

    /// Launches it on the leaves of any tree, in order, and gives the result's leaves. The first
    /// call compiles it.
    ///
    /// # Errors
    /// If the leaves are not those of [`Exported::inputs`].
    #[track_caller]
    pub fn call(&self, args: &impl Tree) -> Result<Vec<Tensor>> {
        tree::wait(args)?;
        let given = tree::leaves(args);
        let show = |x: &Tensor| format!("{}{:?}", x.dtype(), x.shape());
        let wanted: Vec<_> = self.inputs.iter().map(|(_, like)| show(like)).collect();
        let found: Vec<_> = given.iter().map(|x| show(x)).collect();
        if wanted != found {
            return Err(Error::mismatch("the exported function takes other arguments")
                .note(format!(
                    "it takes ({}), and was given ({})",
                    wanted.join(", "),
                    found.join(", ")
                ))
                .help("pass those shapes and types, or export it again for these"));
        }
        let compiled = match self.compiled.get() {
            Some(compiled) => compiled,
            None => {
                let results: Vec<_> = self.outputs.iter().map(|(_, like)| like.clone()).collect();
                // A plugin that is named by its path tells its platform only once it has started.
                traxel_tracer::backend()?;
                let compiled = Loaded::new(&self.module().proto, &results)?;
                self.compiled.get_or_init(|| compiled)
            }
        };
        compiled.run(&self.captured.iter().chain(given).collect::<Vec<_>>())
    }
}

impl fmt::Debug for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Exported");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
