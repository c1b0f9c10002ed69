//! Arrays on the host: constants in programs, and the interpreter's values.

use crate::dtype::with_element;
use crate::{DType, Element, Scalar, Type};
use std::fmt;
use std::sync::Arc;

/// A row-major array on the host. Equality is bitwise, so a NaN equals itself and 0 is not -0.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Literal {
    ty: Type,
    bytes: Arc<[u8]>,
}

impl Literal {
    /// An array of `ty` from its bytes in native order. Panics if their number is wrong.
    pub fn from_bytes(ty: Type, bytes: impl Into<Arc<[u8]>>) -> Literal {
        let bytes = bytes.into();
        assert_eq!(Some(bytes.len()), ty.bytes(), "the bytes do not fill {ty}");
        Literal { ty, bytes }
    }

    /// An array whose bytes `fill` writes in place, over zeros. Panics if `ty` has too many.
    pub fn filled<E>(
        ty: Type,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Literal, E> {
        let mut bytes = bytemuck::zeroed_arc_slice(ty.bytes().expect("its size fits in memory"));
        fill(Arc::get_mut(&mut bytes).expect("it is new"))?;
        Ok(Literal { ty, bytes })
    }

    /// Its bytes, for one who keeps them.
    pub fn shared_bytes(&self) -> &Arc<[u8]> {
        &self.bytes
    }

    /// An array from its elements. Panics if their number is wrong.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Literal {
        Literal::from_bytes(
            Type::new(T::DTYPE, shape),
            bytemuck::cast_slice::<T, u8>(values),
        )
    }

    /// An array from values that are each cast to its element type. Panics if their number is
    /// wrong.
    pub fn from_scalars(ty: Type, values: impl IntoIterator<Item = Scalar>) -> Literal {
        with_element!(ty.dtype, T => {
            let values: Vec<T> = values.into_iter().map(T::from_scalar).collect();
            Literal::from_slice(&values, &ty.shape)
        })
    }

    /// An array with no axes.
    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Literal {
        Literal::from_scalars(Type::scalar(dtype), [value.into()])
    }

    /// The element type and shape.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// The elements' bytes, in native order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The element at a row-major position.
    pub fn get(&self, index: usize) -> Scalar {
        let size = self.ty.dtype.size();
        let bytes = &self.bytes[index * size..][..size];
        with_element!(self.ty.dtype, T => T::from_bytes(bytes).to_scalar())
    }

    /// The elements in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.ty.count()).map(|index| self.get(index))
    }

    /// The elements in row-major order, cast to `T`.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        if T::DTYPE == self.ty.dtype {
            self.bytes
                .chunks_exact(size_of::<T>())
                .map(T::from_bytes)
                .collect()
        } else {
            self.scalars().map(T::from_scalar).collect()
        }
    }

    /// The shortest text that reads back as the element at a row-major position.
    pub fn show(&self, index: usize) -> String {
        match (self.ty.dtype, self.get(index)) {
            (DType::Bool, value) => bool::from_scalar(value).to_string(),
            (_, Scalar::Int(value)) => value.to_string(),
            (DType::F64, Scalar::Float(value)) => format!("{value:?}"),
            (_, Scalar::Float(value)) => format!("{:?}", value as f32),
            (DType::C128, Scalar::Complex(re, im)) => format!("({re:?}, {im:?})"),
            (_, Scalar::Complex(re, im)) => format!("({:?}, {:?})", re as f32, im as f32),
        }
    }

    /// The scalar that every element equals bit for bit, if there is an element.
    pub(crate) fn as_splat(&self) -> Option<Literal> {
        let mut elements = self.bytes().chunks_exact(self.ty().dtype.size());
        let first = elements.next()?;
        let scalar = || Literal::from_bytes(self.ty().with_shape(&[]), first);
        elements.all(|element| element == first).then(scalar)
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<_> = (0..self.ty.count()).map(|index| self.show(index)).collect();
        write!(f, "{} {{{}}}", self.ty, values.join(", "))
    }
}
