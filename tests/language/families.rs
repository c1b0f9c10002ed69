//! Each family's arithmetic, on made-up weights.

use serde_json::{Value, json};
use traxel::language::{Decoder, Encoder, GenerateOptions, Generator, LoadOptions};
use traxel::{DType, Tensor, grad, jit, random, tree, weights};

use crate::common::*;

fn cases(kind: &str) -> impl Iterator<Item = (&String, &Value)> {
    TINY[kind].as_object().unwrap().iter()
}

fn row() -> Tensor {
    Tensor::new(&tokens(40), [1, 40])
}

#[test]
fn every_decoder_has_transformers_logits_and_loss() {
    for (name, case) in cases("decoders") {
        let decoder = Decoder::load(folder(case, json!({}))).unwrap();
        let both = jit(|tokens| (decoder.logits(&tokens), decoder.loss(&tokens)));
        let (logits, loss) = both.call(row()).unwrap();
        assert_sample(&logits, 71, &case["logits"], 1e-4, name);
        assert_sample(&loss.reshape([1]), 1, &json!([case["loss"]]), 1e-5, name);
    }
}

#[test]
fn every_decoder_generates_transformers_tokens_for_unequal_prompts() {
    for (name, case) in cases("decoders") {
        let decoder = Decoder::load(folder(case, json!({}))).unwrap();
        let mut generator = Generator::new(decoder, GenerateOptions::new().max_tokens(NEW_TOKENS));
        let rows = generator.generate(&[3, 40].map(tokens)).unwrap();
        assert_eq!(rows, [3, 40].map(|it| generated(name, it)), "{name}");
    }
}

#[test]
fn every_encoder_has_transformers_features_with_padding() {
    for (name, case) in cases("encoders") {
        let encoder = Encoder::load(folder(case, json!({}))).unwrap();
        let rows = Tensor::new(&[tokens(20), tokens(13), vec![1; 7]].concat(), [2, 20]);
        let features = jit(|rows| {
            // As floats, a mask must not be taken for a bias.
            let mask = Tensor::arange(20).less(Tensor::new(&[20, 13], [2, 1]));
            let mask = mask.cast(DType::F32);
            let types = Tensor::arange(20).greater_equal(9).cast(DType::I32);
            let features = match name.as_str() {
                "bert" => encoder.features_of_pairs(&rows, &types, Some(&mask)),
                _ => encoder.features(&rows, Some(&mask)),
            };
            features * mask.expand_dims(-1)
        });
        let features = features.call(rows).unwrap();
        assert_sample(&features, 23, &case["features"], 1e-4, name);

        // This row has every class of MPNet's offsets.
        let long = jit(|row| encoder.features(&row, None));
        let long = long.call(Tensor::new(&tokens(150), [1, 150])).unwrap();
        assert_sample(&long, 97, &case["long"], 1e-4, name);
    }
}

#[test]
fn a_head_in_the_file_wins_over_tying_and_a_copy_is_dropped() {
    let case = &TINY["decoders"]["llama"];
    let tied = folder(case, json!({ "tie_word_embeddings": true }));
    let decoder = Decoder::load(&tied).unwrap();
    let logits = jit(|tokens| decoder.logits(&tokens)).call(row()).unwrap();
    assert_sample(&logits, 71, &case["logits"], 1e-4, "llama");

    let mut all = tensors(case);
    all.insert(
        "lm_head.weight".into(),
        all["model.embed_tokens.weight"].clone(),
    );
    weights::save(&all, tied.path().join("model.safetensors")).unwrap();
    assert!(Decoder::load(&tied).unwrap().lm_head.is_none());
}

#[test]
fn weights_have_the_configs_type_unless_another_is_asked_for() {
    let folder = decoder_folder("gemma", json!({ "torch_dtype": "bfloat16" }));
    let decoder = Decoder::load(&folder).unwrap();
    assert_eq!(decoder.layers[0].self_attn.key.weight.dtype(), DType::Bf16);
    let logits = jit(|tokens| decoder.logits(&tokens)).call(row()).unwrap();
    let expected = &TINY["decoders"]["gemma"]["logits"];
    assert_sample(&logits, 71, expected, 1e-1, "gemma");

    let as_type = |dtype| Decoder::load_with(&folder, &LoadOptions::new().dtype(dtype));
    let wide = as_type(DType::F32).unwrap();
    assert_eq!(wide.embed_tokens.weight.dtype(), DType::F32);
    assert_refused(as_type(DType::I32), "cannot keep weights in i32");
}

#[test]
fn the_gradient_through_experts_is_that_of_finite_differences() {
    let folder = decoder_folder("qwen2_moe", json!({ "dtype": "float64" }));
    let decoder = Decoder::load(folder).unwrap();
    let slopes = jit(|it: Decoder| {
        let along = |t: Tensor| {
            let mut size = 0.0;
            let moved = tree::map(&it, |leaf| {
                size += 1.0;
                leaf + (leaf * size).sin() * &t
            });
            moved.loss(&row())
        };
        let at = |t: f64| Tensor::from(vec![t]).index(0);
        let difference = (along(at(1e-7)) - along(at(-1e-7))) / 2e-7;
        traxel::stack([grad(along)(at(0.0)), difference], 0)
    });
    let slopes = slopes.call(decoder).unwrap().to_vec::<f64>().unwrap();
    assert!((slopes[0] / slopes[1] - 1.0).abs() < 1e-5, "{slopes:?}");
}

#[test]
fn adapters_keep_their_paths_and_load_from_their_file() {
    let folder = decoder_folder("llama", json!({}));
    let base = Decoder::load(&folder).unwrap();
    let adapted = base.clone().with_lora(&random::key(0), 3);
    let adapters = tree::select(&adapted, "*.lora.*").unwrap();
    // Earlier releases' runs and adapters have these paths.
    assert_eq!(adapters.len(), 8);
    assert_eq!(
        adapters["layers.1.self_attn.query.lora.down"].shape(),
        [48, 3]
    );
    assert_eq!(
        adapters["layers.0.self_attn.value.lora.up"].shape(),
        [3, 32]
    );

    let trained = tree::map(&adapters, |leaf| leaf + 0.25);
    let path = folder.path().join("adapters.safetensors");
    weights::save(&trained, &path).unwrap();
    let loss = jit(|it: Decoder| it.loss(&row()));
    let loss = |decoder| loss.call(decoder).unwrap().item::<f32>().unwrap();
    let expected = loss(tree::replace(&adapted, &trained));
    assert_ne!(expected, loss(adapted));
    assert_eq!(loss(base.with_lora_from(&path).unwrap()), expected);

    let other = Decoder::load(decoder_folder("qwen2", json!({}))).unwrap();
    assert_refused(other.with_lora_from(&path), "lora.up");
}

#[test]
fn tokens_that_do_not_fit_are_refused() {
    let decoder = Decoder::load(decoder_folder("gpt2", json!({}))).unwrap();
    let logits = |tokens| jit(|tokens| decoder.logits(&tokens)).call(tokens);
    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::I32);
    assert_refused(logits(zeros(&[5])), "i32[5] are no rows of tokens");
    assert_refused(logits(zeros(&[1, 601])), "the model has 600 positions");
    let past_the_table = jit(|tokens| {
        let mut caches = decoder.caches(1, 700);
        [(); 2].map(|()| decoder.extend(&tokens, &mut caches))
    });
    assert_refused(past_the_table.call(zeros(&[1, 301])), "none numbered 600");

    let encoder = Encoder::load(folder(&TINY["encoders"]["roberta"], json!({}))).unwrap();
    let features = jit(|tokens| encoder.features(&tokens, None));
    assert_refused(features.call(zeros(&[1, 599])), "has 598 positions");
}
