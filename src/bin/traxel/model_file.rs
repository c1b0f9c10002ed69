//! What `run` and `explain` share: an ONNX file or an exported function, and its inputs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use traxel::onnx::{self, Size};
use traxel::random::Key;
use traxel::tree::Visitor;
use traxel::{DType, Exported, Tensor, Tree, npy, random};

use crate::bad_flags;
use crate::output::notice;
use crate::parsers::whole;

/// Arrays by their names.
pub type Arrays = BTreeMap<String, Tensor>;

#[derive(clap::Args)]
#[command(next_help_heading = "A model's file")]
pub struct InputFlags {
    /// The model's inputs, by their names, as NumPy's `savez` writes them
    #[arg(long, value_name = "IN.npz", requires = "file")]
    pub input: Option<PathBuf>,
    /// Which of an exported file's functions [default: its only one]
    #[arg(long, value_name = "NAME", requires = "file")]
    function: Option<String>,
}

pub enum ModelFile {
    Onnx(onnx::Model),
    Exported(Exported),
}

/// Its weights have the paths that they have in the model.
impl Tree for ModelFile {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        match self {
            ModelFile::Onnx(model) => model.visit(visitor),
            ModelFile::Exported(function) => function.visit(visitor),
        }
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        match self {
            ModelFile::Onnx(model) => ModelFile::Onnx(model.map_leaves(map)),
            ModelFile::Exported(function) => ModelFile::Exported(function.map_leaves(map)),
        }
    }
}

/// Whether a file starts as safetensors do: with 8 bytes of length, and then JSON.
fn is_safetensors(path: &Path) -> bool {
    let mut start = [0; 9];
    let mut read = || File::open(path)?.read_exact(&mut start);
    path.is_file() && read().is_ok() && start[4..] == *b"\0\0\0\0{"
}

/// A symbolic size, as `batch=8`.
pub fn named_size(text: &str) -> Result<(String, usize), &'static str> {
    let (name, size) = text.rsplit_once('=').ok_or("expected NAME=SIZE")?;
    Ok((name.into(), whole(size)?))
}

impl InputFlags {
    pub fn read(&self) -> Result<Option<Arrays>> {
        Ok(self.input.as_ref().map(npy::load_npz).transpose()?)
    }
}

impl ModelFile {
    pub fn load(path: &Path, flags: &InputFlags) -> Result<ModelFile> {
        if !is_safetensors(path) {
            if flags.function.is_some() {
                let help = "leave it out: an ONNX model is one function";
                return Err(bad_flags("--function is for exported functions", help));
            }
            return Ok(ModelFile::Onnx(onnx::Model::load(path)?));
        }
        let all = Exported::load(path)?;
        match (&flags.function, &all.names()[..]) {
            (Some(name), _) => Ok(ModelFile::Exported(all.function(name)?)),
            (None, [_]) => Ok(ModelFile::Exported(all.clone())),
            (None, names) => Err(bad_flags(
                format!("the file has several functions: {}", names.join(", ")),
                "choose one with --function",
            )),
        }
    }

    /// The name and type of each input.
    fn declared(&self) -> Vec<(&str, DType)> {
        match self {
            ModelFile::Onnx(model) => {
                let inputs = model.inputs().iter();
                inputs.map(|it| (&*it.name, it.dtype)).collect()
            }
            ModelFile::Exported(function) => {
                let inputs = function.inputs().iter();
                inputs.map(|(name, it)| (&**name, it.dtype())).collect()
            }
        }
    }

    /// A file's arrays in the order of the model's inputs.
    pub fn arrange(&self, mut given: Arrays) -> Result<Vec<Tensor>> {
        let declared = self.declared();
        let mismatch = |title: String| {
            let names = Vec::from_iter(declared.iter().map(|(name, _)| format!("`{name}`")));
            let help = format!(
                "save the model's inputs under their names: {}",
                names.join(", ")
            );
            bad_flags(title, help)
        };
        let mut inputs = Vec::new();
        for (position, &(name, dtype)) in declared.iter().enumerate() {
            // An exported function's only argument has no name, so any will do.
            let found = match name {
                "" => given.pop_first().map(|(_, array)| array),
                _ => given.remove(name),
            };
            // NumPy numbers the arrays that it is given without names.
            let found = found.or_else(|| given.remove(&format!("arr_{position}")));
            let array = found.ok_or_else(|| mismatch(format!("--input has no array `{name}`")))?;
            // NumPy has no bf16.
            let is_stand_in = dtype == DType::Bf16 && array.dtype() == DType::F32;
            inputs.push(if is_stand_in {
                array.cast(dtype)
            } else {
                array
            });
        }
        match given.keys().next() {
            Some(name) => Err(mismatch(format!("the model has no input `{name}`"))),
            None => Ok(inputs),
        }
    }

    /// Inputs with no data. A symbolic size that `sizes` leaves out is 1.
    pub fn placeholders(&self, sizes: &[(String, usize)]) -> Result<Vec<Tensor>> {
        let mut symbols = BTreeMap::new();
        let mut inputs = Vec::new();
        match self {
            ModelFile::Exported(function) => {
                inputs.extend(function.inputs().iter().map(|(_, it)| it.clone()));
            }
            ModelFile::Onnx(model) => {
                for input in model.inputs() {
                    inputs.push(placeholder(input, sizes, &mut symbols)?);
                }
            }
        }
        if let Some((name, _)) = sizes.iter().find(|(name, _)| !symbols.contains_key(name)) {
            let known = Vec::from_iter(symbols.into_keys());
            let title = format!("the model has no symbolic size `{name}`");
            return Err(bad_flags(
                title,
                format!("its symbolic sizes are {known:?}"),
            ));
        }
        for name in symbols.keys() {
            if !sizes.iter().any(|(given, _)| given == name) {
                notice(format_args!(
                    "taking `{name}` as 1; to set it, pass --size {name}=N"
                ));
            }
        }
        Ok(inputs)
    }

    /// The outputs, by their names.
    pub fn call(&self, inputs: &[Tensor], seed: Option<u64>) -> traxel::Result<Arrays> {
        match self {
            ModelFile::Onnx(model) => Ok(forward(model, inputs, seed.map(random::key))),
            ModelFile::Exported(function) => {
                let names = function.outputs().iter().map(|(name, _)| match &**name {
                    "" => "output".into(),
                    name => name.into(),
                });
                Ok(names.zip(function.call(&inputs.to_vec())?).collect())
            }
        }
    }
}

fn forward(model: &onnx::Model, inputs: &[Tensor], key: Option<Key>) -> Arrays {
    // A model's inputs can be named by numbers, in any order.
    let names = model.inputs().iter().map(|it| it.name.clone());
    let named = Arrays::from_iter(names.zip(inputs.iter().cloned()));
    match key {
        Some(key) => model.forward_with_key(&named, &key),
        None => model.forward(&named),
    }
}

/// An input with no data. Its symbolic sizes are added to `symbols`.
fn placeholder(
    input: &onnx::Input,
    sizes: &[(String, usize)],
    symbols: &mut BTreeMap<String, usize>,
) -> Result<Tensor> {
    let Some(declared) = input.shape.as_ref().filter(|_| !input.is_static) else {
        let title = format!("the model's shapes depend on its input {input}");
        return Err(bad_flags(title, "pass real inputs with --input IN.npz"));
    };
    let mut shape = Vec::new();
    for size in declared {
        shape.push(match size {
            Size::Fixed(size) => *size,
            Size::Symbolic(_) => {
                let name = size.to_string();
                let given = sizes.iter().rfind(|(given, _)| *given == name);
                *symbols.entry(name).or_insert(given.map_or(1, |it| it.1))
            }
        });
    }
    Ok(Tensor::placeholder(shape, input.dtype))
}
