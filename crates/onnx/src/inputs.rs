//! What a model takes, and how a caller's tensors are matched to that.

use crate::file::{self, Declared, shown};
use crate::refusals::Refusals;
use std::fmt;
use traxel_base::{DType, Error, Result};
use traxel_tracer::{Tensor, Tree, tree};

/// One input of a model, as its file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Input {
    /// The name by which it is passed.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes, unless the file leaves even its rank open.
    pub shape: Option<Vec<Size>>,
    /// Whether its elements decide a shape. The model is then compiled for each new value.
    pub is_static: bool,
    /// Whether it decides a branch or a loop. If it is one known number, it is then static too.
    pub(crate) steers: bool,
}

/// The size of one axis of an [`Input`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Size {
    /// Only this size.
    Fixed(usize),
    /// Any size. It has a name, such as `batch`, which may be empty.
    Symbolic(String),
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Size::Fixed(size) => write!(f, "{size}"),
            Size::Symbolic(name) if name.is_empty() => f.write_str("?"),
            Size::Symbolic(name) => f.write_str(&shown(name)),
        }
    }
}

/// Its name and type, as in `input_ids: i64[batch, 128]`.
impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = match &self.shape {
            Some(sizes) => Vec::from_iter(sizes.iter().map(Size::to_string)).join(", "),
            None => "...".into(),
        };
        write!(f, "{}: {}[{sizes}]", shown(&self.name), self.dtype)
    }
}

impl Input {
    /// An input of a type that traxel lacks is added to `refusals`.
    pub(crate) fn of(declared: &Declared, refusals: &mut Refusals) -> Input {
        let tensor = declared.tensor.as_ref();
        let dtype = tensor.and_then(|it| file::dtype(it.element));
        if dtype.is_none() {
            let reason = match tensor {
                Some(tensor) => format!("an input of {}", file::type_name(tensor.element)),
                None => "an input that is not a tensor".into(),
            };
            refusals.add(reason, &shown(&declared.name));
        }
        Input {
            name: declared.name.clone(),
            dtype: dtype.unwrap_or(DType::F32),
            shape: tensor.and_then(|it| it.shape.clone()),
            is_static: false,
            steers: false,
        }
    }

    /// `x` in this input's type, if no value is lost that way and its shape fits.
    fn accept(&self, x: &Tensor) -> Result<Tensor> {
        if let Some(error) = x.failure() {
            return Err(error);
        }
        let given = x.dtype();
        let widens = traxel_tracer::promote_types(given, self.dtype) == self.dtype;
        let is_same_kind = given.is_inexact() == self.dtype.is_inexact();
        let allows = |(size, &given): (&Size, &usize)| match size {
            Size::Fixed(size) => *size == given,
            Size::Symbolic(_) => true,
        };
        let has_shape = |sizes: &Vec<Size>| {
            sizes.len() == x.rank() && sizes.iter().zip(x.shape().iter()).all(allows)
        };
        let help = if !(widens && is_same_kind) {
            format!("cast it to {}", self.dtype)
        } else if !self.shape.as_ref().is_none_or(has_shape) {
            "give it that shape, or export the model with symbolic sizes for these axes".into()
        } else {
            return Ok(x.cast(self.dtype));
        };
        let title = format!(
            "the model's input `{}` has the wrong type",
            shown(&self.name)
        );
        Err(Error::mismatch(title)
            .note(format!("it takes {self}"))
            .note(format!("it was given {given}{:?}", x.shape()))
            .help(help))
    }
}

/// A tensor for each input: by name if the tree's leaves have names, and otherwise in order.
pub fn matched(inputs: &[Input], given: &impl Tree) -> Result<Vec<Tensor>> {
    let leaves = tree::named_leaves(given);
    let is_declared = |path: &str| inputs.iter().any(|input| input.name == path);
    let is_position = |path: &str| path.chars().all(|it| it.is_ascii_digit() || it == '.');
    let are_named = leaves.iter().all(|(path, _)| is_declared(path));
    let are_in_order = !are_named && leaves.iter().all(|(path, _)| is_position(path));

    let mismatch = |title: String| {
        let wanted = Vec::from_iter(inputs.iter().map(Input::to_string));
        Error::mismatch(title)
            .note(format!("it takes {}", wanted.join("; ")))
            .help("give each input once, by its name or in this order")
    };
    if are_in_order {
        if leaves.len() != inputs.len() {
            let title = format!(
                "the model has {} inputs, not {}",
                inputs.len(),
                leaves.len()
            );
            return Err(mismatch(title));
        }
        let pairs = inputs.iter().zip(leaves);
        return pairs.map(|(input, (_, x))| input.accept(x)).collect();
    }
    if let Some((path, _)) = leaves.iter().find(|(path, _)| !is_declared(path)) {
        return Err(mismatch(format!(
            "the model has no input `{}`",
            shown(path)
        )));
    }
    let by_name = |input: &Input| match leaves.iter().find(|(path, _)| *path == input.name) {
        Some((_, x)) => input.accept(x),
        None => Err(mismatch(format!(
            "the input `{}` is missing",
            shown(&input.name)
        ))),
    };
    inputs.iter().map(by_name).collect()
}
