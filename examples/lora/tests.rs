//! Against the losses that scripts/peers/torch_lora.py prints for this job, with PEFT in f32.

use super::*;

#[test]
#[ignore = "it downloads pretrained weights"]
fn pretrained_smol_has_pytorchs_losses_across_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let job = "lora LICENSE --accumulate 2 --batch 1 --length 32 --out";
    let flags = |steps| {
        Flags::parse_from(
            job.split(' ')
                .chain(folder.path().to_str())
                .chain(["--steps", steps]),
        )
    };
    let losses = ["2", "4"]
        .map(|steps| train(&flags(steps)).unwrap())
        .concat();
    assert_eq!(losses.len(), 4);
    for (loss, expected) in losses.iter().zip([2.21248, 1.96563, 1.81964, 1.87163]) {
        assert!((loss - expected).abs() < 1e-3, "{losses:?}");
    }
}
