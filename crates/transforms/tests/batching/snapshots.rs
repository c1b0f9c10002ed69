//! The IR before and after each rewrite, for people to review.

use crate::control::{counting, recurrence};
use crate::support::*;
use traxel_ir::*;
use traxel_transforms::vmap;

fn snapshot(name: &str, before: &Program, what: String, after: &Program) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../../../snapshots/transforms");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, format!("{before}\n\n// {what}\n\n{after}")));
}

fn batched(name: &str, program: &Program, in_axes: &[Option<usize>]) {
    let (after, out_axes) = vmap(program, 8, Some("i"), in_axes).unwrap();
    snapshot(
        name,
        program,
        format!("vmap from {in_axes:?} to {out_axes:?}"),
        &after,
    );
}

#[test]
fn vmap_of_a_layer() {
    let layer = build(&[f(&[3, 4]), f(&[4]), f(&[3])], |b, x| {
        let contract = [[0][..].into(), [0][..].into()];
        let product = b.emit(
            Op::Dot(Box::new(Dot {
                contract,
                ..Dot::default()
            })),
            &[x[2], x[0]],
        );
        let biased = b.add(product, x[1]);
        let y = b.unary(UnaryOp::Tanh, biased);
        vec![
            y,
            b.emit(over("i", 8, Collective::Reduce(ReduceOp::Sum)), &[y]),
        ]
    });
    batched("vmap_layer", &layer, &[None, None, Some(0)]);
}

#[test]
fn vmap_of_loops() {
    let scanned = single(
        scan(recurrence(), 1, 2, 5),
        &[f(&[2]), f(&[2]), f(&[2]), f(&[5, 2])],
    );
    batched("vmap_scan", &scanned, &[None, None, None, Some(0)]);
    batched(
        "vmap_while",
        &counting(|b, _, x| b.mul(x, x)),
        &[Some(0), None, None],
    );
}

#[test]
fn replicate_of_nested_maps() {
    let share = build(&[f(&[])], |b, x| {
        let inner = b.emit(over("j", 4, Collective::Reduce(ReduceOp::Sum)), x);
        let total = b.emit(over("i", 2, Collective::Reduce(ReduceOp::Sum)), &[inner]);
        vec![b.div(x[0], total)]
    });
    let program = build(&[f(&[4])], |b, x| {
        b.apply(Log::default().callback(), x);
        b.inline(&pmap("j", 4, share), x)
    });
    let (after, replicas) = replicated(&program, Some(("i", 2)), &[]).unwrap();
    snapshot(
        "replicate_nested",
        &program,
        format!("as the body of a pmap over i, of size 2: {replicas} replicas"),
        &after,
    );
}
