//! A module as a whole: its name, aliases, sources and size.

use crate::cases::{Case, control, products};
use std::panic::Location;
use traxel_ir::{DType, Op, Source, UnaryOp};
use traxel_lowering::{Module, Options, Target, lower};

fn module(case: &Case, options: impl FnOnce(Options) -> Options) -> Module {
    lower(&case.program, &options(Options::new(Target::Cpu))).unwrap()
}

fn header(module: Module) -> String {
    module.to_text().lines().next().unwrap().into()
}

#[test]
fn donated_parameters_take_results_of_their_type_in_order() {
    let case = Case::new(0, |s| {
        let params = [2, 2, 3, 2, 4, 2].map(|size| s.small(DType::F32, &[size]));
        for i in [2, 0, 0] {
            s.show(Op::Unary(UnaryOp::Neg), &[params[i]]);
        }
    });
    assert_eq!(
        header(module(&case, |o| o.donate(&[false, true, true, true, true, true]))),
        "HloModule main, input_output_alias={ {0}: (2, {}, may-alias), {1}: (1, {}, may-alias), \
         {2}: (3, {}, may-alias) }"
    );
}

#[test]
fn a_name_becomes_one_that_hlo_allows() {
    let case = Case::new(0, |_| ());
    let names = [
        ("step", "step"),
        ("a, b\n", "a__b_"),
        ("", "module_"),
        ("f32", "module_f32"),
    ];
    for (given, shown) in names {
        assert_eq!(
            header(module(&case, |o| o.name(given))),
            format!("HloModule {shown}")
        );
    }
}

#[test]
fn sources_survive_the_passes_and_are_escaped() {
    let here = Location::caller();
    let case = Case::new(0, |s| {
        s.b.source = Source {
            location: Some(here),
            scope: Some("a\"\\\né1".into()),
            node: None,
        };
        products::conv(s, DType::F16);
    });
    let module = module(&case, |o| o);
    assert!(!module.to_text().contains("metadata"));
    let text = module.to_text_with_sources();
    let computed = |line: &&str| !line.contains(" parameter(") && !line.contains("ROOT tuple");
    let lines: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with("  "))
        .filter(computed)
        .collect();
    assert!(lines.len() > 6);
    for line in lines {
        assert!(
            line.contains(r#"metadata={op_name="a\"\\\012\303\2511/"#),
            "{line}"
        );
        assert!(
            line.ends_with(&format!("modules.rs\" source_line={}}}", here.line())),
            "{line}"
        );
    }
}

#[test]
fn a_scan_is_as_long_in_hlo_for_any_number_of_steps() {
    let lines = |length| {
        let case = Case::new(0, |s| control::scan_of(s, DType::F32, length, 2, false));
        module(&case, |o| o).to_text().lines().count()
    };
    assert_eq!(lines(5), lines(10_001));
}

#[test]
fn a_reducer_is_emitted_once() {
    let case = Case::new(0, |s| (0..3).for_each(|_| products::reduce(s, DType::F32)));
    let text = module(&case, |o| o).to_text();
    assert_eq!(text.matches("\nadd_f32.").count(), 1);
    assert_eq!(text.matches("to_apply=add_f32.").count(), 6);
}
