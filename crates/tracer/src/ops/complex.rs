//! Complex numbers from their parts, and back. Real numbers count as complex ones with no imaginary
//! part.

use super::binary::align;
use super::promote::{common, inexact, require};
use super::unary::unary_methods;
use super::{emit, op};
use crate::Tensor;
use traxel_ir::{Domain, Op};

unary_methods! {
    /// The real part.
    real(x) if x.dtype().is_complex() { emit(Op::Real, &[x]) } else { Ok(x.clone()) };
    /// The imaginary part.
    imag(x) if x.dtype().is_complex() { emit(Op::Imag, &[x]) } else { Ok(x.zeros_like()) };
    /// The complex conjugate.
    conj(x) match x.dtype().is_complex() {
        true => Ok(Tensor::complex(x.real(), -x.imag())),
        false => Ok(x.clone()),
    };
    /// The angle from the positive real axis, from -π to π.
    angle(x) Ok(x.imag().atan2(x.real()));
    /// The conjugate transpose of the matrices in the last two axes.
    adjoint(x) Ok(x.swap_axes(-1, -2).conj());
}

impl Tensor {
    /// The complex numbers with these parts.
    ///
    /// ```
    /// use traxel::{Complex, Tensor};
    ///
    /// let z = Tensor::complex(Tensor::scalar(3f32), Tensor::scalar(4f32));
    /// assert_eq!(z.conj().imag().item::<f32>()?, -4.0);
    /// assert_eq!((&z * &z).item::<Complex<f32>>()?, Complex::new(-7.0, 24.0));
    /// # Ok::<(), traxel::Error>(())
    /// ```
    #[track_caller]
    pub fn complex(real: impl Into<Tensor>, imag: impl Into<Tensor>) -> Tensor {
        let real = real.into();
        let imag = imag.into();
        op("complex", &[&real, &imag], || {
            let (dtype, weak) = inexact(common(&[&real, &imag]));
            require(Domain::Float, dtype)?;
            let [real, imag] = align(&real, &imag, (dtype.widened(), weak))?;
            emit(Op::Complex, &[&real, &imag])
        })
    }

    /// `|x|²`, with no root and no kink.
    pub(crate) fn power(&self) -> Tensor {
        if self.dtype().is_complex() {
            self.real().square() + self.imag().square()
        } else {
            self.square()
        }
    }
}

/// `-i f(i z)`, which makes a hyperbolic function a circular one.
pub(super) fn turned(z: &Tensor, f: fn(&Tensor) -> Tensor) -> Tensor {
    let y = f(&Tensor::complex(-z.imag(), z.real()));
    Tensor::complex(y.imag(), -y.real())
}

/// `log(z + sqrt(z² + 1))`, on the side where the two do not cancel.
pub(super) fn asinh(z: &Tensor) -> Tensor {
    let is_left = (1 / z.real().stop_gradient()).less(0);
    let z = is_left.select(-z, z);
    let re = z.real();
    let im = z.imag();
    let root = Tensor::complex(1 - &im, &re).sqrt() * Tensor::complex(1 + &im, -&re).sqrt();
    let y = (&z + &z * (&z / (1 + root))).log1p();
    is_left.select(-&y, &y)
}

/// Kahan's form (1987), by parts, which keeps the sign of a zero and so the side of a cut.
pub(super) fn acos(z: &Tensor) -> Tensor {
    let [below, above] = [
        Tensor::complex(1 - z.real(), -z.imag()),
        Tensor::complex(1 + z.real(), z.imag()),
    ]
    .map(|it| it.sqrt());
    Tensor::complex(
        2 * below.real().atan2(above.real()),
        (above.conj() * below).imag().asinh(),
    )
}

/// Kahan's form, as for [`acos`].
pub(super) fn acosh(z: &Tensor) -> Tensor {
    let [below, above] = [-1, 1].map(|it| Tensor::complex(z.real() + it, z.imag()).sqrt());
    Tensor::complex(
        (below.conj() * &above).real().asinh(),
        2 * below.imag().atan2(above.real()),
    )
}
