//! With no GPU, a library's call runs as its body, which is what the library is documented to do
//! with those operands. So this checks all that lowering puts around the call.

use super::*;
use crate::DType;
use traxel_ir::{CallKind, MaskKind, Op, simplify, strip};
use traxel_lowering::{Options, Target};

#[test]
fn what_surrounds_cudnn_keeps_the_results() {
    let masks = [
        MaskKind::None,
        MaskKind::Causal,
        MaskKind::Window,
        MaskKind::Padding { causal: false },
        MaskKind::Padding { causal: true },
        MaskKind::Bias { causal: false },
        MaskKind::Bias { causal: true },
    ];
    for (number, mask) in masks.into_iter().enumerate() {
        for gradient in [false, true] {
            let grouped = number % 2 == 0;
            let form = Form::Attention { dtype: DType::F16, head: 8, mask, grouped, gradient };
            let Trial { program, operands, tolerance } = Trial::of(form).unwrap();
            let on_trial = Some(form);
            let libraries =
                Libraries { cudnn: true, capability: [9, 0], on_trial, ..Default::default() };
            let for_gpu = Options::new(Target::Gpu).libraries(libraries);
            let rewritten = for_gpu.rewrite(&simplify(&strip(&program))).unwrap();
            let used = rewritten.find(&|op| match op {
                Op::Call(traxel_ir::Call { kind: CallKind::Library(library), .. }) => {
                    Some(library.form)
                }
                _ => None,
            });
            assert_eq!(used, on_trial);

            let [found, expected] = [rewritten, program].map(|program| {
                Compiled::new(&Plan::new("trial", program)).unwrap().run(&operands).unwrap()
            });
            for (found, expected) in found.iter().zip(&expected) {
                let distance = distance(&found.to_vec().unwrap(), &expected.to_vec().unwrap());
                // A sound library must pass with room to spare.
                assert!(distance < tolerance / 4.0, "{form}: {distance}");
            }
        }
    }
}

#[test]
fn nans_must_be_in_the_same_places() {
    assert_eq!(distance(&[f64::NAN, 3.0, 5.0], &[f64::NAN, 3.0, 4.0]), 0.2);
    assert_eq!(distance(&[f64::NAN], &[1.0]), f64::INFINITY);
    assert_eq!(distance(&[1.0], &[f64::NAN]), f64::INFINITY);
}
