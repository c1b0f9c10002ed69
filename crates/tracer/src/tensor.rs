//! The one array type, whether it holds numbers, stands for a value in a trace, or has failed.

use crate::ops::{IntoShape, resolve_axis};
use crate::run::Array;
use crate::trace::{self, Deferred, Traced, attempt};
use crate::{DType, Element, Error, ErrorKind, Result, Shape};
use std::sync::{Arc, OnceLock};
use traxel_ir::{Literal, Scalar, Sharding, Type};

/// An immutable array. Clones share it.
///
/// Rust's operators have NumPy's meanings, and broadcast. A Rust number takes the tensor's type.
///
/// ```
/// use traxel::Tensor;
///
/// let matrix = Tensor::new(&[1f32, 2.0, 3.0, 4.0], [2, 2]);
/// let row = Tensor::from(vec![10f32, 20.0]);
/// let y = (&matrix + &row) * 2;
/// assert_eq!(y.shape(), [2, 2]);
/// assert_eq!(y.to_vec::<f32>()?, [22.0, 44.0, 26.0, 48.0]);
/// # Ok::<(), traxel::Error>(())
/// ```
///
/// Ops return no `Result`. One that fails gives a *poisoned* tensor, which later ops pass on;
/// the error comes back when that is read, or from the enclosing `jit` call.
///
/// Nothing changes a tensor, so the compiler warns of a result that is dropped:
///
/// ```compile_fail
/// #![deny(unused_must_use)]
/// # let x = traxel::Tensor::arange(3);
/// x.at(0).set(1);
/// ```
#[derive(Clone)]
#[must_use = "a tensor never changes: each op, `at(..).set` too, gives a new one"]
pub struct Tensor {
    node: Arc<Node>,
    /// Whether it came from Rust scalars alone, and so takes the type of what it meets.
    weak: bool,
}

struct Node {
    shape: Shape,
    value: Value,
    /// Of a traced value, it is known only for an argument or a result of `device_put`.
    sharding: Option<Sharding>,
    /// Set for an array that was computed from Rust floats.
    deferred: OnceLock<Arc<Deferred>>,
}

pub(crate) enum Value {
    /// One element on the host, which becomes a constant in a program. The second field is its
    /// value before rounding to its type.
    Scalar(Literal, Scalar),
    Array(Array),
    Traced(Traced),
    /// A type with no data.
    Placeholder,
    Poison(Error),
}

impl Tensor {
    /// An array of `values` in row-major order.
    #[track_caller]
    pub fn new<T: Element>(values: &[T], shape: impl IntoShape) -> Tensor {
        attempt(&[], || {
            let ty = Type::new(T::DTYPE, &shape.into_shape()?);
            fills(
                &ty,
                ty.addressable_bytes()? / size_of::<T>(),
                values.len(),
                "values",
            )?;
            Ok(Tensor::literal(Literal::from_slice(values, &ty.shape)))
        })
    }

    /// An array with no axes, of exactly `value`'s type.
    pub fn scalar<T: Element>(value: T) -> Tensor {
        Tensor::literal(Literal::from_slice(&[value], &[]))
    }

    /// An array from its elements' bytes, in row-major order and the machine's byte order.
    #[track_caller]
    pub fn from_bytes(bytes: impl AsRef<[u8]>, shape: impl IntoShape, dtype: DType) -> Tensor {
        attempt(&[], || {
            let bytes = bytes.as_ref();
            let ty = Type::new(dtype, &shape.into_shape()?);
            fills(&ty, ty.addressable_bytes()?, bytes.len(), "bytes")?;
            let bytes: Arc<[u8]> = match dtype {
                DType::Bool => bytes.iter().map(|&byte| u8::from(byte != 0)).collect(),
                _ => bytes.into(),
            };
            Ok(Tensor::literal(Literal::from_bytes(ty, bytes)))
        })
    }

    /// A shape and type with no data, for tracing and compiling a function without its inputs.
    #[track_caller]
    pub fn placeholder(shape: impl IntoShape, dtype: DType) -> Tensor {
        attempt(&[], || {
            let ty = Type::new(dtype, &shape.into_shape()?);
            ty.addressable_bytes()?;
            Ok(Tensor::of(ty, Value::Placeholder))
        })
    }

    /// The sizes of its axes.
    pub fn shape(&self) -> &Shape {
        // What is computed from the sizes of a failed tensor follows from its failure.
        if let Value::Poison(error) = self.value() {
            trace::record(error.clone());
        }
        &self.node.shape
    }

    /// The size of one axis; a negative one counts from the last. If there is no such axis this
    /// gives 1, and the enclosing trace fails.
    ///
    /// # Panics
    /// Outside a trace, if there is no such axis.
    #[track_caller]
    pub fn dim(&self, axis: isize) -> usize {
        self.sizes_or(
            1,
            resolve_axis(axis, self.rank()).map(|axis| self.shape()[axis]),
        )
    }

    /// The shape as an array, to destructure. If there are not `N` axes this gives ones, and the
    /// enclosing trace fails.
    ///
    /// # Panics
    /// Outside a trace, if there are not `N` axes.
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> [usize; N] {
        let wrong = |_| {
            Error::mismatch(format!(
                "expected {N} axes, but the tensor is {}",
                self.ty()
            ))
            .help("reshape it first; inside `vmap` or `scan` it lacks the axis that they run over")
        };
        self.sizes_or([1; N], self.shape()[..].try_into().map_err(wrong))
    }

    #[track_caller]
    fn sizes_or<T>(&self, fallback: T, sizes: Result<T>) -> T {
        if self.shape().known {
            trace::or_fail(sizes, fallback)
        } else {
            fallback
        }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.shape().ty.count()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.ty().dtype
    }

    /// The devices that hold it, or a part of it. There are none for data not yet used on one.
    pub fn devices(&self) -> Vec<usize> {
        if let Value::Array(array) = self.value() {
            array.devices()
        } else {
            Vec::new()
        }
    }

    /// How it lies on a mesh, if it is on one. Inside a trace that is known only of arguments and
    /// results of `sharding::device_put`: XLA chooses for the rest.
    pub fn sharding(&self) -> Option<&Sharding> {
        self.node.sharding.as_ref()
    }

    /// Waits until it has been computed, and reports the failure if it could not be.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        match self.value() {
            Value::Array(array) => array.wait(),
            _ => self.read().map(drop),
        }
    }

    /// Moves it to the first device now, and not at its first use, and frees the host's copy.
    /// Unlike `device_put`, this leaves it free to go to any mesh.
    ///
    /// ```
    /// let x = traxel::Tensor::from(vec![1f32, 2.0]);
    /// x.upload()?;
    /// assert!(x.sharding().is_none());
    /// assert!(x.reshape([3]).upload().is_err());
    /// # Ok::<(), traxel::Error>(())
    /// ```
    pub fn upload(&self) -> Result<()> {
        match self.value() {
            Value::Array(array) if self.sharding().is_none() => array.upload(self.ty()),
            _ => self.check(),
        }
    }

    /// Its elements in row-major order, cast to `T` if they have another type.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.read()?.to_vec())
    }

    /// Its only element, cast to `T` if it has another type.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        if self.size() != 1 {
            let error = Error::mismatch(format!("item needs one element, but has {}", self.ty()));
            return Err(error
                .help("read them all with `to_vec`, or reduce them first")
                .at(&trace::here()));
        }
        Ok(self.to_vec()?[0])
    }

    /// Its elements' bytes, as [`Tensor::from_bytes`] takes them.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.read()?.bytes().to_vec())
    }

    /// Raises `error` as a failed op does: the result is a poisoned tensor, and any enclosing `jit`
    /// call fails. If this tensor is poisoned already, its earlier error is raised instead.
    ///
    /// The error reports the caller's line, or inside [`layer`](crate::layer) the line that called
    /// the layer. Use this for shapes, types and settings, which are known while tracing. For a
    /// condition on the elements, use [`checked`](Tensor::checked).
    ///
    /// ```
    /// use traxel::{Error, ErrorKind, Tensor, layer};
    ///
    /// #[track_caller]
    /// fn pairs(x: &Tensor) -> Tensor {
    ///     layer("pairs", || {
    ///         if x.size() % 2 == 1 {
    ///             let title = format!("cannot pair {} elements", x.size());
    ///             return x.fail(Error::new(ErrorKind::Type, title).help("pad the input"));
    ///         }
    ///         x.reshape([-1, 2])
    ///     })
    /// }
    ///
    /// let error = pairs(&Tensor::arange(3)).sum(..).wait().unwrap_err().to_string();
    /// assert!(error.starts_with("cannot pair 3 elements"));
    /// assert!(error.ends_with(", in pairs\n  help: pad the input"));
    /// ```
    #[track_caller]
    pub fn fail(&self, error: Error) -> Tensor {
        attempt(&[self], || Err(error))
    }

    /// The error that poisoned this tensor, if any. Unlike [`wait`](Tensor::wait), it also works
    /// while tracing, and does not wait for the device.
    pub fn failure(&self) -> Option<Error> {
        self.check().err()
    }
}

/// For traxel's own crates.
#[doc(hidden)]
impl Tensor {
    /// An array whose bytes `fill` writes in place. A `bool` must be 0 or 1.
    pub fn filled(
        shape: &[usize],
        dtype: DType,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Tensor> {
        let ty = Type::new(dtype, shape);
        ty.addressable_bytes()?;
        Literal::filled(ty, fill).map(Tensor::literal)
    }

    /// Gives `take` its bytes in parts of whole elements, without a copy of them all.
    #[track_caller]
    pub fn read_in_parts(&self, mut take: impl FnMut(&[u8])) -> Result<()> {
        match self.value() {
            Value::Array(array) => array.read_in_parts(self.ty(), take),
            _ => self.read().map(|literal| take(literal.bytes())),
        }
    }

    pub fn is_placeholder(&self) -> bool {
        matches!(self.value(), Value::Placeholder)
    }

    pub fn is_weak(&self) -> bool {
        self.weak
    }

    pub fn with_weak(&self, weak: bool) -> Tensor {
        self.clone().into_weak(weak)
    }

    /// Whether the two are clones of one.
    pub fn is_same(&self, other: &Tensor) -> bool {
        self.identity() == other.identity()
    }
}

fn fills(ty: &Type, needed: usize, given: usize, unit: &str) -> Result<()> {
    if needed == given {
        return Ok(());
    }
    Err(Error::mismatch(format!(
        "{ty} takes {needed} {unit}, but {given} were given"
    ))
    .help("give a shape that matches the data"))
}

impl Tensor {
    pub(crate) fn of(ty: Type, value: Value) -> Tensor {
        Tensor::sharded(ty, value, None)
    }

    pub(crate) fn sharded(ty: Type, value: Value, sharding: Option<Sharding>) -> Tensor {
        let shape = Shape {
            ty,
            known: !matches!(value, Value::Poison(_)),
        };
        Tensor {
            node: Arc::new(Node {
                shape,
                value,
                sharding,
                deferred: OnceLock::new(),
            }),
            weak: false,
        }
    }

    /// A traced value or a placeholder that has just been made, with its sharding.
    pub(crate) fn known_as(mut self, sharding: Option<&Sharding>) -> Tensor {
        if let Some(node) = Arc::get_mut(&mut self.node) {
            node.sharding = sharding.cloned();
        }
        self
    }

    pub(crate) fn literal(literal: Literal) -> Tensor {
        let ty = literal.ty().clone();
        if ty.rank() > 0 {
            return Tensor::of(ty, Value::Array(Array::on_host(literal)));
        }
        let exact = literal.get(0);
        Tensor::of(ty, Value::Scalar(literal, exact))
    }

    /// A Rust scalar: it acts as `dtype` alone, and gives its whole value to a wider type.
    pub(crate) fn weak_scalar(value: Scalar, dtype: DType) -> Tensor {
        let value = Value::Scalar(Literal::scalar(dtype, value), value);
        Tensor::of(Type::scalar(dtype), value).with_weak(true)
    }

    pub(crate) fn value(&self) -> &Value {
        &self.node.value
    }

    pub(crate) fn ty(&self) -> &Type {
        &self.node.shape.ty
    }

    pub(crate) fn into_weak(self, weak: bool) -> Tensor {
        Tensor { weak, ..self }
    }

    /// How it would be made in `f64`, if it is an array that comes from Rust floats.
    pub(crate) fn deferred(&self) -> Option<&Arc<Deferred>> {
        self.node.deferred.get().filter(|_| self.weak)
    }

    pub(crate) fn defer(&self, deferred: Deferred) {
        self.node.deferred.get_or_init(|| deferred.into());
    }

    pub(crate) fn as_literal(&self) -> Option<&Literal> {
        if let Value::Scalar(literal, _) = self.value() {
            Some(literal)
        } else {
            None
        }
    }

    pub(crate) fn exact(&self) -> Option<Scalar> {
        if let Value::Scalar(_, exact) = self.value() {
            Some(*exact)
        } else {
            None
        }
    }

    /// The error that poisoned it, if any.
    pub(crate) fn check(&self) -> Result<()> {
        if let Value::Poison(error) = self.value() {
            Err(error.clone())
        } else {
            Ok(())
        }
    }

    /// A placeholder that is as weak as this, of a type made from this one's. Poison stays.
    pub(crate) fn stand_in(&self, ty: impl FnOnce(&Type) -> Type) -> Tensor {
        match self.check() {
            Ok(()) => {
                let ty = ty(self.ty());
                let sharding = self
                    .sharding()
                    .filter(|_| ty.shape == self.ty().shape)
                    .cloned();
                Tensor::sharded(ty, Value::Placeholder, sharding).into_weak(self.weak)
            }
            Err(_) => self.clone(),
        }
    }

    /// The same for all clones, and for no other live tensor.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.node).addr()
    }

    pub(crate) fn is_traced(&self) -> bool {
        matches!(self.value(), Value::Traced(_))
    }

    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.node) > 1
    }

    /// Its value on the host.
    #[track_caller]
    pub(crate) fn read(&self) -> Result<Literal> {
        match self.value() {
            Value::Scalar(literal, _) => Ok(literal.clone()),
            Value::Array(array) => array.read(self.ty()),
            Value::Traced(traced) => Err(trace::record(
                traced.unreadable(self.ty()).at(&trace::here()),
            )),
            Value::Placeholder => Err(Error::new(ErrorKind::Trace, "a placeholder has no data")
                .note(format!("it stands for an array of type {}", self.ty()))
                .help("it can be traced and compiled with; to run or read, use a real tensor")
                .at(&trace::here())),
            Value::Poison(error) => Err(error.clone()),
        }
    }
}
