//! Keys and distributions. A key comes in as its two words.

use crate::case::{Op, op};
use traxel::DType::*;
use traxel::Tensor;
use traxel::random::*;

pub fn ops() -> Vec<Op> {
    vec![
        op("random::split", |[k]| split::<3>(&of(k))),
        op("random::split/seeds", |[]| {
            [0, 123, (1 << 32) + 5, (1 << 63) - 1].map(key)
        }),
        op("random::split_n", |[k]| {
            [4, 1, 0].map(|count| split_n(&of(k), count))
        }),
        op("random::fold_in", |[k, data]| fold_in(&of(k), data)),
        op("random::fold_in/integer", |[k]| {
            fold_in(&of(k), 4_000_000_000u32)
        }),
        op("random::bits", |[k]| bits(&of(k), [3, 3], U32)),
        op("random::bits/types", |[k]| {
            [U8, U16, U64].map(|dtype| bits(&of(k), [3], dtype))
        }),
        op("random::uniform", |[k]| uniform(&of(k), [2, 3], F32)),
        op("random::uniform/types", |[k]| {
            [F16, Bf16, F64].map(|dtype| uniform(&of(k), [5], dtype))
        }),
        op("random::uniform/shapes", |[k]| {
            (uniform(&of(k), [], F32), uniform(&of(k), [0, 2], F32))
        }),
        op("random::uniform_between", |[k, low, high]| {
            uniform_between(&of(k), low, high, [2, 5], F32)
        }),
        op("random::normal", |[k]| normal(&of(k), [2, 3], F32)),
        op("random::normal/types", |[k]| {
            [F16, Bf16, F64].map(|dtype| normal(&of(k), [5], dtype))
        }),
        op("random::normal/tails", |[k]| {
            [F32, F64].map(|dtype| extremes(normal(&of(k), [100_000], dtype)))
        }),
        op("random::truncated_normal", |[k, low, high]| {
            truncated_normal(&of(k), low, high, [2, 5], F32)
        }),
        op("random::truncated_normal/edges", |[k, low, high]| {
            truncated_normal(&of(k), low, high, [4], low.dtype())
        }),
        op("random::exponential", |[k]| {
            exponential(&of(k), [2, 3], F32)
        }),
        op("random::exponential/types", |[k]| {
            [F16, Bf16, F64].map(|dtype| exponential(&of(k), [5], dtype))
        }),
        op("random::gumbel", |[k]| gumbel(&of(k), [2, 3], F32)),
        op("random::gumbel/types", |[k]| {
            [F16, Bf16, F64].map(|dtype| gumbel(&of(k), [5], dtype))
        }),
        op("random::laplace", |[k]| laplace(&of(k), [2, 3], F32)),
        op("random::laplace/types", |[k]| {
            [F16, Bf16, F64].map(|dtype| laplace(&of(k), [5], dtype))
        }),
        op("random::logistic", |[k]| logistic(&of(k), [2, 3], F32)),
        op("random::logistic/types", |[k]| {
            [F16, Bf16, F64].map(|dtype| logistic(&of(k), [5], dtype))
        }),
        op("random::gamma", |[k, a]| {
            gamma(&of(k), a, [2, 5], a.dtype())
        }),
        op("random::loggamma", |[k, a]| loggamma(&of(k), a, [5], F32)),
        op("random::beta", |[k, a]| beta(&of(k), a, 2.0, [5], F32)),
        op("random::dirichlet", |[k, a]| dirichlet(&of(k), a, [2], F32)),
        op("random::t", |[k, a]| t(&of(k), a, [5], F32)),
        op("random::poisson", |[k, a]| poisson(&of(k), a, [6, 7])),
        op("random::binomial", |[k, n]| {
            binomial(
                &of(k),
                n.expand_dims(1),
                Tensor::from(vec![0f32, 0.1, 0.5, 0.97, 1.0, 2.0]),
                [4, 6],
                F32,
            )
        }),
        op("random::multivariate_normal", |[k, a]| {
            multivariate_normal(
                &of(k),
                &a.index(0),
                &(a.t().matmul(a) + Tensor::eye(4, F32)),
                [2],
                F32,
            )
        }),
        op("random::cauchy", |[k]| cauchy(&of(k), [2, 3], F32)),
        op("random::bernoulli", |[k, p]| bernoulli(&of(k), p, [4, 5])),
        op("random::bernoulli/scalar", |[k]| {
            bernoulli(&of(k), 0.3, [20])
        }),
        op("random::randint", |[k, low, high]| {
            randint(&of(k), low, high, [2, 5], I32)
        }),
        op("random::randint/types", |[k]| {
            [U8, I8, I16, U32, I64, U64].map(|dtype| randint(&of(k), -200, 256, [6], dtype))
        }),
        op("random::randint/whole range", |[k]| {
            randint(&of(k), 0, 1u64 << 32, [4], U32)
        }),
        op("random::categorical", |[k, x]| categorical(&of(k), x, -1)),
        op("random::categorical/first", |[k, x]| {
            categorical(&of(k), x, 0)
        }),
        op("random::permutation", |[k]| permutation(&of(k), 10)),
        op("random::permutation/sizes", |[k]| {
            [0, 1, 1625, 1626, 50_000].map(|count| permutation(&of(k), count).slice(0, ..8))
        }),
        op("random::shuffle", |[k, x]| shuffle(&of(k), x, -1)),
        op("random::choice", |[k]| {
            choice(&of(k), 7, [2, 3], &ChoiceOptions::new())
        }),
        op("random::choice/distinct", |[k]| {
            choice(&of(k), 7, [2, 3], &ChoiceOptions::new().replace(false))
        }),
        op("random::choice/weights", |[k, p]| {
            choice(&of(k), p.size(), [30], &ChoiceOptions::new().weights(p))
        }),
        op("random::choice/both", |[k, p]| {
            choice(
                &of(k),
                5,
                [4],
                &ChoiceOptions::new().weights(p).replace(false),
            )
        }),
    ]
}

fn of(words: &Tensor) -> Key {
    Key::from_data(words)
}

fn extremes(x: Tensor) -> [Tensor; 3] {
    [x.min(..), x.max(..), x.std(..)]
}
