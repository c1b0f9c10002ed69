//! What imported models compute.

use std::f64::consts::LN_2;

use traxel::{DType, Tensor, Tree, jit, random};

use super::{Case, assert_same};
use crate::common::assert_mentions;

#[test]
fn every_case_gives_onnx_runtimes_answers() {
    let cases = Case::all();
    assert!(cases.len() > 20);
    for case in cases {
        case.assert_gives(&case.model().forward(&case.inputs));
    }
}

#[test]
fn attention_is_found_among_separate_ops() {
    let case = Case::named("written_attention");
    let model = case.model();
    let forward = jit(|inputs| model.forward(&inputs));
    // The third output scales its bias too, which is left as it is.
    let ir = forward.ir(&case.inputs).unwrap();
    assert_eq!(ir.matches("= attention").count(), 2, "{ir}");
}

#[test]
fn a_symbolic_size_takes_any_value() {
    let case = Case::named("embedding");
    let model = case.model();
    assert_eq!(model.inputs()[0].to_string(), "ids: i64[batch, 3]");
    let ids = &case.inputs["ids"];
    let part = &model.forward(&ids.slice(0, 1..3))["y"];
    assert_same("rows", part, &model.forward(ids)["y"].slice(0, 1..3));
}

#[test]
fn inputs_go_by_name_or_in_order() {
    #[derive(Tree)]
    struct Inputs {
        shape: Tensor,
        x: Tensor,
    }
    let case = Case::named("static_input");
    let model = case.model();
    let x = case.inputs["x"].clone();
    // The model takes i64, which holds any i32.
    let shape = Tensor::from(vec![3, 4]);
    case.assert_gives(&model.forward(&(x.clone(), shape.clone())));
    case.assert_gives(&model.forward(&Inputs { shape, x }));
}

#[test]
fn each_value_of_a_static_input_gets_its_own_shape() {
    let model = Case::named("static_input").model();
    let flags = model.inputs().iter().map(|input| input.is_static);
    assert_eq!(Vec::from_iter(flags), [false, true]);
    let x = Tensor::zeros([2, 6], DType::F32);
    for shape in [[12, 1], [4, 3]] {
        let y = &model.forward(&(x.clone(), Tensor::from(shape.to_vec())))["y"];
        assert_eq!(y.shape(), shape.map(|size: i32| size as usize));
    }
}

#[test]
fn a_branch_goes_by_its_data() {
    let model = Case::named("branches").model();
    let ones = Tensor::ones([2, 3], DType::F32);
    assert_same("then", &model.forward(&ones)["y0"], &ones.exp());
    assert_same("else", &model.forward(&-&ones)["y0"], &ones);
}

#[test]
fn a_logarithm_of_a_sum_of_powers_keeps_its_digits() {
    // Its rows are 0, -20 and 200, 200.
    let case = Case::named("logarithms");
    let outputs = case.model().forward(&case.inputs);
    let [logs, totals] = ["y0", "y1"].map(|name| outputs[name].to_vec::<f64>().unwrap());
    let tiny = (-20f64).exp().ln_1p();
    for (found, expected) in [
        (logs[0], -tiny),
        (totals[0], tiny),
        (totals[1], 200.0 + LN_2),
    ] {
        assert!((found / expected - 1.0).abs() < 1e-5, "{found}");
    }
}

#[test]
fn a_negative_pad_can_reach_into_the_other_ends_padding() {
    let case = Case::named("overcropped");
    let y = &case.model().forward(&case.inputs)["y"];
    assert_eq!(y.to_vec::<f32>().unwrap(), [7.0]);
}

#[test]
fn dropout_draws_from_its_key() {
    let case = Case::named("dropout");
    let model = case.model();
    let drawn = |seed| {
        let outputs = model.forward_with_key(&case.inputs, &random::key(seed));
        outputs["y"].to_vec::<f32>().unwrap()
    };
    assert_eq!(drawn(0), drawn(0));
    assert_ne!(drawn(0), drawn(1));
    assert!(
        drawn(0)
            .iter()
            .all(|&it| it == 0.0 || (it - 4.0 / 3.0).abs() < 1e-6)
    );
    // A quarter of 2,000, whose deviation is 19.
    let dropped = drawn(0).iter().filter(|&&it| it == 0.0).count();
    assert!((420..580).contains(&dropped), "{dropped}");

    let error = model.forward(&case.inputs)["y"].wait().unwrap_err();
    assert_mentions(error, &["draws random numbers", "forward_with_key"]);
}
