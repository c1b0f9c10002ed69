//! `traxel classify`, with real weights on pictures that are drawn here.

use std::fs;

use image::{ImageFormat, Rgb, RgbImage};
use serde_json::Value;
use traxel::data::hub;

use crate::command::Folder;
use crate::common::{assert_close, assert_mentions, recorded};

const MODEL: &str = "timm/resnet18.a1_in1k";

/// scripts/peers/write_torch.py draws the same rings.
fn rings() -> RgbImage {
    RgbImage::from_fn(400, 300, |x, y| {
        let distance = (f64::from(x) - 170.0).hypot(f64::from(y) - 140.0);
        Rgb([5.0, 7.0, 11.0].map(|period: f64| (127.5 + 127.0 * (distance / period).sin()) as u8))
    })
}

#[test]
#[ignore = "it downloads pretrained weights"]
fn a_pretrained_answer_is_timms_and_a_bad_image_does_not_stop_the_rest() {
    let folder = Folder::new();
    rings()
        .save_with_format(folder.path("rings.JPG"), ImageFormat::Png)
        .unwrap();
    fs::write(folder.path("notes.png"), "not a picture").unwrap();
    let output = folder
        .command(&format!(
            "classify --weights {MODEL} --json notes.png gone.png rings.JPG"
        ))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_mentions(
        String::from_utf8_lossy(&output.stderr),
        &["notes.png", "gone.png", "2 of 3"],
    );
    let lines: Vec<Value> = String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(lines[0]["error"].is_string() && lines[2]["image"] == "rings.JPG");
    let top = lines[2]["top"].as_array().unwrap();
    let found: Vec<_> = top
        .iter()
        .flat_map(|it| ["class", "probability"].map(|name| it[name].as_f64().unwrap() as f32))
        .collect();
    assert_close(
        "top",
        &found[..4],
        &recorded(include_str!("fixtures/torch.json"), "rings"),
        1e-3,
    );
    assert!(
        !top[0]["label"].as_str().unwrap().starts_with("class"),
        "{}",
        top[0]
    );
}

#[test]
#[ignore = "it downloads pretrained weights"]
fn labels_must_be_as_many_as_a_pretrained_models_classes() {
    let folder = Folder::new();
    fs::write(folder.path("labels"), "\u{feff}cat\r\ndog\r\n").unwrap();
    let weights = hub::fetch(MODEL, "model.safetensors").unwrap();
    folder.refuses(
        &format!(
            "classify --weights {} --labels labels a.png",
            weights.display()
        ),
        2,
        &["2 lines, for 1000"],
    );
}

#[test]
fn files_that_do_not_fit_are_refused() {
    let folder = Folder::new();
    folder.refuses(
        "classify --weights gone.safetensors a.png",
        2,
        &["does not exist"],
    );
    folder.stdout("train --model mlp --epochs 0 --save w");
    folder.refuses(
        "classify --weights w a.png",
        2,
        &[
            "do not fit the model",
            "a plain ResNet",
            "`dense0.weight` (f32[64,300])",
        ],
    );
    fs::write(
        folder.path("config.json"),
        r#"{"architecture": "resnetblur50"}"#,
    )
    .unwrap();
    folder.refuses(
        "classify --weights w a.png",
        2,
        &["not a plain ResNet", "resnetblur50"],
    );
    let mut offline = folder.command("classify --weights some/model a.png");
    crate::command::assert_fails(
        offline
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HUB_CACHE", folder.path("cache")),
        1,
        &["HF_HUB_OFFLINE"],
    );
}

#[test]
fn a_config_value_is_understood_or_refused_by_name() {
    let folder = Folder::new();
    folder.stdout("train --model resnet18 --epochs 0 --save trained.safetensors");
    // With no card in the file, the config decides.
    let tensors = traxel::weights::load_all(folder.path("trained.safetensors")).unwrap();
    let three = |x: &traxel::Tensor| match x.shape()[..] {
        [_, _, 1, _] => x.repeat(3, 2),
        _ => x.clone(),
    };
    traxel::weights::save(
        &traxel::tree::map(&tensors, three),
        folder.path("model.safetensors"),
    )
    .unwrap();
    rings().save(folder.path("a.png")).unwrap();
    const CLASSIFY: &str = "classify --json --weights model.safetensors a.png";
    let configure =
        |fields: &str| fs::write(folder.path("config.json"), format!("{{{fields}}}")).unwrap();
    let answer = |fields: &str| {
        configure(fields);
        folder.stdout(CLASSIFY)
    };
    let plain =
        answer(r#""input_size": [3, 32, 32], "interpolation": "bicubic", "std": [0.5, 0.5, 0.5]"#);
    assert_eq!(
        answer(r#""input_size": [3, 32.0, 32.0], "interpolation": "BICUBIC", "std": 0.5"#),
        plain
    );
    assert_ne!(answer(r#""input_size": [3, 32, 32], "std": 0.5"#), plain);
    for field in [
        r#""input_size": [3, "32", "32"]"#,
        r#""interpolation": "hamming""#,
        r#""crop_pct": "0.9""#,
        r#""crop_mode": "squash""#,
        r#""mean": [0.5, 0.5]"#,
        r#""downsample_in_bottleneck": "true""#,
        r#""architecture": 50"#,
    ] {
        configure(field);
        folder.refuses(
            CLASSIFY,
            2,
            &[&format!("`{}`", field.split('"').nth(1).unwrap())],
        );
    }
}
