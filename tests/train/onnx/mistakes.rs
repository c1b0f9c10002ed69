//! The errors for a model that cannot run, and for a call that does not fit its model.

use std::collections::BTreeMap;

use traxel::{DType, ErrorKind, Tensor, Tree, jit, tree};

use super::{Case, load};
use crate::common::assert_mentions;

#[test]
fn all_that_is_unsupported_is_listed_at_once() {
    let error = load(&Case::named("unsupported").bytes).unwrap_err();
    let lines = [
        "NonZero, whose shape depends on its data: at `find`",
        "Unique, whose shape depends on its data: at `once`",
        "ConstantOfShape, whose shape depends on its data: at `fill`",
        "local.Mystery, an op that traxel lacks: at `own`",
        "Relu with `twist`: at `twist`",
        "Cast to float8e4m3fn: at `narrow`",
    ];
    assert_mentions(error, &lines);
}

#[test]
fn a_function_that_calls_itself_is_refused() {
    let error = load(&Case::named("recursive").bytes).unwrap_err();
    assert_mentions(error, &["call themselves"]);
}

fn error_of(name: &str, inputs: &impl Tree) -> traxel::Error {
    tree::wait(&Case::named(name).model().forward(inputs)).unwrap_err()
}

#[test]
fn a_wrong_input_is_named_at_the_callers_line() {
    let ids = Tensor::zeros([2, 3], DType::I64);
    let misnamed = error_of("embedding", &BTreeMap::from([("tokens", ids.clone())]));
    assert_eq!(misnamed.location().unwrap().file(), file!());
    assert_mentions(misnamed, &["no input `tokens`", "ids: i64[batch, 3]"]);
    assert_mentions(
        error_of("embedding", &ids.t()),
        &["given i64[3,2]", "symbolic"],
    );
    assert_mentions(
        error_of("embedding", &ids.cast(DType::F32)),
        &["cast it to i64"],
    );
    assert_mentions(error_of("static_input", &ids), &["2 inputs, not 1"]);
    let only_x = BTreeMap::from([("x", Tensor::zeros([2, 6], DType::F32))]);
    assert_mentions(error_of("static_input", &only_x), &["`shape` is missing"]);
}

#[test]
fn an_index_outside_its_table_is_an_error_at_its_node() {
    let error = error_of("embedding", &Tensor::new(&[0i64, 5, 1], [1, 3]));
    assert_eq!(error.kind(), ErrorKind::Check);
    assert_mentions(
        error,
        &[
            "index 5 is outside an axis of size 5",
            "--> embed, in Gather",
        ],
    );
}

#[test]
fn a_static_input_must_be_known_while_tracing() {
    let case = Case::named("static_input");
    let model = case.model();
    let passed = jit(|inputs| model.forward(&inputs)).call(case.inputs.clone());
    assert_mentions(passed.unwrap_err(), &["`shape` decides a shape", "capture"]);

    let captured = jit(|x| model.forward(&(x, case.inputs["shape"].clone())));
    case.assert_gives(&captured.call(case.inputs["x"].clone()).unwrap());

    let unfit = (case.inputs["x"].clone(), Tensor::from(vec![5, 5]));
    assert_mentions(error_of("static_input", &unfit), &["--> y, in Reshape"]);
}
