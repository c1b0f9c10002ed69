//! Programs before and after differentiation, for people to read.

use crate::check::{floats, program};
use crate::forms::*;
use traxel_ir::{Program, ReduceOp, simplify};
use traxel_transforms::{jvp, vjp};

fn snapshot(name: &str, f: &Program, after: &[(&str, Program)]) {
    let parts = after
        .iter()
        .map(|(title, program)| format!("\n// {title}\n{}\n", simplify(program)));
    let text = format!("// before\n{f}\n{}", parts.collect::<String>());
    insta::with_settings!({
        snapshot_path => "../../../../snapshots/transforms",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, text) });
}

fn forward_mode(name: &str, f: &Program) {
    snapshot(
        name,
        f,
        &[("after", jvp(f, &floats(&f.param_types())).unwrap())],
    );
}

fn reverse_mode(name: &str, f: &Program) {
    let passes = vjp(f, &floats(&f.param_types()), &[true]).unwrap();
    snapshot(
        name,
        f,
        &[("forward", passes.forward), ("backward", passes.backward)],
    );
}

#[test]
fn before_and_after() {
    let waves = program(&[&[3], &[3]], |b, x| vec![wave(b, x[0], x[1])]);
    forward_mode("jvp", &waves);
    reverse_mode("grad", &waves);
    forward_mode("jvp_scan", &recurrence(10));
    reverse_mode("grad_scan", &recurrence(10));
    let saved = program(&[&[3], &[3]], |b, x| {
        checkpoint(b, x, &|b, x| b.inline(&waves, x))
    });
    reverse_mode("grad_checkpoint", &saved);
    let pooled = program(&[&[8, 8]], |b, x| {
        b.apply(pool(ReduceOp::Max, &[window(2, 2); 2]), x)
    });
    reverse_mode("grad_max_pool", &pooled);
}
