//! The command's refusals: each has its exit status, names the cause, and loses nothing.

use std::fs;

use crate::command::{Folder, assert_fails};

#[test]
fn numbers_out_of_range() {
    let folder = Folder::new();
    let counts = [
        "--width",
        "--pool-stride",
        "--limit",
        "--batch",
        "--devices",
    ];
    for (flags, values) in [
        (&counts[..], &["0", "-1", "1.5"][..]),
        (&["--epochs", "--seed", "--device-ids"], &["-1", "nan"]),
        (&["--lr"], &["0", "-0.1", "nan", "inf", "1e-60"]),
        (&["--momentum"], &["1", "-0.1", "nan"]),
    ] {
        for (flag, value) in flags
            .iter()
            .flat_map(|flag| values.iter().map(move |v| (flag, v)))
        {
            folder.refuses(
                &format!("train {flag} {value}"),
                2,
                &["invalid value", flag, value],
            );
        }
    }
}

#[test]
fn flags_that_do_not_go_together() {
    let folder = Folder::new();
    for (arguments, parts) in [
        (
            "train --batch 1439",
            &["1439", "1438 training examples"][..],
        ),
        (
            "train --data cifar10 --batch 99999999999",
            &["50000 training examples"],
        ),
        ("hlo --limit 10", &["batch of 32", "10 training examples"]),
        ("train --devices 3", &["batch of 32", "3 devices", "30"]),
        ("train --device-ids 1,1", &["only once"]),
        (
            "train --devices 2 --device-ids 0",
            &["--devices is 2", "lists 1"],
        ),
        ("train --devices 99999999999", &["99999999999 devices"]),
        ("train --devices 2 --mode eager", &["eager"]),
        ("train --model mlp --width 8", &["--width", "mlp"]),
        ("train --pool-stride 3", &["8x8x1", "14x14"]),
        (
            "train --width 18446744073709551615",
            &["--width", "at most"],
        ),
        ("train --driver jax", &["xla-rs"]),
    ] {
        folder.refuses(arguments, 2, parts);
    }
}

#[test]
fn data_that_is_missing_cut_or_too_small() {
    let folder = Folder::new();
    folder.refuses("train --data cifar", 2, &["did you mean `cifar10`"]);
    folder.write_images(7);
    folder.refuses("train --data .", 2, &["too small", "7x7x1", "8x8"]);
    folder.write_idx("train-images", &[40, 7, 7], &[0; 100]);
    folder.refuses(
        "train --data . --model mlp",
        2,
        &["train-images-idx3-ubyte", "cut short"],
    );
}

#[test]
fn weights_that_do_not_fit() {
    let folder = Folder::new();
    folder.refuses("train --init w", 2, &["`w` cannot be read"]);
    folder.refuses("train --init .", 2, &["not a file"]);
    folder.stdout("train --width 1 --epochs 0 --save w");
    let shapes = [
        "`conv0.weight` is f32[3,3,1,1] in the file, f32[3,3,1,16]",
        "`dense.weight`",
    ];
    folder.refuses("train --init w", 2, &shapes);
    folder.refuses(
        "train --init w --model mlp",
        2,
        &["`dense2.bias`", "`conv7.bias`"],
    );
}

#[test]
fn a_file_that_cannot_be_saved_is_found_before_training() {
    let folder = Folder::new();
    fs::create_dir(folder.path("folder")).unwrap();
    fs::write(folder.path("file"), "").unwrap();
    for path in ["missing/w", "folder", "new/", "file/w", &"long".repeat(100)] {
        folder.refuses(&format!("train --save {path}"), 2, &["cannot write", path]);
    }
}

#[test]
fn divergence_names_the_step_and_keeps_the_old_weights() {
    let folder = Folder::new();
    fs::write(folder.path("w"), "old").unwrap();
    let diverging = "train --model mlp --lr 1e30 --save w";
    for flags in ["", "--mode jit", "--mode eager --limit 96", "--devices 2"] {
        let parts = ["diverged", "epoch 1, step 2", "learning rate below 1e30"];
        folder.refuses(&format!("{diverging} {flags}"), 1, &parts);
    }
    // The only step's loss is finite, and so are the weights that it leaves.
    folder.refuses(
        &format!("{diverging} --limit 32"),
        1,
        &["diverged", "test loss"],
    );
    assert_eq!(
        (folder.names(), folder.read("w")),
        (vec!["w".into()], b"old".into())
    );
}

#[test]
fn what_cannot_fit_in_memory_is_refused_before_it_is_made() {
    let folder = Folder::new();
    for flags in [
        "--width 100000",
        "--width 100000 --mode eager",
        "--width 100000 --devices 2",
        "--width 100000 --epochs 0 --save w",
        "--data cifar10 --width 512 --pool-stride 1 --batch 50000",
    ] {
        folder.refuses(
            &format!("train {flags}"),
            1,
            &["memory", "available", "--batch"],
        );
    }
}

#[test]
fn a_missing_platform_or_plugin_is_no_reason_to_fall_back() {
    let folder = Folder::new();
    for command in ["train", "devices"] {
        let mut tpu = folder.command(&format!("{command} --platform tpu"));
        assert_fails(&mut tpu, 1, &["tpu", "help:"]);
    }
    fs::write(folder.path("wrong.whl"), "not a wheel").unwrap();
    folder.refuses("plugin install wrong.whl", 2, &["wrong.whl", "checksum"]);
}
