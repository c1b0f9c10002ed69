//! A user's layer, written with public API alone, fails as traxel's own layers do.

use crate::common::*;
use traxel::layers::GroupNorm;
use traxel::{Error, ErrorKind, Tensor, grad, jit, layer};

/// Refuses what a `GroupNorm` of two groups refuses, in the same words.
#[track_caller]
fn users_norm(x: &Tensor) -> Tensor {
    layer("group_norm", || {
        if x.rank() < 2 || x.dim(-1) % 2 == 1 {
            let title = format!("{:?} has no batch of channels in 2 groups", x.shape());
            let help = "put the channels last, in a multiple of the groups";
            return x.fail(Error::new(ErrorKind::Type, title).help(help));
        }
        x.tanh()
    })
}

const USERS_LINE: u32 = line!() + 2;
fn users_loss(x: Tensor) -> Tensor {
    users_norm(&x).sum(..)
}

const OUR_LINE: u32 = line!() + 2;
fn our_loss(x: Tensor) -> Tensor {
    GroupNorm::new(2, 4).forward(&x).sum(..)
}

/// The error of `loss` when run eagerly, under `jit`, under `grad` and under both.
fn errors(loss: fn(Tensor) -> Tensor, x: &Tensor) -> [Error; 4] {
    [
        loss(x.clone()).wait().unwrap_err(),
        jit(loss).call(x.clone()).unwrap_err(),
        grad(loss)(x.clone()).wait().unwrap_err(),
        jit(grad(loss)).call(x.clone()).unwrap_err(),
    ]
}

#[test]
fn a_users_error_has_the_form_of_ours_and_the_callers_line() {
    start();
    for (loss, line) in [(users_loss as fn(_) -> _, USERS_LINE), (our_loss, OUR_LINE)] {
        let expected = [
            "[2,3] has no batch of channels in 2 groups".into(),
            format!("  --> {}:{line}, in group_norm", file!()),
            "  help: put the channels last, in a multiple of the groups".into(),
        ];
        for error in errors(loss, &counting(&[2, 3])) {
            assert_eq!(error.to_string(), expected.join("\n"));
            assert_eq!(error.kind(), ErrorKind::Type);
        }
    }
}

#[test]
fn an_earlier_failure_is_not_hidden_by_a_users_error() {
    start();
    for error in errors(|x| users_loss(x.reshape([4, 4])), &counting(&[2, 3])) {
        assert_says(&error, &["reshape"]);
        assert!(!error.to_string().contains("group_norm"), "{error}");
    }
}
