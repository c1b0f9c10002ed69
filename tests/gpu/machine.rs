//! A made-up machine with GPUs and JAX. `made_up.c` lists the variables that describe it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use traxel::devices::Platform;

pub const PLUGIN: &str = "site/jax_plugins/xla_cuda13/xla_cuda_plugin.so";
pub const CUDNN: &str = "site/nvidia/cudnn/lib/libcudnn.so.9";

const DEFAULTS: &str = "CUDA=13000 GPUS=8 DEVICES=1 CAPABILITY=90 PYTHONPATH=site \
                        TRAXEL_HOME=home TRAXEL_DRIVER=plugin PIP_NO_INDEX=1 \
                        TF_CPP_MIN_LOG_LEVEL=1 MADE_UP=1";

pub struct Machine {
    pub folder: TempDir,
    real: PathBuf,
    /// What comes before the program on the command line.
    pub launcher: Vec<String>,
}

/// Whether this process is one that [`Machine::test`] has started.
pub fn is_made_up() -> bool {
    std::env::var_os("MADE_UP").is_some()
}

fn build(source: &str, library: &Path, flags: &[&str]) {
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-std=gnu11", "-shared", "-fPIC", source, "-o"])
        .arg(library)
        .args(flags);
    assert!(compiler.status().unwrap().success());
}

impl Machine {
    pub fn new() -> Machine {
        let folder = TempDir::new().unwrap();
        let real = traxel::devices::install_plugin(Platform::Cpu).unwrap();
        let driver = folder.path().join("libcuda.so.1");
        build(
            "tests/gpu/made_up.c",
            &driver,
            &["-I", real.parent().unwrap().to_str().unwrap()],
        );
        let others =
            ["cudart", "nvrtc", "cublas"].map(|it| format!("site/nvidia/cu13/lib/lib{it}.so.13"));
        for name in others.iter().map(String::as_str).chain([PLUGIN, CUDNN]) {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::copy(&driver, path).unwrap();
        }
        Machine {
            folder,
            real,
            launcher: Vec::new(),
        }
    }

    pub fn with_cusolver() -> Machine {
        let machine = Machine::new();
        let library = machine
            .folder
            .path()
            .join("site/nvidia/cu13/lib/libcusolver.so.12");
        build(
            "tests/gpu/stand_in.c",
            &library,
            &["-l:liblapack.so.3", "-lm"],
        );
        machine
    }

    /// Runs `traxel` with no network. Words with `=` are variables. Gives all that it printed.
    #[track_caller]
    pub fn run(&self, line: &str, status: i32, expected: &[&str]) -> String {
        self.start(
            Path::new(env!("CARGO_BIN_EXE_traxel")),
            line,
            status,
            expected,
        )
    }

    /// Runs one of these tests again, in a process that uses the machine's GPUs.
    #[track_caller]
    pub fn test(&self, name: &str, variables: &str) -> String {
        let line = format!(
            "{variables} TRAXEL_PLATFORM=cuda {name} --exact --include-ignored --nocapture"
        );
        self.start(&std::env::current_exe().unwrap(), &line, 0, &["1 passed"])
    }

    #[track_caller]
    fn start(&self, program: &Path, line: &str, status: i32, expected: &[&str]) -> String {
        let (variables, arguments): (Vec<_>, Vec<_>) = line
            .split_whitespace()
            .partition(|word| word.starts_with(char::is_uppercase));
        let variables = DEFAULTS
            .split(' ')
            .chain(variables)
            .map(|it| it.split_once('=').unwrap());
        let mut words = self.launcher.iter().map(Path::new).chain([program]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(arguments)
            .current_dir(&self.folder);

        let inherited = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        command.env(
            "LD_LIBRARY_PATH",
            format!("{}:{inherited}", self.folder.path().display()),
        );
        command
            .env("REAL_PLUGIN", &self.real)
            .env_remove("TRAXEL_PLUGIN")
            .env_remove("XLA_FLAGS");
        command.env_remove("XLA_PYTHON_CLIENT_PREALLOCATE");
        let output = command.envs(variables).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        assert!(
            expected.iter().all(|part| text.contains(part)),
            "{expected:?}: {text}"
        );
        text
    }
}
