//! Jitted functions as a file, for a program that lacks their source.

mod add;
mod captured;
mod file;
mod ir;
mod signature;
mod spans;

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;

use traxel_tracer::tree::{self, Visitor};
use traxel_tracer::{Error, Jit, Result, Tensor, Tree, reported};

use captured::Captured;
use signature::{Launch, Signature, show};

/// Named functions with the weights that they captured, which can be saved as one file.
///
/// A loaded function is an ordinary traced one. It uses traxel's kernels, and works inside `jit`,
/// `grad`, `vmap` and `scan`. An `Exported` is a [`Tree`] of its weights, so it can be fine-tuned.
/// The file also has plain HLO, which any XLA can run.
///
/// ```
/// use traxel::{DType, Exported, Tensor, grad, jit};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("scale.safetensors");
///
/// let weight = Tensor::from(vec![1f32, 10.0]);
/// let scale = jit(|x: Tensor| x * &weight);
/// Exported::new(&scale, &Tensor::placeholder([2], DType::F32))?.save(&path)?;
///
/// let loaded = Exported::load(&path)?;
/// let x = Tensor::from(vec![2f32, 3.0]);
/// assert_eq!(loaded.call(&x)?[0].to_vec::<f32>()?, [2.0, 30.0]);
/// let slopes = grad(|x: Tensor| loaded.apply(&x)[0].sum(..))(x);
/// assert_eq!(slopes.to_vec::<f32>()?, [1.0, 10.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone)]
pub struct Exported {
    /// There is at least one, once it is built.
    signatures: Vec<Signature>,
    captured: Captured,
}

impl Exported {
    fn empty() -> Self {
        Self {
            signatures: Vec::new(),
            captured: Captured::default(),
        }
    }

    /// Traces `f` for arguments like these, which may be placeholders. What it captures, such as a
    /// model, goes with it. The function's name is that of [`Jit::name`], or else `main`.
    ///
    /// # Errors
    /// If tracing fails, or `f` has a `pmap` or a host callback.
    #[track_caller]
    pub fn new<A: Tree, O: Tree>(f: &Jit<A, O, impl Fn(A) -> O>, args: &A) -> Result<Self> {
        Self::empty().with(f, args)
    }

    /// Traces `f` for each batch size in `sizes`, on the arguments that `args` makes for that size.
    /// A call then takes any of those sizes, and computes exactly what `f` does for it.
    ///
    /// ```
    /// use traxel::{DType, Exported, Tensor, jit};
    ///
    /// let centre = jit(|x: Tensor| &x - x.mean(0));
    /// let rows = |batch| Tensor::placeholder([batch], DType::F32);
    /// let exported = Exported::batched(&centre, 1..=100, rows)?;
    /// let results = exported.call(&Tensor::from(vec![1f32, 2.0, 6.0]))?;
    /// assert_eq!(results[0].to_vec::<f32>()?, [-2.0, -1.0, 3.0]);
    /// # Ok::<(), traxel::Error>(())
    /// ```
    ///
    /// # Errors
    /// If tracing fails at any size, `f` has a `pmap` or a host callback, or the sizes need more
    /// than 32 different programs, as they do if `f` has a Rust loop over the rows.
    #[track_caller]
    pub fn batched<A: Tree, O: Tree>(
        f: &Jit<A, O, impl Fn(A) -> O>,
        sizes: RangeInclusive<usize>,
        args: impl Fn(usize) -> A,
    ) -> Result<Self> {
        Self::empty().with_batched(f, sizes, args)
    }

    /// Adds another function, or the same function for other arguments. A tensor that several
    /// capture is kept once.
    ///
    /// # Errors
    /// If tracing fails, `f` has a `pmap` or a host callback, or a function of its name takes such
    /// arguments already.
    #[track_caller]
    pub fn with<A: Tree, O: Tree>(
        mut self,
        f: &Jit<A, O, impl Fn(A) -> O>,
        args: &A,
    ) -> Result<Self> {
        reported(|| self.add(1..=1, |_| f.portable(args)))?;
        Ok(self)
    }

    /// Adds a function for a range of batch sizes, which it traces as [`Exported::batched`] does.
    ///
    /// # Errors
    /// Those of [`Exported::batched`] and of [`Exported::with`].
    #[track_caller]
    pub fn with_batched<A: Tree, O: Tree>(
        mut self,
        f: &Jit<A, O, impl Fn(A) -> O>,
        sizes: RangeInclusive<usize>,
        args: impl Fn(usize) -> A,
    ) -> Result<Self> {
        reported(|| self.add(sizes, |size| f.portable(&args(size))))?;
        Ok(self)
    }

    /// Names the weights by their paths in `model`, the tree that the functions captured. Only the
    /// leaves that `model` trains are then trained: its frozen leaves stay frozen, and so does any
    /// other captured tensor. Without this, the paths are `captured.0`, `captured.1` and so on, and
    /// every float is trained.
    ///
    /// # Errors
    /// If the functions captured no leaf of `model`.
    #[track_caller]
    pub fn name_weights(mut self, model: &impl Tree) -> Result<Self> {
        reported(|| self.captured.name(model))?;
        Ok(self)
    }

    /// The same functions with only their HLO, so that a call runs the module that another XLA
    /// would. They then use no kernels, work in no transform, and take only their smallest batch.
    #[must_use]
    pub fn without_ir(mut self) -> Self {
        for signature in &mut self.signatures {
            signature.ir = None;
        }
        self
    }

    /// Writes it as one safetensors file. An older one is replaced whole or not at all.
    ///
    /// # Errors
    /// If a captured tensor is a placeholder, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(self, path.as_ref())
    }

    /// Reads a file that [`Exported::save`] or `scripts/from_jax.py` wrote. It is a program, so
    /// load only one that you trust.
    ///
    /// # Errors
    /// If it is missing or damaged, or a later release wrote it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref())
    }

    /// The functions' names, in the order in which they were added.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for name in self.signatures.iter().map(Signature::name) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// The function of this name alone. It shares the weights, and what has been compiled.
    ///
    /// # Errors
    /// If there is none.
    #[track_caller]
    pub fn function(&self, name: &str) -> Result<Self> {
        let mut function = self.clone();
        function.signatures.retain(|it| it.name() == name);
        if function.signatures.is_empty() {
            let error = Error::mismatch(format!("there is no exported function `{name}`"));
            return reported(|| Err(error.help(format!("choose {}", either(&self.names())))));
        }
        Ok(function)
    }

    /// Each leaf of the first signature's argument: its dotted path, and a placeholder. The shapes
    /// are those of the smallest batch.
    pub fn inputs(&self) -> &[(String, Tensor)] {
        &self.signatures[0].hlo.inputs
    }

    /// Each leaf of the first signature's result: its dotted path, and a placeholder. The shapes
    /// are those of the smallest batch.
    pub fn outputs(&self) -> &[(String, Tensor)] {
        &self.signatures[0].hlo.outputs
    }

    /// The batch sizes that the first signature takes, or `None` if its shapes are fixed.
    pub fn batch_sizes(&self) -> Option<RangeInclusive<usize>> {
        self.signatures[0].batch_sizes()
    }

    /// The inputs and the outputs of each signature, at its smallest batch. A signature is what one
    /// call of `new`, `batched`, `with` or `with_batched` added.
    pub fn signatures(&self) -> impl ExactSizeIterator<Item = [&[(String, Tensor)]; 2]> {
        self.signatures
            .iter()
            .map(|it| [&it.hlo.inputs[..], &it.hlo.outputs])
    }

    /// The first signature's HLO for the platform in use, as XLA's parser reads it. The captured
    /// tensors are its first parameters.
    pub fn hlo(&self) -> &str {
        &self.signatures[0].hlo.module().text
    }

    /// Runs the signature that takes the leaves of `args`, which is any tree, and gives the
    /// result's leaves. The first call with new shapes compiles. Inside a trace, the function
    /// becomes part of that trace.
    ///
    /// # Errors
    /// If no signature takes such leaves, several functions do, or a check fails. Inside a trace,
    /// also if the file has only HLO.
    #[track_caller]
    pub fn call(&self, args: &impl Tree) -> Result<Vec<Tensor>> {
        reported(|| {
            let given = tree::leaves(args);
            if let Some(error) = given.iter().find_map(|leaf| leaf.failure()) {
                return Err(error);
            }
            self.choose(&given)?.run(&self.captured.tensors, &given)
        })
    }

    /// As [`Exported::call`], for use among ops: a failure gives poisoned results.
    #[track_caller]
    pub fn apply(&self, args: &impl Tree) -> Vec<Tensor> {
        self.call(args).unwrap_or_else(|error| {
            let counts = self.signatures().map(|[_, outputs]| outputs.len());
            vec![Tensor::scalar(0f32).fail(error); counts.fold(1, usize::max)]
        })
    }

    fn choose(&self, given: &[&Tensor]) -> Result<Launch<'_>> {
        let mut names = Vec::new();
        let mut chosen = None;
        for signature in &self.signatures {
            if let Some(launch) = signature.launch(given) {
                names.push(signature.name());
                chosen = Some(launch);
            }
        }
        let found = || show(given.iter().copied());
        if names.len() > 1 {
            let title = format!("several exported functions take {}", found());
            let help = format!("choose {} with `function`", either(&names));
            return Err(Error::mismatch(title).help(help));
        }
        chosen.ok_or_else(|| {
            let wanted = Vec::from_iter(self.signatures.iter().map(Signature::takes));
            let note = format!(
                "it takes {}, and was given {}",
                wanted.join(" or "),
                found()
            );
            Error::mismatch("the exported function takes other arguments")
                .note(note)
                .help("pass those shapes and types, or export it again for these")
        })
    }
}

fn either(names: &[&str]) -> String {
    traxel_base::printable(format!("`{}`", names.join("` or `")))
}

/// The leaves are the weights.
impl Tree for Exported {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.fixed("functions", &self.signatures);
        self.captured.visit(visitor);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self {
            signatures: self.signatures.clone(),
            captured: self.captured.map_leaves(map),
        }
    }
}

impl fmt::Debug for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exported")
            .field("functions", &self.signatures)
            .field("weights", &self.captured.tensors.len())
            .finish_non_exhaustive()
    }
}
