//! Files as users have them: training on a folder and using the result, floats, other tools'
//! files, and files that are too large.

use std::collections::BTreeMap;
use std::fs::{self, File};

use image::{Rgb, RgbImage};
use serde_json::{Value, json};
use traxel::data::Source;
use traxel::models::{ResNet, ResNetOptions};
use traxel::{DType, ErrorKind, Tensor, npy, weights};

use crate::command::{Folder, assert_fails};
use crate::common::{assert_close, assert_mentions, four_devices, made_up_like, values};

/// More than any machine has, and no space on a disk.
const VAST: u64 = 4 << 40;

fn write_pets(folder: &Folder) {
    for (split, count) in [("training_set", 12), ("eval", 2)] {
        for (class, name) in (0..).zip(["Cat", "dog"]) {
            fs::create_dir_all(folder.path(&format!("pets/{split}/{name}"))).unwrap();
            for index in 0..count {
                let pixel = |x, y| Rgb([40 * class + 5 * index, (9 * x) as u8, (7 * y) as u8]);
                let path = folder.path(&format!("pets/{split}/{name}/{index}.webp"));
                RgbImage::from_fn(12 + u32::from(index), 10, pixel)
                    .save(path)
                    .unwrap();
            }
        }
    }
}

fn write_sparse(folder: &Folder, name: &str, header: &[u8]) {
    fs::write(folder.path(name), header).unwrap();
    let file = File::options().write(true).open(folder.path(name)).unwrap();
    file.set_len(header.len() as u64 + VAST).unwrap();
}

#[test]
fn a_run_says_what_it_found_and_no_name_steers_the_terminal() {
    let folder = Folder::new();
    let odd = "pets/eval/\u{1b}[2J\n\u{9b}.txt";
    write_pets(&folder);
    fs::write(folder.path(odd), "notes").unwrap();
    let output = folder
        .command("train --data pets --epochs 0 --save w --json")
        .output()
        .unwrap();
    let start: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(start["classes"], json!(["Cat", "dog"]));
    assert_eq!(
        start["skipped"],
        json!([{"path": odd, "reason": "not a picture"}])
    );
    let said = [
        "2 classes: Cat, dog",
        "24 training and 4 test",
        "from `pets/eval`",
        "skipped 1",
    ];
    assert_mentions(String::from_utf8_lossy(&output.stderr), &said);

    let mut outputs = vec![output];
    for command in [
        "classify --weights w",
        "classify a --weights",
        "train --data",
        "train --init",
    ] {
        outputs.push(folder.command(command).arg(odd).output().unwrap());
    }
    outputs.push(folder.command("train").arg("--\u{9b}2J").output().unwrap());
    for text in outputs
        .into_iter()
        .map(|it| [it.stdout, it.stderr].concat())
    {
        let text = String::from_utf8(text).unwrap();
        assert!(text.contains("\\u009b") && !text.contains("J\n"), "{text}");
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
    }
}

/// The trainer's test loss is the mean of -ln p over the same pictures.
#[test]
fn classify_gives_the_trainers_answers_from_weights_or_a_runs_folder() {
    let folder = Folder::new();
    write_pets(&folder);
    let images = ["Cat/0", "Cat/1", "dog/0", "dog/1"].map(|it| format!("pets/eval/{it}.webp"));
    for model in ["mlp", "resnet9-bn --width 1"] {
        let flags = "--data pets --batch 8 --epochs 1 --save w --out run --overwrite";
        let epoch = &folder.events(&format!("train --model {model} {flags}"), "epoch")[0];
        for weights in ["w", "run"] {
            let command = format!("classify --weights {weights} {}", images.join(" "));
            let loss = |event: &Value| {
                let is_right = |it: &&Value| {
                    event["image"]
                        .as_str()
                        .unwrap()
                        .contains(it["label"].as_str().unwrap())
                };
                let right = event["top"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(is_right)
                    .unwrap();
                -right["probability"].as_f64().unwrap().ln() / 4.0
            };
            let loss: f64 = folder.events(&command, "classify").iter().map(loss).sum();
            assert_close(
                model,
                &[loss as f32],
                &[epoch["test_loss"].as_f64().unwrap() as f32],
                1e-5,
            );
        }
    }
    folder.refuses(
        "classify --weights w --model mlp a.png",
        2,
        &["holds a resnet9-bn"],
    );
}

#[test]
fn weights_with_no_classes_get_them_and_read_a_digit_in_either_range() {
    four_devices();
    let folder = Folder::new();
    folder.stdout("train --model mlp --epochs 2 --save w");
    weights::save(
        &weights::load_all(folder.path("w")).unwrap(),
        folder.path("bare"),
    )
    .unwrap();
    folder.refuses(
        "classify --weights bare a.png",
        2,
        &["--epochs 0 --init FILE --save NEW"],
    );
    folder.stdout("train --model mlp --epochs 0 --init bare --save new");
    assert!(folder.read("new") == folder.read("w"));

    let digits = Source::Digits.load("unused".as_ref()).unwrap();
    for (name, white) in [("raw.png", 16), ("usual.png", 255)] {
        let ink = |x, y| u32::from(digits.test().images()[(8 * y + x) as usize]) * white / 16;
        RgbImage::from_fn(8, 8, |x, y| Rgb([ink(x, y) as u8; 3]))
            .save(folder.path(name))
            .unwrap();
    }
    let events = folder.events("classify --weights new raw.png usual.png", "classify");
    let [raw, usual] = [0, 1].map(|index| &events[index]["top"][0]);
    assert_eq!(
        [&raw["label"], &usual["label"]],
        [&digits.test().labels()[0].to_string(); 2]
    );
    let chance = |guess: &Value| [guess["probability"].as_f64().unwrap() as f32];
    assert_close("probability", &chance(raw), &chance(usual), 0.01);

    let card = weights::metadata(folder.path("w"), "classifier")
        .unwrap()
        .unwrap();
    let tensors = weights::load_all(folder.path("w")).unwrap();
    for (old, new) in [
        ("[8,8,1]", "[8,0,1]"),
        ("[8,8,1]", "[8,8,3]"),
        ("mlp", "other"),
    ] {
        let text = card.replace(old, new);
        weights::save_with_metadata(&tensors, folder.path("bad"), "classifier", &text).unwrap();
        folder.refuses(
            "classify --weights bad raw.png",
            2,
            &["`classifier`", "cannot be read"],
        );
    }
}

/// Normalising takes a scale out again, so the faint set is the same problem as the bright one.
#[test]
fn floats_that_would_all_round_to_zero_train_as_bytes_do() {
    four_devices();
    let folder = Folder::new();
    let pixels: Vec<_> = (0..32 * 4)
        .map(|index| (index * index % 251) as f32)
        .collect();
    let labels = Tensor::from(Vec::from_iter((0..32).map(|index| index % 2)));
    for (name, scale) in [("bright.npz", 1.0), ("faint.npz", 1e-6)] {
        let images = Tensor::new(&pixels, [32, 2, 2]) * scale;
        let set = [
            ("x_train", &images),
            ("x_test", &images),
            ("y_train", &labels),
            ("y_test", &labels),
        ];
        npy::save_npz(
            &BTreeMap::from(set.map(|(k, x)| (k, x.clone()))),
            folder.path(name),
        )
        .unwrap();
    }
    for flags in ["--measure-every 2", "--mode jit --devices 2 --augment"] {
        let losses = |name| {
            let command = format!("train --data {name} --model mlp --batch 8 --epochs 1 {flags}");
            let epoch = &folder.events(&command, "epoch")[0];
            ["train_loss", "test_loss"].map(|loss| epoch[loss].as_f64().unwrap() as f32)
        };
        assert_close(flags, &losses("faint.npz"), &losses("bright.npz"), 1e-4);
    }
}

#[test]
fn other_tools_files_are_called_what_they_are() {
    let folder = Folder::new();
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99\n";
    let zipped = [&b"PK\x03\x04"[..], &[0; 26], b"model/data.pkl"].concat();
    fs::create_dir(folder.path("repo")).unwrap();
    for (contents, parts) in [
        (&zipped[..], ["PyTorch", "save_file"]),
        (
            b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.",
            ["PyTorch", "save_file"],
        ),
        (pointer, ["Git LFS pointer", "git lfs pull"]),
        (b"<!DOCTYPE html><html>", ["web page", "the file itself"]),
    ] {
        fs::write(folder.path("repo/pytorch_model.bin"), contents).unwrap();
        folder.refuses("train --init repo/pytorch_model.bin", 2, &parts);
        folder.refuses("classify --weights repo a.png", 2, &parts);
    }
    folder.write_images(8);
    folder.stdout("train --data . --model mlp --epochs 0 --save w");
    for (name, command) in [
        ("a.npz", "train --data a.npz"),
        ("t10k-images-idx3-ubyte", "train --data ."),
        ("a.png", "classify --weights w a.png"),
        ("labels", "classify --weights w --labels labels b.png"),
    ] {
        fs::write(folder.path(name), pointer).unwrap();
        folder.refuses(command, 2, &[name, "Git LFS pointer"]);
    }
    // A header of 640 bytes starts as a pickle does.
    fs::write(
        folder.path("w"),
        [&640u64.to_le_bytes(), format!("{:640}", "{}").as_bytes()].concat(),
    )
    .unwrap();
    assert!(weights::load_all(folder.path("w")).unwrap().is_empty());
}

#[test]
fn pytorchs_wrappers_are_taken_off_names() {
    four_devices();
    let folder = Folder::new();
    let options = ResNetOptions::wide(1, 1);
    let net = made_up_like(|key| ResNet::new(&key, 3, 2, &options));
    let named = weights::from_bytes(&weights::to_bytes(&net).unwrap()).unwrap();
    let wrapped = |prefix: &str| -> BTreeMap<_, _> {
        named
            .iter()
            .map(|(name, leaf)| (format!("{prefix}{name}"), leaf.clone()))
            .collect()
    };
    for prefix in [
        "module.",
        "_orig_mod.",
        "_orig_mod.module.",
        "module._orig_mod.",
    ] {
        let path = folder.path("w");
        weights::save(&wrapped(prefix), &path).unwrap();
        assert_eq!(values(&weights::load(&net, &path).unwrap()), values(&net));
        assert_eq!(
            values(&ResNet::load(&path, Some(&options)).unwrap()),
            values(&net)
        );
        // A model may have such names of its own, and `load_all` changes none.
        assert!(weights::load(&wrapped(prefix), &path).is_ok());
        assert!(
            weights::load_all(&path)
                .unwrap()
                .keys()
                .eq(wrapped(prefix).keys())
        );
    }
}

#[cfg(unix)]
#[test]
fn what_would_not_fit_in_memory_is_refused_by_its_header() {
    four_devices();
    let folder = Folder::new();
    let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({VAST},)}}\n");
    write_sparse(
        &folder,
        "a.npy",
        &[
            b"\x93NUMPY\x01\0",
            &[header.len() as u8, 0][..],
            header.as_bytes(),
        ]
        .concat(),
    );
    let header = json!({
        "__metadata__": {"format": "traxel-checkpoint"},
        "w": {"dtype": "U8", "shape": [VAST], "data_offsets": [0, VAST]},
    })
    .to_string();
    write_sparse(
        &folder,
        "big",
        &[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(),
    );
    let errors = [
        npy::load(folder.path("a.npy")).err(),
        weights::load_all(folder.path("big")).err(),
    ];
    for error in errors.map(Option::unwrap) {
        assert_eq!(error.kind(), ErrorKind::Memory);
        assert_mentions(error, &["too large", "4.00 TiB"]);
    }
    folder.refuses("train --init big", 1, &["`big` is too large"]);

    folder.write_images(8);
    folder.stdout("train --data . --model mlp --epochs 0 --save w");
    write_sparse(&folder, "film.mp4", b"\0\0\0\x18ftypmp42");
    write_sparse(&folder, "film.mjpeg", b"\xff\xd8\xff\xe0");
    let parts = ["`film.mp4` is not a PNG", "`film.mjpeg` is too large"];
    folder.refuses("classify --weights w film.mp4 film.mjpeg", 2, &parts);
    folder.refuses(
        "classify --weights w --labels film.mp4 a.png",
        2,
        &["too large"],
    );

    for split in ["train", "t10k"] {
        folder.write_idx(&format!("{split}-images"), &[4, 1 << 20, 1 << 20], &[]);
        folder.write_idx(&format!("{split}-labels"), &[4], &[0; 4]);
        let name = format!("{split}-images-idx3-ubyte");
        write_sparse(&folder, &name, &folder.read(&name));
    }
    folder.refuses(
        "train --data .",
        1,
        &["train-images-idx3-ubyte` is too large"],
    );

    // Each part would fit, but not all of them.
    let images = Tensor::zeros([1, 3000, 3000], DType::U8);
    let set = BTreeMap::from([("x_train", images.clone()), ("x_test", images)]);
    npy::save_npz(&set, folder.path("a.npz")).unwrap();
    for name in (1..=5)
        .map(|n| format!("data_batch_{n}.bin"))
        .chain(["test_batch.bin".into()])
    {
        File::create(folder.path(&name))
            .unwrap()
            .set_len(3073 * 1000)
            .unwrap();
    }
    for name in ["a.npz", "test_batch.bin"] {
        let mut command = folder.command(&format!("train --data {name}"));
        assert_fails(
            command.env("TRAXEL_MEMORY_LIMIT", "17000000"),
            1,
            &["is too large"],
        );
    }
}
