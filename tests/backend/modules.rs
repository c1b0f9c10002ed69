//! What XLA makes of a module as a whole: donation, metadata, and the forms that it keeps.

use crate::cases::{Case, control, products};
use crate::device::{CLIENT, compile, compile_options, download, upload};
use std::panic::Location;
use traxel_ir::{DType, Op, Scan, Source, UnaryOp, interpret};
use traxel_lowering::{Options, Target, lower};

fn optimized(case: &Case) -> String {
    let module = lower(&case.program, &Options::new(Target::Cpu)).unwrap();
    CLIENT
        .optimized_hlo(
            &module.to_proto(),
            &compile_options(&Options::new(Target::Cpu)),
        )
        .unwrap()
}

#[test]
fn donated_arguments_are_consumed_if_a_result_has_their_type() {
    let Case { program, args } = Case::new(0, |s| {
        let [a, b, unmatched, kept, empty] =
            [[64], [64], [3], [64], [0]].map(|shape| s.small(DType::F32, &shape));
        s.show(Op::StopGradient, &[b]);
        s.show(Op::Unary(UnaryOp::Neg), &[a]);
        s.show(Op::Concat(0), &[unmatched, kept]);
        s.show(Op::StopGradient, &[kept]);
        s.show(Op::StopGradient, &[empty]);
    });
    let options = Options::new(Target::Cpu).donate(&[true, true, true, false, true]);
    let executable = compile(&lower(&program, &options).unwrap(), &options, 1);
    let buffers: Vec<_> = args.iter().map(|arg| upload(arg, 0)).collect();
    let results = executable.run(&buffers.iter().collect::<Vec<_>>()).unwrap();
    assert_eq!(
        download(&results, &program),
        interpret(&program, &args).unwrap()
    );
    let consumed = buffers.iter().map(crate::device::is_donated);
    assert_eq!(
        consumed.collect::<Vec<_>>(),
        [true, true, false, false, true]
    );
}

/// Names that would end a string, a line or a comment, or pass for a keyword.
pub const AWKWARD_NAMES: &[&str] = &[
    "",
    "a\"} ROOT x = \\",
    "line\nbreak\r\t\0",
    "/* é1 😀 */ //",
    "ENTRY",
    "f32",
    "9%",
    "__x",
    "nan",
];

pub fn named(name: &str) -> (Case, Options) {
    let case = Case::new(0, |s| {
        s.b.source = Source {
            location: Some(Location::caller()),
            scope: Some(name.into()),
            node: None,
        };
        control::scan(s, DType::F32);
    });
    (case, Options::new(Target::Cpu).name(name))
}

#[test]
fn any_name_compiles() {
    for name in AWKWARD_NAMES {
        let (Case { program, args }, options) = named(name);
        let buffers: Vec<_> = args.iter().map(|arg| upload(arg, 0)).collect();
        let executable = compile(&lower(&program, &options).unwrap(), &options, 1);
        let results = executable.run(&buffers.iter().collect::<Vec<_>>()).unwrap();
        assert_eq!(
            download(&results, &program),
            interpret(&program, &args).unwrap(),
            "{name:?}"
        );
    }
}

#[test]
fn scopes_reach_the_optimized_module() {
    let text = optimized(&named("block/conv3").0);
    assert!(text.contains("op_name=\"block/conv3/scan\""), "{text}");
}

#[test]
fn a_scan_does_not_copy_what_it_stacks_at_each_step() {
    for (unroll, reverse) in [(1, false), (1, true), (3, false)] {
        let case = Case::new(0, |s| {
            control::scan_of(s, DType::F32, 1000, unroll, reverse)
        });
        let text = optimized(&case);
        let (called, _entry) = text.split_once("\nENTRY").unwrap();
        assert!(called.contains("dynamic-update-slice("));
        let copies = |line: &str| line.contains("= f32[1000,2]") && line.contains(" copy(");
        assert!(!called.lines().any(copies), "{text}");
    }
}

/// `case` as the body of a loop that carries nothing but feeds it different arguments each time.
fn looped(case: Case) -> Case {
    Case::new(0, |s| {
        let types = case.program.param_types();
        let xs: Vec<_> = types
            .iter()
            .map(|ty| s.small(ty.dtype, &ty.with_axis(0, 2).shape))
            .collect();
        let body = case.program.into();
        let scan = Scan {
            body,
            constants: 0,
            carries: 0,
            length: 2,
            reverse: false,
            unroll: 1,
        };
        s.show(Op::Scan(scan), &xs);
    })
}

#[test]
fn convolutions_in_a_loop_keep_the_form_of_the_fast_kernel() {
    let fast = ["b0f_0io->b0f", "b01f_01io->b01f", "b012f_012io->b012f"];
    let mut seen = 0;
    for seed in 0..30 {
        let dtype = [DType::F32, DType::F16, DType::Bf16][seed % 3];
        let text = optimized(&looped(Case::new(seed as u64, |s| {
            products::random_conv(s, dtype)
        })));
        for line in text.lines().filter(|line| line.contains(" convolution(")) {
            let labelled = fast
                .iter()
                .any(|labels| line.contains(&format!("dim_labels={labels}")));
            assert!(
                labelled && line.contains("= f32[") && !line.contains("reversal"),
                "{line}"
            );
            seen += 1;
        }
    }
    assert!(seen >= 12, "only {seen} convolutions were left to check");
}
