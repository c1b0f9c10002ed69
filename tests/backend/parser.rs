//! XLA's own parser as the judge of our text, and of its agreement with our proto.

use crate::cases::{Case, FAMILIES, callbacks, collectives};
use crate::device::TARGETS;
use crate::modules::{AWKWARD_NAMES, named};
use std::fs;
use std::path::{Path, PathBuf};
use traxel_ir::DType;
use traxel_lowering::{Options, Target, lower};
use traxel_runtime::{canonical_hlo_from_proto, canonical_hlo_from_text};

fn hlo_snapshots(folder: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        let is_hlo = name.starts_with("hlo_") && name.ends_with(".snap");
        if path.is_dir() {
            hlo_snapshots(&path)
        } else {
            is_hlo.then_some(path).into_iter().collect()
        }
    };
    fs::read_dir(folder)
        .unwrap()
        .flat_map(|entry| within(entry.unwrap().path()))
        .collect()
}

#[test]
fn reads_every_snapshot() {
    let paths = hlo_snapshots(&Path::new(env!("CARGO_MANIFEST_DIR")).join("snapshots"));
    assert!(paths.len() >= FAMILIES.len(), "found only {paths:?}");
    for path in paths {
        let snapshot = fs::read_to_string(&path).unwrap();
        let (_header, body) = snapshot.split_once("\n---\n").unwrap();
        canonical_hlo_from_text(body).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
}

#[track_caller]
fn assert_one_module(case: &Case, options: &Options) {
    let module = lower(&case.program, options).unwrap();
    let text = module.to_text_with_sources();
    let parsed = canonical_hlo_from_text(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(
        parsed,
        canonical_hlo_from_proto(&module.to_proto()).unwrap()
    );
}

#[test]
fn text_and_proto_are_the_same_module() {
    for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_complex()) {
        for ((_, family), target) in FAMILIES.iter().flat_map(|f| TARGETS.map(|t| (f, t))) {
            let case = Case::of(*family, dtype);
            assert_one_module(
                &case,
                &Options::new(target).donate(&vec![true; case.args.len()]),
            );
        }
        let case = Case::new(0, |s| collectives::along(s, dtype, 2, 2));
        assert_one_module(&case, &Options::new(Target::Cpu).replicas(8));
    }
    assert_one_module(
        &Case::new(0, crate::cases::movement::top_k),
        &Options::new(Target::Gpu),
    );
    let case = Case::new(0, |s| callbacks::everywhere(s, &Default::default()));
    assert_one_module(&case, &Options::new(Target::Cpu));
}

/// These calls are never run, so their bodies need only their types.
#[test]
fn so_they_are_for_complex_numbers_and_linear_algebra() {
    use traxel_ir::{Call, CallKind, Op, Program, Routine, Solve};
    for dtype in [DType::F32, DType::F64] {
        assert_one_module(
            &Case::of(crate::cases::elementwise::complex, dtype),
            &Options::new(Target::Gpu),
        );
    }
    let solve = Routine::Solve(Solve {
        lower: true,
        unit: true,
        transposed: true,
        right: false,
    });
    for (routine, operands, results) in [(Routine::Cholesky, 1, 1), (solve, 2, 1)] {
        let case = Case::new(0, |s| {
            let operands = vec![s.small(DType::F32, &[9, 9]); operands];
            let body = Program::build(s.b.types(&operands), |_, x| Ok(vec![x[0]; results]))
                .unwrap()
                .into();
            s.show(
                Op::Call(Call {
                    name: "routine",
                    kind: CallKind::Linalg(routine),
                    body,
                }),
                &operands,
            );
        });
        assert_one_module(&case, &Options::new(Target::Gpu));
    }
}

#[test]
fn names_stay_text() {
    for name in AWKWARD_NAMES {
        let (case, options) = named(name);
        assert_one_module(&case, &options);
    }
}
