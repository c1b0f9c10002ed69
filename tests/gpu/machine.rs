//! How traxel finds a plugin and starts it, on a made-up machine with GPUs and JAX.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use traxel::Platform;

const PLUGIN: &str = "site/jax_plugins/xla_cuda13/xla_cuda_plugin.so";
const CUDNN: &str = "site/nvidia/cudnn/lib/libcudnn.so.9";

struct Machine {
    folder: TempDir,
    real: PathBuf,
    /// What comes before `traxel` on the command line.
    launcher: Vec<&'static str>,
}

impl Machine {
    fn new() -> Machine {
        let (folder, real) =
            (TempDir::new().unwrap(), traxel_runtime::install_plugin(Platform::Cpu).unwrap());
        let driver = folder.path().join("libcuda.so.1");
        let mut compiler = Command::new("cc");
        compiler
            .args(["-shared", "-fPIC", "tests/gpu/made_up.c", "-I"])
            .arg(real.parent().unwrap());
        assert!(compiler.arg("-o").arg(&driver).status().unwrap().success());
        let others =
            ["cudart", "nvrtc", "cublas"].map(|it| format!("site/nvidia/cu13/lib/lib{it}.so.13"));
        for name in others.iter().map(String::as_str).chain([PLUGIN, CUDNN]) {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::copy(&driver, path))
                .unwrap();
        }
        Machine { folder, real, launcher: Vec::new() }
    }

    /// Runs `traxel` with no network. Words with `=` are variables. Gives all that it printed.
    #[track_caller]
    fn run(&self, line: &str, status: i32, expected: &[&str]) -> String {
        let (variables, arguments): (Vec<_>, Vec<_>) =
            line.split(' ').partition(|word| word.starts_with(char::is_uppercase));
        let defaults = "CUDA=13000 GPUS=8 CAPABILITY=90 PYTHONPATH=site TRAXEL_HOME=home \
                        TRAXEL_DRIVER=plugin PIP_NO_INDEX=1 TF_CPP_MIN_LOG_LEVEL=1";
        let variables = defaults.split(' ').chain(variables).map(|it| it.split_once('=').unwrap());
        let program = [&self.launcher[..], &[env!("CARGO_BIN_EXE_traxel")]].concat();
        let mut command = Command::new(program[0]);
        command
            .args(&program[1..])
            .args(arguments)
            .current_dir(&self.folder)
            .env("REAL_PLUGIN", &self.real);
        let inherited = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        command.env("LD_LIBRARY_PATH", format!("{}:{inherited}", self.folder.path().display()));
        let output = command.envs(variables).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        assert!(expected.iter().all(|part| text.contains(part)), "{expected:?}: {text}");
        text
    }
}

#[test]
fn memory_is_taken_as_needed_however_the_plugin_is_named() {
    let (machine, named) = (Machine::new(), format!("TRAXEL_PLUGIN={PLUGIN} devices"));
    for line in ["devices --platform cuda", "TRAXEL_PLATFORM=cuda devices", &named] {
        let text = machine.run(line, 0, &["cuda", "preallocate = 0;memory_fraction = 0.90;"]);
        assert!(text.matches("preallocate").count() == 1 && !text.contains("visible"), "{text}");
    }
    machine.run(&format!("{named} --platform cpu"), 1, &["a plugin for cuda, not for cpu"]);
    machine.run("TRAXEL_PLATFORM=gpu devices", 2, &["TRAXEL_PLATFORM is `gpu`"]);
}

#[test]
fn each_rank_opens_its_own_gpus() {
    let machine = Machine::new();
    for (gpus, rank, ranks, own) in
        [(8, 1, 2, "4 5 6 7"), (8, 2, 3, "4 5"), (2, 3, 4, "1"), (1, 1, 2, "0")]
    {
        let mpi = format!("OMPI_COMM_WORLD_LOCAL_RANK={rank} OMPI_COMM_WORLD_LOCAL_SIZE={ranks}");
        machine.run(
            &format!("GPUS={gpus} {mpi} devices --platform cuda"),
            0,
            &[&format!("visible_devices = {own};")],
        );
    }
    let named = "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=8 devices --platform cuda";
    machine.run(named, 0, &["visible_devices = 1;"]);
    assert!(!machine.run(&format!("{named} --device-ids 0"), 0, &[]).contains("visible"));
}

/// The made-up plugin has no collectives between processes and takes no calls, so the ranks then train through the host.
#[cfg(feature = "mpi")]
#[test]
fn ranks_with_their_own_gpus_meet_through_pjrts_table() {
    let mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca pml ob1 -np 2";
    let machine = Machine { launcher: mpirun.split(' ').collect(), ..Machine::new() };
    let train = "TRAXEL_CACHE_LIMIT=0 train --platform cuda --model mlp --epochs 1 --limit 64";
    let met = [
        "0 got 1048576 of 1, and errors 4 and 5;",
        "1 got 1048576 of 0,",
        "node_id",
        "num_nodes",
        "epoch",
    ];
    machine.run(train, 0, &met);
    assert!(!machine.run(&format!("GPUS=1 {train}"), 0, &["epoch"]).contains("node_id"));
}

#[test]
fn the_plugin_to_install_suits_the_driver_and_the_gpus() {
    let machine = Machine::new();
    let cases = [
        ("CUDA=13000", "jax-cuda13-pjrt"),
        ("CUDA=12040", "jax-cuda12-pjrt"),
        ("CAPABILITY=70", "jax-cuda12-pjrt"),
        ("CUDA=11080", "it runs CUDA 11.8, and not 12\n  help: update the driver to version 525"),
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
    fails("CUDA=12040", &["driver is too old", "version 580", "traxel plugin install cuda"]);
    fails("GPUS=0", &["the driver sees none", "nvidia-smi"]);
    let cudnn = fs::File::options().write(true).open(machine.folder.path().join(CUDNN));
    cudnn.unwrap().set_len(4096).unwrap();
    fails("GPUS=1", &["needs libcudnn.so.9", "`nvidia-cudnn-cu13`"]);
    fs::remove_file(machine.folder.path().join(CUDNN)).unwrap();
    fails("GPUS=1", &["needs libcudnn.so.9", "`nvidia-cudnn-cu13`"]);
    machine.run("explain --gpu h100 --platform tpu", 2, &["--gpu h100 is not for --platform tpu"]);
    machine.run("hlo --gpu h10", 2, &["`h10`", "a100, a100-40gb, h100"]);
}

#[test]
fn a_run_that_can_resume_is_deterministic() {
    let machine = Machine::new();
    let flags = [
        ("--seed 1", false),
        ("--deterministic", true),
        ("--out a", true),
        ("--out b --deterministic=false", false),
    ];
    for (flags, expected) in flags {
        let line = format!(
            "TRAXEL_CACHE_LIMIT=0 train --platform cuda --model mlp --epochs 1 --limit 64 {flags}"
        );
        assert_eq!(machine.run(&line, 0, &[]).contains("deterministic;"), expected, "{flags}");
    }
}
