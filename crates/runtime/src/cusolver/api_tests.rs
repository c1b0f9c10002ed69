//! Has a C compiler check the declarations in `api` against NVIDIA's own headers.

use std::process::Command;

use super::*;

impl Spelled for c_int {
    fn in_c() -> String {
        "int".to_owned()
    }
}

impl Spelled for c_schar {
    fn in_c() -> String {
        "signed char".to_owned()
    }
}

impl<T: Spelled> Spelled for *mut T {
    fn in_c() -> String {
        format!("{} *", T::in_c())
    }
}

impl<T: Spelled> Spelled for *const T {
    fn in_c() -> String {
        format!("{} const *", T::in_c())
    }
}

fn program() -> String {
    let mut program = String::from("#include <cusolverDn.h>\n#include <cublas_v2.h>\n");
    let values = [
        ("CUBLAS_FILL_MODE_LOWER", LOWER.0),
        ("CUSOLVER_EIG_MODE_NOVECTOR", VALUES.0),
        ("CUSOLVER_EIG_MODE_VECTOR", VECTORS.0),
        ("CUSOLVER_STATUS_SUCCESS", 0),
        ("CUBLAS_STATUS_SUCCESS", 0),
    ];
    for (expression, value) in values {
        program += &format!("_Static_assert({expression} == {value}, \"Rust has {value}\");\n");
    }
    let elements = ["float", "double", "cuComplex", "cuDoubleComplex"];
    let reals = ["float", "double", "float", "double"];
    for (((_, letter), element), real) in LETTERS.iter().zip(elements).zip(reals) {
        program += &format!("void with_{letter}(void) {{ typedef {element} T; typedef {real} R;\n");
        for (pattern, status, parameters) in declarations() {
            let name = name(pattern, letter);
            let parameters = parameters.join(", ");
            let is_same =
                format!("__builtin_types_compatible_p(__typeof__({name}), {status}({parameters}))");
            program += &format!("_Static_assert({is_same}, \"{name}\");\n");
        }
        program += "}\n";
    }
    program
}

#[test]
#[ignore = "downloads the plugin for CUDA with all its libraries"]
fn declarations_match_nvidias_headers() {
    let plugin = crate::install_plugin(crate::Platform::Cuda).unwrap();
    let include = plugin
        .ancestors()
        .nth(3)
        .unwrap()
        .join("nvidia/cu13/include");
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("declarations.c");
    std::fs::write(&source, program()).unwrap();

    // The headers include others, from wheels that the plugin does not need.
    let mut pip = Command::new("python3");
    pip.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "nvidia-cuda-crt<14",
        "nvidia-cuda-cccl<14",
    ]);
    assert!(
        pip.arg("--target")
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );

    let mut compiler = Command::new("cc");
    compiler
        .args(["-std=c11", "-w", "-fsyntax-only", "-I"])
        .arg(include);
    compiler
        .arg("-I")
        .arg(folder.path().join("nvidia/cu13/include"))
        .arg(source);
    let output = compiler.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
