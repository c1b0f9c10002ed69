//! Collectives on four CPU devices, against the interpreter's replicas.

use crate::cases::{Case, Sheet, collectives, edges};
use crate::device::{DEVICES, check};
use traxel_ir::{Axis, Collective, DType, Literal, Op, ReduceOp};
use traxel_lowering::Target;

fn check_replicas(name: &str, fill: impl Fn(&mut Sheet, usize)) {
    let cases: Vec<_> = (0..DEVICES)
        .map(|i| Case::new(i as u64, |s| fill(s, i)))
        .collect();
    check(name, &cases, &[Target::Cpu]);
}

#[test]
fn on_every_element_type() {
    for &dtype in DType::ALL {
        check_replicas(&dtype.to_string(), |s, _| {
            collectives::along(s, dtype, 1, DEVICES)
        });
    }
}

#[test]
fn within_groups_of_replicas() {
    for (stride, size) in [(1, 2), (2, 2), (1, 1), (4, 1)] {
        let name = format!("stride {stride}, size {size}");
        check_replicas(&name, |s, _| {
            collectives::along(s, DType::F32, stride, size)
        });
    }
}

#[test]
fn extremes_of_edge_values_and_of_scalars() {
    let axis = Axis::Replicas {
        stride: 1,
        size: DEVICES,
    };
    for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_complex()) {
        check_replicas(&dtype.to_string(), |s, replica| {
            let edges = edges(dtype);
            let n = edges.ty().count();
            let rotated = (0..n).map(|i| edges.get((i + 3 * replica) % n));
            let x = s.input(Literal::from_scalars(edges.ty().clone(), rotated));
            for x in [x, s.small(dtype, &[]), s.small(dtype, &[0])] {
                let extremes = [ReduceOp::Max, ReduceOp::Min].map(Collective::Reduce);
                for op in extremes.into_iter().chain([Collective::Gather]) {
                    s.show(
                        Op::Collective {
                            op,
                            axis: axis.clone(),
                        },
                        &[x],
                    );
                }
            }
        });
    }
}

/// One after another, 16 bits would lose each of the small terms.
#[test]
fn a_sum_of_halves_is_rounded_once_on_every_target() {
    use traxel_ir::{Axis, Collective, DType, Literal, Op, Program, ReduceOp, Type};
    let op = Collective::Reduce(ReduceOp::Sum);
    let axis = Axis::Replicas { stride: 1, size: 4 };
    let sum = Op::Collective { op, axis };
    let program = Program::build([Type::scalar(DType::Bf16)], |b, x| Ok(b.apply(sum, x))).unwrap();
    let terms = [256.0, 0.75, 0.75, 0.5].map(|term| vec![Literal::scalar(DType::Bf16, term)]);
    for target in crate::device::TARGETS {
        let options = traxel_lowering::Options::new(target).replicas(4);
        let text = traxel_lowering::lower(&program, &options)
            .unwrap()
            .to_text();
        assert!(text.contains("f32[] all-reduce"), "{text}");
        assert_eq!(
            crate::device::run(&program, &terms, options)[0][0]
                .get(0)
                .to_f64(),
            258.0
        );
    }
}
