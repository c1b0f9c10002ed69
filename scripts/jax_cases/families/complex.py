"""Complex numbers, through the ops that have a meaning for them."""

import jax
import jax.numpy as jnp
from inputs import DOUBLE, HALF, INTS, WAVES, V, W, Y, Z, cast, i32, inf, nan, wide
from jax import lax
from recording import op

FUNCTIONS = "exp expm1 log log1p sqrt sin cos tan tanh sinh cosh asin acos atan asinh acosh atanh exp2 log2 square reciprocal"
# With a negative zero, as in `-2j`, JAX and NumPy take different sides of a cut.
AXES = cast([2, -2, 2j, 0 - 2j, 0.5, 0 - 0.5j], "complex64")
EDGES = cast([0, complex(inf, 1), complex(1, nan), 3e30 + 4e30j], "complex64")


def acosh(z: jax.Array) -> jax.Array:
    """On the left of the plane, the derivative of JAX's own has the wrong sign."""
    return jnp.log(z + jnp.sqrt(z + 1) * jnp.sqrt(z - 1))


OPS = [
    op("complex", lax.complex, (V, W), (DOUBLE, wide(W))),
    op("real", jnp.real, Z, V, INTS),
    op("imag", jnp.imag, Z, V),
    op("conj", jnp.conj, Z, wide(Z), V),
    op("angle", jnp.angle, Z, V),
    op("adjoint", lambda z: z.mT.conj(), WAVES),
    op(
        "functions of complex numbers",
        lambda z: [
            acosh(z) if name == "acosh" else getattr(jnp, name)(z) for name in FUNCTIONS.split()
        ],
        Z,
        wide(Y),
    ),
    op(
        "functions of complex numbers/branch cuts",
        lambda z: [getattr(jnp, name)(z) for name in FUNCTIONS.split()],
        AXES,
        derivatives=False,
    ),
    op(
        "functions of complex numbers/others",
        lambda z: (abs(z), lax.rsqrt(z), lax.logistic(z), -z),
        Z,
        wide(Z),
    ),
    op(
        "functions of complex numbers/edges",
        lambda z: (abs(z), jnp.isfinite(z), jnp.isnan(z), z.astype(bool)),
        EDGES,
        derivatives=False,
    ),
    op("functions of complex numbers/sign", jnp.sign, Z, AXES * 0, derivatives=False),
    op(
        "complex arithmetic",
        lambda z, y: (z + y, z - y, z * y, z / y, z**3, z**-2, z == y),
        (Z, Y),
        (Z, DOUBLE),
        (Z, HALF),
        (Z, INTS),
    ),
    op("complex arithmetic/powers", lambda z, y: (z**y, z**0.5), (Z, Y)),
    op(
        "complex arithmetic/Rust numbers",
        lambda x: (x * (0.1 + 0.3j), jnp.exp(0.1 + 0.3j) * 0.7 * x),
        V,
        DOUBLE,
        HALF,
        INTS,
    ),
    op(
        "complex reductions",
        lambda z: (
            z.sum(0),
            z.prod(1),
            z.mean(),
            z.var(1),
            z.std(),
            jnp.linalg.norm(z),
            z.cumsum(1),
        ),
        WAVES,
    ),
    op(
        "complex products",
        lambda z, y: (z @ y.T, jnp.einsum("ij,ij", z, y), jnp.trace(z)),
        (WAVES, WAVES[::-1]),
        (wide(WAVES), WAVES.real),
    ),
    op(
        "complex indexing",
        lambda z, i: (
            z[i],
            z.at[i].add(1j),
            jnp.pad(z, (1, 0)),
            jnp.concatenate([z, z.real]),
            jnp.where(z.real > 0, z, 2),
        ),
        (Z, i32([4, 0, 4])),
    ),
    op("complex indexing/gradient", jax.grad(lambda z: abs(z * z + 1).sum()), Z),
]
