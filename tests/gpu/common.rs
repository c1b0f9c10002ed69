//! Reading XLA's optimised HLO.

use traxel::{Config, DType, Gpu, Jit, Tensor, Tree, jit, planning_for};

pub fn floats<const N: usize>(shape: [usize; N]) -> Tensor {
    Tensor::placeholder(shape, DType::F32)
}

/// What XLA makes of `f` for an H100.
pub fn optimized<A: Tree, O: Tree>(f: impl Fn(A) -> O, args: A) -> String {
    optimized_jit(&jit(f), &args)
}

pub fn optimized_jit<A: Tree, O: Tree>(f: &Jit<A, O, impl Fn(A) -> O>, args: &A) -> String {
    let text = planning_for(Gpu::H100, || f.optimized_hlo(args)).unwrap();
    assert_nothing_leaks(&text);
    text
}

/// The CPU's kernels are custom calls named `traxel_...`, and its options are named `xla_cpu_...`.
#[track_caller]
pub fn assert_nothing_leaks(text: &str) {
    let calls = text.split("custom_call_target=\"").skip(1);
    let own: Vec<_> = calls.filter_map(|rest| rest.split('"').next()).collect();
    let is_for_gpus =
        |name: &str| name == "traxel_callback" || name.starts_with("traxel_cusolver_");
    let leaks = |name: &&&str| name.starts_with("traxel") && !is_for_gpus(name);
    assert_eq!(own.iter().find(leaks), None);
    assert!(!text.contains("xla_cpu"));
}

/// The opcode of each instruction of the entry that launches something.
pub fn kernels(text: &str) -> Vec<&str> {
    fn opcode(line: &str) -> Option<&str> {
        let is_name = |word: &&str| word.chars().all(|c| c.is_ascii_lowercase() || c == '-');
        let calls = line
            .split(' ')
            .filter_map(|word| Some(word.split_once('(')?.0));
        calls.filter(is_name).find(|name| !name.is_empty())
    }
    let entry = text.split("\nENTRY ").nth(1).unwrap().lines().skip(1);
    let free = [
        "parameter",
        "constant",
        "tuple",
        "get-tuple-element",
        "bitcast",
    ];
    entry
        .filter_map(opcode)
        .filter(|opcode| !free.contains(opcode))
        .collect()
}

/// Whether this process is for `test` alone, and so can be configured. If not, it starts that one.
pub fn is_configured(test: &str, config: Config) -> bool {
    if std::env::var_os("ALONE").is_some() {
        return traxel::configure(config).map(|()| true).unwrap();
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command
        .args([test, "--exact", "--ignored"])
        .env("ALONE", "1")
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("1 passed"),
        "{output:?}"
    );
    false
}
