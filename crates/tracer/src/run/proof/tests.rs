//! With no GPU, a library's call runs as its body, which is what the library is documented to do
//! with those operands. So this checks all that lowering puts around the call.

use super::*;
use crate::{DType, Gpu};
use traxel_ir::{CallKind, MaskKind, Op, simplify, strip};
use traxel_lowering::{Options, Target};

const MASKS: [MaskKind; 7] = [
    MaskKind::None,
    MaskKind::Causal,
    MaskKind::Window,
    MaskKind::Padding { causal: false },
    MaskKind::Padding { causal: true },
    MaskKind::Bias { causal: false },
    MaskKind::Bias { causal: true },
];

#[test]
fn what_surrounds_cudnn_keeps_the_results() {
    for (number, mask) in MASKS.into_iter().enumerate() {
        for gradient in [false, true] {
            let grouped = number % 2 == 0;
            let form = Form::Attention {
                dtype: DType::F16,
                head: 8,
                mask,
                grouped,
                gradient,
            };
            let Trial {
                program,
                operands,
                tolerance,
            } = Trial::of(form).unwrap();
            let on_trial = Some(form);
            let libraries = Libraries {
                cudnn: true,
                capability: [9, 0],
                on_trial,
                ..Default::default()
            };
            let for_gpu = Options::new(Target::Gpu).libraries(libraries);
            let rewritten = for_gpu.rewrite(&simplify(&strip(&program))).unwrap();
            let used = rewritten.find(&|op| {
                let Op::Call(call) = op else { return None };
                let CallKind::Library(library) = &call.kind else {
                    return None;
                };
                Some(library.form)
            });
            assert_eq!(used, on_trial);

            let [found, expected] = [rewritten, program].map(|program| {
                Compiled::new(&Plan::new("trial", &program, &[]).unwrap())
                    .unwrap()
                    .run(&operands)
                    .unwrap()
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

/// With a plugin of 0.12, cuDNN checks a call and finds engines for it with no device. Only loading
/// one fails.
#[test]
#[ignore = "needs the plugin, cuDNN and stub of a driver that .ci/full sets up"]
fn cudnn_has_an_engine_for_every_form() {
    let refusal = |gpu, form| {
        let libraries = Libraries {
            on_trial: Some(form),
            ..libraries(Some(Gpu::H100))
        };
        let program = Trial::of(form).unwrap().program;
        let plan = Plan::new("trial", &program, &[]).unwrap();
        let machine = Machine::of(Some(gpu)).with_libraries(libraries);
        let error = machine.planned(&plan).unwrap_err().to_string();
        (!error.contains("graph_.build_plans()")).then(|| format!("{gpu}, {form}: {error:.300}"))
    };
    let kinds = [
        (Gpu::H100, DType::Bf16, 256, true),
        (Gpu::H100, DType::F16, 64, false),
        (Gpu::A100, DType::Bf16, 128, true),
    ];
    let mut refusals = Vec::new();
    for (gpu, dtype, head, grouped) in kinds {
        for (mask, gradient) in MASKS
            .into_iter()
            .flat_map(|mask| [(mask, false), (mask, true)])
        {
            refusals.extend(refusal(
                gpu,
                Form::Attention {
                    dtype,
                    head,
                    mask,
                    grouped,
                    gradient,
                },
            ));
        }
    }
    assert!(refusals.is_empty(), "{refusals:#?}");

    let dtype = DType::Bf16;
    let mask = MaskKind::None;
    let too_wide = Form::Attention {
        dtype,
        head: 256,
        mask,
        grouped: false,
        gradient: true,
    };
    assert!(refusal(Gpu::A100, too_wide).is_some());
}
