//! Loops, branches, and calls with rules of their own.

use crate::case::{Op, op};
use traxel::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("scan", |[c, xs]| scan(c.clone(), xs.clone(), step)),
        op("scan/captured", |[c, w]| {
            Scan::new()
                .length(3)
                .apply(c.clone(), (), |c, ()| step(c, w.clone()))
        }),
        op("scan/weak carry", |[xs]| {
            scan(Tensor::from(0.0), xs.clone(), step)
        }),
        op("scan, reverse", |[c, xs]| {
            Scan::new().reverse(true).apply(c.clone(), xs.clone(), step)
        }),
        op("scan, unrolled", |[c, xs]| {
            Scan::new().unroll(2).apply(c.clone(), xs.clone(), step)
        }),
        op("map", |[xs, w]| map(xs.clone(), |x| x.dot(w).sin())),
        op("while_loop", |[x]| doubled(x)),
        op("while_loop/no steps", |[x]| doubled(x)),
        op("fori_loop", |[x]| fori_loop(1, 4, x.clone(), bent)),
        op("fori_loop/no steps", |[x]| fori_loop(4, 1, x.clone(), bent)),
        op("fori_loop, traced bounds", |[n, x]| {
            fori_loop(0, n, x.clone(), bent)
        }),
        op("cond", |[c, x, y]| cond(c, || x * y, || x.sin())),
        op("switch", |[i, x]| {
            switch(i, [&|| x.exp(), &|| x * 2, &|| x.sin()])
        }),
        op("checkpoint", |[x, w]| {
            checkpoint(|x: Tensor| (x * w).sin().exp())(x.clone())
        }),
        op("custom_jvp", |[x]| steep(x)),
        op("custom_jvp/in scan", |[xs]| map(xs.clone(), |x| steep(&x))),
        op("custom_vjp", |[x]| clipped(x)),
        op("custom_vjp/in vmap", |[xs]| {
            vmap(|x| clipped(&x))(xs.clone())
        }),
        op("jit", |[x, w]| {
            jit(|x: Tensor| (x * w).sin()).apply(x.clone())
        }),
        op("vmap", |[x, w]| {
            Vmap::new(|x: Tensor| x.outer(w))
                .in_axes(1)
                .out_axes(-1)
                .apply(x.clone())
        }),
        op("grad", |[x]| grad(|x: Tensor| x.sin().prod(..))(x.clone())),
        op("jvp", |[x, t]| {
            jvp(|x| x.tanh().square(), x.clone(), t.clone())
        }),
        op("vjp", |[x, g]| {
            vjp(|x| nn::softmax(&x, 0), x.clone()).1(g.clone())
        }),
        op("jacfwd", |[x]| {
            jacfwd(|x: Tensor| x.sin() * x.sum(..))(x.clone())
        }),
        op("jacrev", |[x]| {
            jacrev(|x: Tensor| x.exp().sum(0))(x.clone())
        }),
        op("hessian", |[x]| {
            hessian(|x: Tensor| nn::softplus(&x).prod(..))(x.clone())
        }),
    ]
}

fn step(carry: Tensor, x: Tensor) -> (Tensor, Tensor) {
    ((&carry + &x).tanh(), carry * x)
}

fn doubled(x: &Tensor) -> Tensor {
    while_loop(
        x.clone(),
        |x| (x * x).sum(..).less(50),
        |x| &x * 2 + x.sin(),
    )
}

fn bent(i: Tensor, x: Tensor) -> Tensor {
    x.sin() * (i + 1)
}

fn steep(x: &Tensor) -> Tensor {
    custom_jvp(|x: Tensor| x.sin(), |x, t| (x.sin(), t * x * 3))(x.clone())
}

fn clipped(x: &Tensor) -> Tensor {
    custom_vjp(
        |x: Tensor| x.sin(),
        |x| (x.sin(), x),
        |x, g| (g * x).clip(-1, 1),
    )(x.clone())
}
