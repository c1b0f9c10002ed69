//! Against what scripts/peers/torch_gpt2.py recorded from transformers.

use serde_json::{Value, from_value};
use traxel::Step;

use super::*;

#[test]
#[ignore = "it downloads pretrained weights"]
fn pretrained_gpt2_agrees_with_transformers() {
    let recorded: Value = include_str!("transformers.json").parse().unwrap();
    let floats = |name: &str| Tensor::from(from_value::<Vec<f32>>(recorded[name].clone()).unwrap());
    let gap = |x: Tensor, name: &str| {
        (x.flatten(0) - floats(name))
            .abs()
            .max(..)
            .item::<f32>()
            .unwrap()
    };
    let prompt = words()
        .unwrap()
        .encode(PROMPT, false)
        .unwrap()
        .get_ids()
        .to_vec();
    assert_eq!(recorded["prompt"], Value::from(prompt.clone()));
    let model = Gpt2::load().unwrap();
    let tokens = Tensor::from(prompt).cast(DType::I32).expand_dims(0);

    let logits = jit(|tokens| model.logits(&tokens).slice(-1, Step(.., 997))).call(tokens.clone());
    assert!(gap(logits.unwrap(), "logits") < 1e-3);
    assert_eq!(
        gap(
            jit(generate).call((model.clone(), tokens.clone())).unwrap(),
            "generated"
        ),
        0.0
    );

    let fine_tune = jit(fine_tune).donate([0]);
    let (model, before) = fine_tune.call((model, tokens.clone())).unwrap();
    let after = fine_tune.call((model, tokens)).unwrap().1;
    assert!(gap(traxel::stack([before, after], 0), "losses") < 1e-3);
}
