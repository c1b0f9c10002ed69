//! How programs are compiled, fed and launched, on a made-up machine.

use std::fs;

use traxel::sharding::{self, Mesh};
use traxel::{DType, Tensor, device_put, jit, pmap, psum, tree};

use crate::machine::{Machine, is_made_up};

const TRAIN: &str = "train --platform cuda --model mlp --epochs 1 --limit 64";

#[test]
fn saving_a_run_does_not_slow_it() {
    let machine = Machine::new();
    for (flags, is_asked) in [("--out a", false), ("--out b --deterministic", true)] {
        let text = machine.run(&format!("{TRAIN} {flags}"), 0, &[]);
        assert_eq!(
            text.contains("xla_gpu_deterministic_ops"),
            is_asked,
            "{text}"
        );
        // The program for pieces has a loop whose length the host must read.
        assert_eq!(text.contains("compiled train_epoch"), !is_asked, "{text}");
    }
}

#[test]
fn timings_are_kept_for_each_plugin_and_library() {
    let machine = Machine::new();
    let folders = || {
        fs::read_dir(machine.folder.path().join("home/autotuned"))
            .unwrap()
            .count()
    };
    let kept = "xla_gpu_per_fusion_autotune_cache_dir home/autotuned/";
    machine.run(TRAIN, 0, &[kept]);
    assert!(!machine.run(TRAIN, 0, &["loads for 1"]).contains("compiles"));
    assert_eq!(folders(), 1);

    assert!(
        !machine
            .run(&format!("CUDNN=91900 {TRAIN}"), 0, &[kept])
            .contains("loads")
    );
    assert_eq!(folders(), 2);

    // The plugin that stands in does not know the newer name, so this also fails and tries again.
    machine.run(
        &format!("MINOR=118 CUDNN=1 {TRAIN}"),
        0,
        &["xla_autotune_cache_dir home/autotuned/"],
    );

    for line in [
        format!("TRAXEL_CACHE_LIMIT=0 {TRAIN}"),
        format!("{TRAIN} --deterministic"),
    ] {
        assert!(
            !machine.run(&line, 0, &["compiles"]).contains("autotuned"),
            "{line}"
        );
    }
}

#[test]
fn a_client_compiles_with_the_wheels_toolkit() {
    let machine = Machine::new();
    let line = format!("TRAXEL_CACHE_LIMIT=0 {TRAIN}");
    assert!(!machine.run(&line, 0, &["compiles"]).contains("nvidia/cu13"));
    let programs = machine.folder.path().join("site/nvidia/cu13/bin");
    fs::create_dir(&programs).unwrap();
    fs::write(programs.join("ptxas"), "").unwrap();
    machine.run(&line, 0, &["nvidia/cu13]"]);
    let users = format!("XLA_FLAGS=--xla_gpu_cuda_data_dir=/opt/cuda {line}");
    assert!(
        !machine
            .run(&users, 0, &["compiles"])
            .contains("nvidia/cu13")
    );
}

#[test]
fn launches_with_collectives_are_queued() {
    if !is_made_up() {
        let name = "launching::launches_with_collectives_are_queued";
        let text = Machine::new().test(name, "DEVICES=2 VERBOSE=1");
        return assert!(
            text.contains(&format!("start;{}end;", "launches;".repeat(5))),
            "{text}"
        );
    }
    let double = pmap(|x: Tensor| psum(&x, "i")).axis_name("i");
    let mut x = double.call(Tensor::new(&[1f32, 2.0], [2])).unwrap();
    eprint!("start;");
    for _ in 0..5 {
        x = double.call(x).unwrap();
    }
    eprint!("end;");
    assert_eq!(x.to_vec::<f32>().unwrap(), [96.0; 2]);
}

#[test]
fn an_upload_keeps_its_bytes_until_they_are_read() {
    if !is_made_up() {
        let text = Machine::new().test(
            "launching::an_upload_keeps_its_bytes_until_they_are_read",
            "VERBOSE=1",
        );
        return assert_eq!(
            text.matches("uploads 4000000 rows with semantics 1;")
                .count(),
            8,
            "{text}"
        );
    }
    // Each array on the host is dropped at once, and the next takes its memory.
    let placed = (0..8).map(|at| device_put(&Tensor::new(&vec![at; 4_000_000], [4_000_000]), 0));
    for (at, x) in (0..).zip(Vec::from_iter(placed)) {
        assert!(x.to_vec::<i32>().unwrap().iter().all(|&it| it == at));
    }
}

#[test]
fn a_plugin_that_cannot_partition_refuses_a_mesh_with_the_fix() {
    if !is_made_up() {
        let name = "launching::a_plugin_that_cannot_partition_refuses_a_mesh_with_the_fix";
        let machine = Machine::new();
        let text = machine.test(name, "DEVICES=2 NO_PARTITIONER=1");
        assert!(
            text.contains("cannot partition") && text.contains("traxel plugin install"),
            "{text}"
        );
        return assert!(machine.test(name, "DEVICES=2").contains("Ok(())"));
    }
    let rows = Mesh::new([("data", 2)]).unwrap().sharding("data");
    let x = sharding::device_put(&Tensor::ones([4, 4], DType::F32), &rows);
    match jit(|x: Tensor| x.sum(0)).call(x) {
        Ok(y) => eprintln!("{:?}", tree::wait(&y)),
        Err(error) => eprintln!("{error}"),
    }
}
