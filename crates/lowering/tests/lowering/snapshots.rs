//! The HLO of each op family, and of each pass's showcase, as text to review.

use crate::cases::{Case, FAMILIES, callbacks, collectives, elementwise, movement, products};
use traxel_ir::{Axis, Collective, Conv, ConvRole, DType, Op, ReduceOp};
use traxel_lowering::{Options, Target, lower};

fn snapshot(name: &str, case: &Case, options: Options) {
    let text = lower(&case.program, &options.name(name)).unwrap().to_text();
    insta::with_settings!({
        snapshot_path => concat!(env!("CARGO_MANIFEST_DIR"), "/../../snapshots/lowering"),
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(format!("hlo_{name}"), text) });
}

#[test]
fn complex_constants_are_pairs() {
    let case = Case::of(crate::cases::elementwise::complex, DType::F32);
    let text = lower(&case.program, &Options::new(Target::Cpu))
        .unwrap()
        .to_text();
    assert!(
        text.contains("c64[] constant((0.5, -0.25))")
            && text.contains("fft_type=IRFFT, fft_length={3,7}")
    );
}

#[test]
fn op_families() {
    for &(name, family) in FAMILIES {
        snapshot(
            name,
            &Case::of(family, DType::F32),
            Options::new(Target::Gpu),
        );
    }
}

#[test]
fn ops_on_integers() {
    let case = Case::new(0, |s| {
        elementwise::unary(s, DType::U8);
        elementwise::binary(s, DType::I16);
    });
    snapshot("integers", &case, Options::new(Target::Gpu));
}

#[test]
fn collectives_along_the_outer_of_two_axes() {
    let case = Case::new(0, |s| collectives::along(s, DType::F32, 2, 2));
    snapshot("collectives", &case, Options::new(Target::Gpu).replicas(4));
}

#[test]
fn callbacks_pass_a_ticket_along() {
    let case = Case::new(0, |s| callbacks::everywhere(s, &Default::default()));
    snapshot("callbacks", &case, Options::new(Target::Cpu));
}

#[test]
fn widen_halves() {
    let case = Case::new(0, |s| {
        let x = s.small(DType::F16, &[3, 4]);
        s.show(Op::Dot(Box::default()), &[x, x]);
        for op in [ReduceOp::Sum, ReduceOp::Max] {
            s.show(
                Op::Reduce {
                    op,
                    axes: movement::dims(&[0]),
                },
                &[x],
            );
        }
    });
    snapshot("cpu_widen_halves", &case, Options::new(Target::Cpu));
}

#[test]
fn forward_convolutions() {
    let case = Case::of(products::conv, DType::F32);
    snapshot("cpu_forward_convolutions", &case, Options::new(Target::Cpu));
}

#[test]
fn patch_products() {
    let case = Case::new(0, |s| {
        let args = [
            s.small(DType::F32, &[8, 2, 2, 5]),
            s.small(DType::F32, &[3, 3, 5, 7]),
        ];
        let axes = vec![products::axis(2, 3, 1, 1); 2];
        s.show(
            Op::Conv(
                Conv {
                    role: ConvRole::Output,
                    axes,
                    groups: 1,
                    precision: Default::default(),
                }
                .into(),
            ),
            &args,
        );
    });
    snapshot("cpu_patch_products", &case, Options::new(Target::Cpu));
}

#[test]
fn native_convolutions() {
    let axes = [products::axis(8, 3, 1, 1); 2];
    let case = Case::new(0, |s| {
        products::conv_roles(s, DType::F32, &axes, [8, 1, 64, 96])
    });
    let options = |target| Options::new(target).kernels(traxel_lowering::Kernels::All);
    snapshot("cpu_native_convolutions", &case, options(Target::Cpu));
    let on_gpu = traxel_lowering::lower(&case.program, &options(Target::Gpu)).unwrap();
    assert!(!on_gpu.to_text().contains("custom-call"));
}

#[test]
fn gathered_extremes() {
    let case = Case::new(0, |s| {
        for dtype in [DType::F32, DType::I32] {
            let x = s.small(dtype, &[3]);
            let axis = Axis::Replicas { stride: 1, size: 2 };
            s.show(
                Op::Collective {
                    op: Collective::Reduce(ReduceOp::Max),
                    axis,
                },
                &[x],
            );
        }
    });
    snapshot(
        "cpu_gathered_extremes",
        &case,
        Options::new(Target::Cpu).replicas(2),
    );
}

#[test]
fn unrounded_moves() {
    let case = Case::new(0, |s| {
        let x = s.input(traxel_ir::Literal::scalar(DType::Bf16, 1));
        let relu = s.b.binary_scalar(traxel_ir::BinaryOp::Max, x, 0);
        s.show(Op::Convert(DType::F32), &[relu]);
    });
    snapshot("cpu_unrounded_moves", &case, Options::new(Target::Cpu));
}

#[test]
fn saturated_erf() {
    let case = Case::new(0, |s| {
        let x = s.input(traxel_ir::Literal::scalar(DType::F32, 1));
        s.show(Op::Unary(traxel_ir::UnaryOp::Erf), &[x]);
    });
    snapshot("cpu_saturated_erf", &case, Options::new(Target::Cpu));
}

#[test]
fn pointwise_products() {
    let axes = [products::axis(4, 1, 2, 0), products::axis(4, 1, 1, 0)];
    let case = Case::new(0, |s| {
        products::conv_roles(s, DType::F32, &axes, [2, 1, 3, 5])
    });
    snapshot("cpu_pointwise_products", &case, Options::new(Target::Cpu));
}
