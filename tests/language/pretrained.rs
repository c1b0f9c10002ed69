//! Real weights, which are downloaded.

use serde_json::{Value, from_value, json};
use traxel::language::{
    Chat, Decoder, Embedder, Encoder, GenerateOptions, LanguageModel, LoadOptions, Tokenizer,
};
use traxel::{DType, Tensor, jit};

use crate::common::assert_sample;

fn recorded() -> Value {
    include_str!("pretrained.json").parse().unwrap()
}

fn texts(key: &str) -> Vec<String> {
    from_value(recorded()[key].clone()).unwrap()
}

fn row(tokens: Vec<u32>) -> Tensor {
    Tensor::new(&tokens, [1, tokens.len()])
}

#[test]
#[ignore = "it downloads pretrained weights"]
fn pretrained_decoders_write_and_chat_as_in_transformers() {
    let prompts = texts("prompts");
    for (name, case) in recorded()["decoders"].as_object().unwrap() {
        let decoder = Decoder::load_with(name, &LoadOptions::new().dtype(DType::F32)).unwrap();
        let tokenizer = Tokenizer::load(name).unwrap();
        let tokens = row(tokenizer.encode(&prompts[0]).unwrap());
        let logits = jit(|tokens| decoder.logits(&tokens)).call(tokens).unwrap();
        assert_sample(&logits, 9973, &case["logits"], 1e-4, name);

        let options = GenerateOptions::load(name).unwrap().max_tokens(24);
        let mut model = LanguageModel::new(decoder, tokenizer, options);
        let written = model.generate_batch(&prompts).unwrap();
        assert_eq!(json!(written), case["texts"]);

        let mut contents = Vec::new();
        if let Ok(mut chat) = Chat::new(model) {
            for turn in texts("turns") {
                let answer = chat.say(&turn).unwrap();
                contents.extend([turn, answer]);
            }
        }
        assert_eq!(json!(contents), case["messages"]);
    }
}

#[test]
#[ignore = "it downloads pretrained weights"]
fn pretrained_encoders_have_transformers_features() {
    let turns = texts("turns");
    for (name, expected) in recorded()["encoders"].as_object().unwrap() {
        let encoder = Encoder::load(name).unwrap();
        let tokenizer = Tokenizer::load(name).unwrap();
        let (tokens, types) = tokenizer.encode_pair(&turns[0], &turns[1]).unwrap();
        let features = jit(|(tokens, types)| encoder.features_of_pairs(&tokens, &types, None));
        let features = features.call((row(tokens), row(types))).unwrap();
        assert_sample(&features, 331, expected, 1e-4, name);
    }
}

#[test]
#[ignore = "it downloads pretrained weights"]
fn pretrained_embedders_have_the_vectors_of_sentence_transformers() {
    let mut sentences = texts("prompts");
    sentences.extend([String::new(), "A cat sleeps. ".repeat(200)]);
    for (name, expected) in recorded()["embedders"].as_object().unwrap() {
        let vectors = Embedder::load(name).unwrap().embed(&sentences).unwrap();
        assert_sample(&vectors, 53, expected, 2e-4, name);
    }
}
