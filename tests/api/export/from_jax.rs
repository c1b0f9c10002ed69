//! Functions that `jax.export` wrote, converted by `scripts/from_jax.py`.

use crate::common::*;
use std::path::Path;
use std::process::Command;
use traxel::{Exported, Tensor, jit, weights};

/// Runs a script with `folder` for each `@` in `args`. The error is what it printed.
fn python(folder: &Path, script: &str, args: &str) -> Result<(), String> {
    let python = std::env::var("PYTHON").unwrap_or("python3".into());
    let args = args
        .split(' ')
        .map(|arg| arg.replace('@', &folder.to_string_lossy()));
    let output = Command::new(python)
        .arg(script)
        .args(args)
        .output()
        .unwrap();
    if output.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&output.stderr).into())
}

/// `.ci/run` names its own interpreter in `PYTHON`.
#[test]
#[ignore = "it needs Python with JAX, flatbuffers and safetensors"]
fn jax_runs_its_own_exports_to_the_same_results() {
    start();
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    python(folder, "tests/api/export/jax_exports.py", "@").unwrap();
    let convert = |source: &str, flags: &str| {
        let args = format!("@/{source} @/converted {flags}");
        python(folder, "scripts/from_jax.py", args.trim_end())
    };

    let models = [
        ("mlp", "--weights @/mlp.weights.safetensors"),
        ("convnet", "--size batch=5"),
        ("transformer", "--size batch=5"),
    ];
    for (name, flags) in models {
        convert(&format!("{name}.jax"), flags).unwrap();
        let loaded = Exported::load(folder.join("converted")).unwrap();
        assert_eq!(loaded.names(), [name]);
        let by_name = |part: &str, leaves: &[(String, Tensor)]| {
            let path = folder.join(format!("{name}.{part}.safetensors"));
            let recorded = weights::load_all(path).unwrap();
            assert_eq!(recorded.len(), leaves.len());
            Vec::from_iter(leaves.iter().map(|(name, _)| recorded[name].clone()))
        };
        let inputs = by_name("inputs", loaded.inputs());
        let expected = by_name("outputs", loaded.outputs());
        assert_same(&loaded.call(&inputs).unwrap(), &expected);
        let inside = jit(|inputs: Vec<Tensor>| loaded.apply(&inputs));
        assert_says(inside.call(inputs).unwrap_err(), &["it is from JAX"]);
    }

    let mistakes = [
        ("lapack.jax", "", "custom calls: lapack_spotrf"),
        ("convnet.jax", "", "--size 'batch=8'"),
        ("convnet.jax", "--size batch=0", ">= 1"),
        (
            "mlp.jax",
            "--weights @/convnet.inputs.safetensors",
            "no input",
        ),
        ("mlp.inputs.safetensors", "", "JAX cannot read"),
    ];
    for (source, flags, cause) in mistakes {
        let error = convert(source, flags).unwrap_err();
        assert!(!error.contains("Traceback"), "{error}");
        assert_says(error, &[cause]);
    }
}
