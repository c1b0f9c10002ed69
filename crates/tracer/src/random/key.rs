//! Keys, the ways to derive one from another, and the raw bits that they stand for.

use super::threefry::{counters, encrypt};
use crate::ops::IntoShape;
use crate::trace::{self, attempt, attempt_n};
use crate::transforms::fuse;
use crate::tree::{Tree, Visitor};
use crate::{DType, Error, Result, Tensor, stack};
use traxel_ir::Type;

/// The source of one array of random numbers, or of more keys.
///
/// It is a tree with one leaf, `u32[2]`, so it passes through every transform. A batch of keys,
/// `u32[..., 2]`, is for `vmap`, `scan` or `pmap` to take apart.
#[derive(Clone, Debug)]
pub struct Key(Tensor);

impl Key {
    /// The key with these words, as `jax.random.wrap_key_data`.
    #[track_caller]
    pub fn from_data(data: &Tensor) -> Key {
        Key(attempt(&[data], || {
            if data.dtype() == DType::U32 && data.shape().last() == Some(&2) {
                return Ok(data.clone());
            }
            Err(
                Error::mismatch(format!("a key's data is u32[..., 2], not {}", data.ty()))
                    .help("to make a key from a number, use `random::key` or `random::fold_in`"),
            )
        }))
    }

    /// The key's two words, as `jax.random.key_data`.
    pub fn data(&self) -> &Tensor {
        &self.0
    }

    /// Runs `f` as one op called `op`, on this key, which must be a single one, and on `operands`.
    #[track_caller]
    pub(super) fn draw<const N: usize>(
        &self,
        op: &str,
        operands: [Tensor; N],
        f: impl FnOnce(&Key, [Tensor; N]) -> Result<Tensor>,
    ) -> Tensor {
        attempt(
            &[&self.0].into_iter().chain(&operands).collect::<Vec<_>>(),
            || {
                if *self.0.ty() != Type::new(DType::U32, &[2]) {
                    return Err(Error::mismatch(format!(
                        "{op} needs one key, not {}",
                        self.0.ty()
                    ))
                    .help("a key is u32[2]: take a batch of keys apart with `vmap` or `scan`"));
                }
                let body = |(key, operands)| attempt(&[], || f(&key, operands));
                Ok(fuse((self.clone(), operands.clone()), body))
            },
        )
    }
}

impl Tree for Key {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        self.0.visit(visitor);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Key {
        Key(map(&self.0))
    }
}

/// A source of new keys, for a loop to carry. It is a tree, and `grad_mut`'s closure may draw from
/// it.
#[derive(Debug)]
pub struct Keys {
    key: Key,
    /// How many traces were open where it was made. A key from a later one would not outlive that.
    depth: usize,
}

impl Clone for Keys {
    fn clone(&self) -> Self {
        Self::new(self.key.clone())
    }
}

impl Tree for Keys {
    fn visit<'tree>(&'tree self, visitor: &mut Visitor<'tree, '_>) {
        visitor.field("key", &self.key);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Tensor) -> Tensor) -> Keys {
        Keys::new(self.key.map_leaves(map))
    }
}

impl Keys {
    /// The keys that follow from this one.
    pub fn new(key: Key) -> Self {
        Self {
            key,
            depth: trace::depth(),
        }
    }

    /// A key that it has not given before: JAX's `key, subkey = split(key)`.
    #[allow(
        clippy::should_implement_trait,
        reason = "it never ends, so it needs no `Option`"
    )]
    #[track_caller]
    pub fn next(&mut self) -> Key {
        let source = trace::here();
        let [kept, given] = trace::at(source, || trace::at_depth(self.depth, || split(&self.key)));
        self.key = kept;
        given
    }
}

/// The key for a seed. From 2^32 up, it is the one that JAX gives with `jax_enable_x64`.
pub fn key(seed: u64) -> Key {
    Key(Tensor::new(&[(seed >> 32) as u32, seed as u32], [2]))
}

/// `N` new keys, to destructure.
///
/// ```
/// use traxel::{DType, random};
///
/// let draw = |key: &random::Key| random::uniform(key, [], DType::F32).item::<f32>();
/// let [first, second] = random::split(&random::key(0));
/// assert_eq!(draw(&first)?, draw(&first)?);
/// assert_ne!(draw(&first)?, draw(&second)?);
/// # Ok::<(), traxel::Error>(())
/// ```
#[track_caller]
pub fn split<const N: usize>(key: &Key) -> [Key; N] {
    let Key(keys) = split_n(key, N);
    let keys: [Tensor; N] = attempt_n(&[&keys], || {
        Ok(fuse(keys.clone(), |keys| {
            std::array::from_fn(|i| keys.slice(0, i..i + 1).reshape([2]))
        }))
    });
    keys.map(Key)
}

/// The keys of [`split`] as one batch, for `vmap`, `scan` or `pmap`.
#[track_caller]
pub fn split_n(key: &Key, count: usize) -> Key {
    Key(key.draw("split", [], |key, []| {
        Ok(stack(encrypt(&key.0, counters(count)), 1))
    }))
}

/// A new key for each value of `data`, such as a step's number. Its low 32 bits count.
#[track_caller]
pub fn fold_in(key: &Key, data: impl Into<Tensor>) -> Key {
    let data: Tensor = data.into();
    let word = attempt(&[&data], || {
        if data.rank() == 0 && data.dtype().is_integer() {
            return Ok(data.cast(DType::U32));
        }
        Err(
            Error::mismatch(format!("fold_in needs one integer, not {}", data.ty()))
                .help("for a key from each of many integers, use `vmap`"),
        )
    });
    Key(key.draw("fold_in", [word], |key, [word]| {
        Ok(stack(encrypt(&key.0, [Tensor::scalar(0u32), word]), 0))
    }))
}

/// Unsigned integers, each equally likely.
#[track_caller]
pub fn bits(key: &Key, shape: impl IntoShape, dtype: DType) -> Tensor {
    key.draw("bits", [], |key, []| {
        if !dtype.is_unsigned() {
            return Err(
                Error::mismatch(format!("bits gives unsigned integers, not {dtype}"))
                    .help("ask for u8, u16, u32 or u64, or use `randint`"),
            );
        }
        let ty = Type::new(dtype, &shape.into_shape()?);
        let [high, low] = words(key, &ty)?;
        let words = match dtype {
            DType::U64 => (high.cast(dtype) << 32) | low.cast(dtype),
            _ => (high ^ low).cast(dtype),
        };
        Ok(words.reshape(&ty.shape[..]))
    })
}

/// The two `u32`s that each element of such an array is made from, as two vectors.
pub(super) fn words(key: &Key, ty: &Type) -> Result<[Tensor; 2]> {
    ty.addressable_bytes()?;
    Ok(encrypt(&key.0, counters(ty.count())))
}

/// The shape that `op` is asked for, if its parameters broadcast to it.
pub(super) fn shape_for(op: &str, shape: impl IntoShape, params: &[&Tensor]) -> Result<Vec<usize>> {
    let shape = shape.into_shape()?.to_vec();
    let fits = |param: &Tensor| {
        let mut pairs = param.shape().iter().rev().zip(shape.iter().rev());
        param.rank() <= shape.len() && pairs.all(|(&from, &to)| from == 1 || from == to)
    };
    match params.iter().find(|param| !fits(param)) {
        None => Ok(shape),
        Some(param) => Err(Error::mismatch(format!(
            "{op} cannot broadcast {} to {shape:?}",
            param.ty()
        ))
        .help("ask for a shape that the parameters broadcast to")),
    }
}
