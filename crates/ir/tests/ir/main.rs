//! The tests of the IR, in one binary, and the shorthand that they share.

mod against_jax;
mod catch_alls;
mod interpreter;
mod printer;
mod random;
mod simplifier;
mod typing;

use std::sync::Arc;
use traxel_ir::*;

/// The type written as `f32[2,3]`.
fn ty(text: &str) -> Type {
    let (name, sizes) = text.trim_end_matches(']').split_once('[').unwrap();
    let dtype = *DType::ALL
        .iter()
        .find(|dtype| dtype.to_string() == name)
        .unwrap();
    Type {
        dtype,
        shape: sizes
            .split_terminator(',')
            .map(|size| size.parse().unwrap())
            .collect(),
    }
}

/// The array written as `f32[2] 0.5 -1`.
fn array(text: &str) -> Literal {
    let mut words = text.split_whitespace();
    let ty = ty(words.next().unwrap());
    let float = ty.dtype.is_float();
    let element = |word: &str| {
        if float {
            Scalar::Float(word.parse().unwrap())
        } else {
            Scalar::Int(word.parse().unwrap())
        }
    };
    Literal::from_scalars(ty, words.map(element))
}

fn dims(sizes: &[usize]) -> Dims {
    sizes.into()
}

/// The program with parameters such as `f32[2] i32[]`.
fn program(params: &str, body: impl FnOnce(&mut Builder, &[Var]) -> Vec<Var>) -> Arc<Program> {
    let types = params.split_whitespace().map(ty);
    Arc::new(Program::build(types, |b, params| Ok(body(b, params))).unwrap())
}

fn scan(body: Arc<Program>, constants: usize, carries: usize, length: usize) -> Scan {
    Scan {
        body,
        constants,
        carries,
        length,
        reverse: false,
        unroll: 1,
    }
}

fn pmap(name: &str, size: usize, body: Arc<Program>) -> Pmap {
    Pmap {
        name: Some(name.into()),
        size,
        mapped: vec![true; body.params().len()],
        body,
        mesh: None,
    }
}

fn named(op: Collective, name: &str, size: usize) -> Op {
    Op::Collective {
        op,
        axis: Axis::Named {
            name: name.into(),
            size,
        },
    }
}

fn checkpoint(body: Arc<Program>, recomputed: bool) -> Op {
    Op::Checkpoint(Checkpoint { body, recomputed })
}

/// A rule for tests that must not ask for it.
fn no_rule() -> Rule {
    Rule::new(|| panic!("only a derivative needs the rule"))
}

fn snapshot(name: &str, text: String) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../../../snapshots/ir");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}
