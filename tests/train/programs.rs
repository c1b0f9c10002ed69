//! What `traxel hlo` prints: the trainer's programs, which must not depend on the amount of data.

use crate::command::Folder;
use crate::common::assert_mentions;

fn hlo(flags: &str) -> String {
    Folder::new().stdout(&format!("hlo {flags}"))
}

#[test]
fn the_resnet9_epoch() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../snapshots/train");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| {
        for stage in ["ir", "hlo"] {
            let text = hlo(&format!(
                "--data cifar10 --width 64 --batch 512 --stage {stage} --convolutions winograd"
            ));
            insta::assert_snapshot!(format!("{stage}_resnet9_epoch"), text);
        }
    });
}

#[test]
fn size_does_not_grow_with_steps_or_examples() {
    // Both sizes take the shuffle two rounds of sorting, and are large enough for a fused loop.
    let [few, many] = [5000, 50000].map(|limit| hlo(&format!("--data cifar10 --limit {limit}")));
    assert_eq!(few.lines().count(), many.lines().count());
    assert!(
        many.len() < few.len() + few.len() / 100,
        "{} and {} bytes",
        few.len(),
        many.len()
    );
}

#[test]
fn the_rate_l2_and_the_other_numbers_are_arguments() {
    assert!(hlo("--lr 0.5 --momentum 0 --seed 9 --epochs 2") == hlo(""));
    let [first, second] =
        ["--l2 0 --epochs 9", "--l2 0.1 --auto-l2 --weight-decay 0"].map(|flags| {
            hlo(&format!(
                "--model mlp --schedule step --weight-decay 0.1 {flags}"
            ))
        });
    assert!(first == second);
}

#[test]
fn each_part_and_stage_prints() {
    let forward = hlo("--program forward --preset dawnbench");
    assert_mentions(&forward, &["HloModule", "f16[512,32,32,3]", "f16[512,10]"]);
    assert!(!forward.contains("u8["));
    let step = hlo("--program step --stage ir --model mlp");
    assert_mentions(&step, &["u8[32,8,8,1]"]);
    assert!(!step.contains("scan") && hlo("--stage ir --model mlp").contains("scan"));
    assert_mentions(hlo("--model mlp --devices 2"), &["all-reduce"]);
    assert_mentions(
        hlo("--model mlp --program step --stage optimized"),
        &["fusion"],
    );
}

#[test]
fn printing_needs_no_plugin_and_no_data() {
    let folder = Folder::new();
    let mut command = folder.command("hlo --preset dawnbench --driver plugin --devices 2");
    command
        .env("TRAXEL_HOME", folder.path("home"))
        .env("TRAXEL_PLUGIN", "missing.so");
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(folder.names().is_empty());
}
