//! How traxel finds a plugin and starts it, on a made-up machine with GPUs and JAX.

use std::fs;

use crate::machine::{CUDNN, Machine, PLUGIN};

#[test]
fn memory_is_taken_at_once_however_the_plugin_is_named() {
    let machine = Machine::new();
    let named = format!("TRAXEL_PLUGIN={PLUGIN} devices");
    for line in [
        "devices --platform cuda",
        "TRAXEL_PLATFORM=cuda devices",
        &named,
    ] {
        let text = machine.run(
            line,
            0,
            &["cuda", "preallocate = 1;memory_fraction = 0.75;"],
        );
        assert!(
            text.matches("preallocate").count() == 1 && !text.contains("visible"),
            "{text}"
        );
    }
    machine.run(
        &format!("{named} --platform cpu"),
        1,
        &["a plugin for cuda, not for cpu"],
    );
    machine.run(
        "TRAXEL_PLATFORM=gpu devices",
        2,
        &["TRAXEL_PLATFORM is `gpu`"],
    );
}

#[test]
fn memory_follows_jaxs_variables() {
    let machine = Machine::new();
    let cases = [
        (
            "MINOR=116",
            0,
            "preallocate = 1;memory_fraction_policy = 0.75+;",
        ),
        (
            "MINOR=116 XLA_CLIENT_MEM_FRACTION=.5",
            0,
            "preallocate = 1;memory_fraction = 0.50;",
        ),
        (
            "XLA_PYTHON_CLIENT_MEM_FRACTION=0.95",
            0,
            "memory_fraction = 0.95;",
        ),
        ("XLA_PYTHON_CLIENT_PREALLOCATE=False", 0, "preallocate = 0;"),
        (
            "XLA_PYTHON_CLIENT_ALLOCATOR=CUDA_ASYNC",
            0,
            "allocator = cuda_async;",
        ),
        (
            "XLA_PYTHON_CLIENT_COLLECTIVE_MEM_SIZE_MB=2",
            0,
            "collective_memory_size = 2097152;",
        ),
        // Ranks that share a GPU.
        (
            "GPUS=1 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2",
            0,
            "preallocate = 0;",
        ),
        (
            "XLA_CLIENT_MEM_FRACTION=90%",
            2,
            "is `90%`\n  help: set it to a share, such as 0.9",
        ),
        ("XLA_PYTHON_CLIENT_PREALLOCATE=no", 2, "`true` or `false`"),
        (
            "XLA_PYTHON_CLIENT_ALLOCATOR=fast",
            2,
            "one of default, platform, bfc",
        ),
    ];
    for (variables, status, expected) in cases {
        machine.run(
            &format!("{variables} devices --platform cuda"),
            status,
            &[expected],
        );
    }
}

#[test]
fn each_rank_opens_its_own_gpus() {
    let machine = Machine::new();
    for (gpus, rank, ranks, own) in [(8, 1, 2, "4 5 6 7"), (8, 2, 3, "4 5"), (2, 3, 4, "1")] {
        let mpi = format!("OMPI_COMM_WORLD_LOCAL_RANK={rank} OMPI_COMM_WORLD_LOCAL_SIZE={ranks}");
        machine.run(
            &format!("GPUS={gpus} {mpi} devices --platform cuda"),
            0,
            &[&format!("visible_devices = {own};")],
        );
    }
    let named = "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=8 devices --platform cuda";
    machine.run(named, 0, &["visible_devices = 1;"]);
    assert!(
        !machine
            .run(&format!("{named} --device-ids 0"), 0, &[])
            .contains("visible")
    );

    let slurm = "SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_LOCALID=1 devices --platform cuda";
    for (node, own) in [(1, "2 3"), (2, "4 5 6 7")] {
        let expected = format!("visible_devices = {own};");
        machine.run(&format!("SLURM_NODEID={node} {slurm}"), 0, &[&expected]);
    }
}

/// Each would train by itself as the first, into one folder.
#[test]
fn slurms_tasks_do_not_train_unless_mpi_joins_them() {
    let line = "SLURM_STEP_NUM_TASKS=4 train --platform cuda --model mlp --out run";
    let machine = Machine::new();
    let fix = if cfg!(feature = "mpi") {
        "--mpi=pmix"
    } else {
        "--features mpi"
    };
    let status = if cfg!(feature = "mpi") { 2 } else { 1 };
    machine.run(
        line,
        status,
        &[
            "this job has 4 processes",
            fix,
            "unset SLURM_STEP_NUM_TASKS",
        ],
    );
    assert!(!machine.folder.path().join("run").exists());
}

#[test]
fn the_plugin_to_install_suits_the_driver_and_the_gpus() {
    let machine = Machine::new();
    let cases = [
        ("CUDA=13000", "jax-cuda13-pjrt"),
        ("CUDA=12040", "jax-cuda12-pjrt"),
        ("CAPABILITY=70", "jax-cuda12-pjrt"),
        (
            "CUDA=11080",
            "it runs CUDA 11.8, and not 12\n  help: update the driver to version 525",
        ),
    ];
    for (setting, expected) in cases {
        machine.run(&format!("{setting} plugin install cuda"), 1, &[expected]);
    }
}

#[test]
fn what_is_missing_is_named_with_its_fix() {
    let machine = Machine::new();
    let fails =
        |setting, expected| machine.run(&format!("{setting} devices --platform cuda"), 1, expected);
    fails(
        "CUDA=12040",
        &[
            "driver is too old",
            "version 580",
            "traxel plugin install cuda",
        ],
    );
    fails("GPUS=0", &["the driver sees none", "nvidia-smi"]);
    let cudnn = fs::File::options()
        .write(true)
        .open(machine.folder.path().join(CUDNN));
    cudnn.unwrap().set_len(4096).unwrap();
    fails("GPUS=1", &["needs libcudnn.so.9", "`nvidia-cudnn-cu13`"]);
    fs::remove_file(machine.folder.path().join(CUDNN)).unwrap();
    fails("GPUS=1", &["needs libcudnn.so.9", "`nvidia-cudnn-cu13`"]);
    machine.run(
        "explain --gpu h100 --platform tpu",
        2,
        &["--gpu h100 is not for --platform tpu"],
    );
    machine.run("hlo --gpu h10", 2, &["`h10`", "a100, a100-40gb, h100"]);
}
