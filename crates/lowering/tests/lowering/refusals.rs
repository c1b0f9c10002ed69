//! What lowering answers with an error, placed at the user's line.

use crate::cases::{Case, control::program};
use std::panic::Location;
use traxel_ir::{Axis, Collective, CustomLinear, DType, Error, ErrorKind, Op, Pmap};
use traxel_ir::{Rule, Type};
use traxel_lowering::{Options, Target, lower};

/// The error for `op` on an `f32[2]`, in a module of four replicas.
#[track_caller]
fn refusal(op: Op) -> Error {
    let here = Location::caller();
    let case = Case::new(0, |s| {
        s.b.source.location = Some(here);
        let x = s.small(DType::F32, &[2]);
        s.show(op, &[x]);
    });
    let error = lower(&case.program, &Options::new(Target::Cpu).replicas(4)).unwrap_err();
    assert_eq!(error.location(), Some(here));
    error
}

#[test]
fn forward_mode_through_a_custom_vjp_names_the_alternatives() {
    let transpose = Rule::new(|| panic!("lowering has no use for a transpose"));
    let results = vec![Type::scalar(DType::F32)];
    let error = refusal(Op::CustomLinear(CustomLinear {
        forward: None,
        transpose,
        residuals: 0,
        results,
    }));
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let text = error.to_string();
    assert!(
        text.starts_with("forward mode through a custom_vjp function"),
        "{text}"
    );
    assert!(
        text.contains("custom_jvp") && text.contains("reverse mode"),
        "{text}"
    );
}

#[test]
fn what_the_pmap_rewrite_removes_is_a_bug() {
    let body = program(vec![Type::scalar(DType::F32)], |_, params| params.into());
    let gather = |axis| Op::Collective {
        op: Collective::Gather,
        axis,
    };
    for op in [
        Op::Pmap(Pmap {
            body,
            name: None,
            size: 2,
            mapped: vec![true],
            mesh: None,
        }),
        gather(Axis::Named {
            name: "i".into(),
            size: 4,
        }),
        gather(Axis::Replicas { stride: 1, size: 3 }),
        gather(Axis::Replicas { stride: 0, size: 2 }),
    ] {
        assert_eq!(refusal(op).kind(), ErrorKind::Internal);
    }
}

#[test]
fn options_must_fit_the_program() {
    let program = program(vec![Type::scalar(DType::F32)], |_, params| params.into());
    let options = Options::new(Target::Cpu);
    for options in [options.clone().donate(&[true, true]), options.replicas(0)] {
        assert_eq!(
            lower(&program, &options).unwrap_err().kind(),
            ErrorKind::Internal
        );
    }
}
