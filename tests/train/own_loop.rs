//! A user's own data-parallel loop, on one device, on a mesh and on several hosts.
//!
//! It fine-tunes frozen bf16 weights through a LoRA, with `ClipByNorm`. Only its mesh and the
//! optimiser's outermost part differ between the cases.

use std::path::Path;

use traxel::layers::Dense;
use traxel::optim::{self, ClipByNorm, Optimizer, WeightDecay};
use traxel::parallel::Hosts;
use traxel::run::RunOptions;
use traxel::sharding::{Mesh, Rules, Slices, device_put, from_local, shard_map};
use traxel::tree::{self, Mask};
use traxel::{DType, Result, Tensor, Tree, grad_mut, jit, pmean, random, weights};

use crate::command::Folder;
use crate::common::{assert_close, assert_mentions, four_devices, made_up, rerun, values};

const AXES: [&str; 2] = ["hosts", "data"];
const STEPS: usize = 7;
const BATCH: usize = 12;

#[derive(Clone, Tree)]
struct Net {
    base: Dense,
    /// No number of devices in these tests divides its 5 outputs, so its bias is padded or whole.
    head: Dense,
}

impl Net {
    fn new() -> Self {
        let frozen = made_up("base", &[8, 12]).cast(DType::Bf16);
        let mut base = Dense::from_weights(frozen, None);
        base.add_lora(&random::key(0), 4, 8.0);
        Self {
            base,
            head: Dense::new(&random::key(1), 12, 5),
        }
    }

    fn loss(&self, x: &Tensor) -> Tensor {
        (self.head.forward(&self.base.forward(x).tanh()) - x.slice(1, ..5))
            .square()
            .mean(..)
    }
}

/// The limit is low enough to clip every step, and momentum passes the clipped size on.
fn chain() -> impl Optimizer + Clone {
    let decay = optim::masked(Mask::rank(2), WeightDecay::new(0.01));
    (ClipByNorm::new(0.01), decay, optim::momentum(2.0, 0.9))
}

fn batch(step: usize) -> Tensor {
    made_up(&format!("batch{step}"), &[BATCH, 8])
}

/// The weights and the optimiser's state after a loop with no mesh, no `jit` and no `Run`.
pub fn expected() -> Vec<f32> {
    let mut net = Net::new();
    let optimizer = chain();
    let mut moments = optimizer.init(&net);
    for step in 0..STEPS {
        let (_, gradients) = grad_mut(&mut net, |net| net.loss(&batch(step)));
        assert!(
            values(&gradients).iter().any(|slope| slope.abs() > 0.01),
            "nothing is clipped"
        );
        optimizer.apply(&mut net, &mut moments, gradients);
    }
    // In the order of a file.
    values(&weights::from_bytes(&weights::to_bytes(&(net, moments)).unwrap()).unwrap())
}

/// Trains in `folder`, or resumes there. The process kills itself in step `KILL_AT`, if that is
/// set.
fn train<O: Optimizer>(
    hosts: Hosts,
    mesh: &Mesh,
    optimizer: O,
    place_moments: impl Fn(&O::State<Net>) -> Rules,
    folder: &Path,
) -> Result<()> {
    let net = Net::new();
    let moments = optimizer.init(&net);
    let layout = Rules::from((mesh.sharding(()), place_moments(&moments)));
    let mut state = device_put(&(net, moments), &layout);
    let rows = mesh.sharding(AXES);

    let step = |((mut net, mut moments), x): ((Net, O::State<Net>), Tensor)| {
        let (loss, gradients) = grad_mut(&mut net, |net| net.loss(&x));
        optimizer.apply(&mut net, &mut moments, gradients);
        ((net, moments), pmean(&loss, AXES))
    };
    let step = jit(shard_map(
        step,
        (&layout, &rows),
        (&layout, mesh.sharding(())),
    ));

    let options = RunOptions::new().checkpoint_every(2).signals(false);
    let mut run = options.open(folder, STEPS, &mut state)?;
    while let Some(number) = run.next(&state)? {
        let share = BATCH / hosts.count();
        let own = batch(number).slice(0, hosts.rank() * share..(hosts.rank() + 1) * share);
        run.log(
            "loss",
            step.update_with(&mut state, from_local(&own, &rows))?
                .item()?,
        );
        if std::env::var("KILL_AT").is_ok_and(|at| at == number.to_string()) {
            let kill = format!("kill -KILL {}", std::process::id());
            std::process::Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap();
        }
    }
    // Each device has its part of the velocity of the 4 x 12 LoRA matrix, and no more.
    let velocity = tree::named_leaves(&state.1)
        .into_iter()
        .find(|it| it.0.ends_with("lora.up"));
    let kept = velocity
        .unwrap()
        .1
        .sharding()
        .unwrap()
        .block_shape(&[4, 12]);
    println!("each device keeps {}", kept.iter().product::<usize>());
    Ok(())
}

pub fn train_sliced(hosts: Hosts, devices: usize, folder: &Path) {
    let mesh = hosts.mesh([("data", devices)]).unwrap();
    let in_slices = |moments: &_| Slices::new(moments, AXES).rules(&mesh);
    train(
        hosts,
        &mesh,
        optim::sliced(AXES, chain()),
        in_slices,
        folder,
    )
    .unwrap();
}

fn train_across(devices: usize, folder: &Path) {
    let mesh = Hosts::alone().mesh([("data", devices)]).unwrap();
    let optimizer = optim::across(AXES, chain());
    train(
        Hosts::alone(),
        &mesh,
        optimizer,
        |_| Rules::new(&mesh),
        folder,
    )
    .unwrap();
}

/// The state in a run's last checkpoint.
pub fn result(folder: &Path) -> Vec<f32> {
    let path = folder.join(format!("checkpoint-{STEPS:08}.safetensors"));
    let mut tensors = weights::load_all(path).unwrap();
    tensors.retain(|name, _| name.starts_with("model."));
    values(&tensors)
}

#[test]
fn one_device_and_a_mesh_reach_the_weights_of_a_plain_loop() {
    four_devices();
    let folder = Folder::new();
    let expected = expected();
    for devices in [1, 3, 4] {
        let [across, sliced] =
            ["across", "sliced"].map(|it| folder.path(&format!("{it}{devices}")));
        train_across(devices, &across);
        train_sliced(Hosts::alone(), devices, &sliced);
        assert_close(
            &format!("across {devices}"),
            &result(&across),
            &expected,
            1e-6,
        );
        assert_close(
            &format!("sliced {devices}"),
            &result(&sliced),
            &expected,
            1e-6,
        );
    }
}

#[test]
fn after_a_kill_it_resumes_to_the_bit_and_also_on_other_devices() {
    four_devices();
    if let Some(folder) = std::env::var_os("RUN_IN") {
        return train_sliced(Hosts::alone(), 4, folder.as_ref());
    }
    let folder = Folder::new();
    let child = |name: &str, kill_at: &str| {
        let mut command =
            rerun("own_loop::after_a_kill_it_resumes_to_the_bit_and_also_on_other_devices");
        command
            .env("RUN_IN", folder.path(name))
            .env("KILL_AT", kill_at)
            .output()
            .unwrap()
    };
    let unbroken = child("unbroken", "never");
    assert_mentions(
        String::from_utf8_lossy(&unbroken.stdout),
        &["each device keeps 12"],
    );
    for name in ["same", "other"] {
        assert_eq!(child(name, "4").status.code(), None);
        assert!(
            folder
                .path(&format!("{name}/checkpoint-00000004.safetensors"))
                .exists()
        );
    }

    train_sliced(Hosts::alone(), 4, &folder.path("same"));
    assert_eq!(
        result(&folder.path("same")),
        result(&folder.path("unbroken"))
    );
    assert_eq!(folder.read("same/log.csv"), folder.read("unbroken/log.csv"));
    train_sliced(Hosts::alone(), 3, &folder.path("other"));
    assert_close(
        "on 3 devices",
        &result(&folder.path("other")),
        &expected(),
        1e-6,
    );
}

/// Muon needs whole matrices, and has state that is sliced all the same.
#[test]
fn sliced_takes_any_optimiser_and_weights_that_are_slices_too() {
    four_devices();
    let mesh = Mesh::new([("a", 2), ("b", 2)]).unwrap();
    let axes = ["b", "a"];
    let whole = vec![
        made_up("wide", &[6, 8]),
        made_up("tall", &[8, 3]),
        made_up("odd", &[5]),
    ];
    let gradients = |scale: &Tensor| tree::map(&whole, |leaf| (leaf * 3.0).sin() * scale);
    let plain = optim::muon(0.1, 0.01);
    let fresh = plain.init(&whole);
    // The devices' gradients are 1 to 4 times these, so their mean is 2.5 times.
    let mut expected = (whole.clone(), fresh.clone());
    for _ in 0..2 {
        plain.apply(&mut expected.0, &mut expected.1, gradients(&2.5.into()));
    }

    let optimizer = optim::sliced(axes, plain.clone());
    let state_rules = Slices::new(&fresh, axes).rules(&mesh);
    for weight_rules in [Rules::new(&mesh), Slices::new(&whole, axes).rules(&mesh)] {
        let layout = Rules::from((weight_rules, &state_rules));
        let step = |((weights, state), scale): ((Vec<Tensor>, _), Tensor)| {
            (
                optimizer.step(&weights, state, gradients(&scale.sum(..))),
                (),
            )
        };
        let step = jit(shard_map(
            step,
            (&layout, mesh.sharding(axes)),
            (&layout, &layout),
        ));
        let mut state = device_put(&(whole.clone(), fresh.clone()), &layout);
        for _ in 0..2 {
            step.update_with(&mut state, Tensor::from(vec![1f32, 2.0, 3.0, 4.0]))
                .unwrap();
        }
        assert_close("the state", &values(&state), &values(&expected), 1e-5);
    }
}

#[test]
fn a_forgotten_part_or_rule_is_an_error_that_says_which() {
    four_devices();
    let mesh = Mesh::new([("data", 2)]).unwrap();
    let whole = mesh.sharding(());
    let weight = Tensor::ones([4], DType::F32);
    let refusal = |step: &dyn Fn(Tensor) -> Tensor| {
        let step = shard_map(step, mesh.sharding("data"), &whole);
        jit(step).call(Tensor::ones([8], DType::F32)).unwrap_err()
    };
    let plain = optim::momentum(0.1, 0.9);
    let velocity = plain.init(&weight);

    let alone = refusal(&|gradient| plain.step(&weight, velocity.clone(), gradient).0);
    assert_mentions(alone, &["may differ along \"data\"", "optim::across"]);
    let sliced = optim::sliced("data", plain.clone());
    let unsliced = refusal(&|gradient| sliced.step(&weight, velocity.clone(), gradient).0);
    assert_mentions(
        unsliced,
        &["`0.velocity` has the shape [4]", "Slices::new", file!()],
    );
    let misnamed = optim::sliced("dta", plain.clone());
    let unbound = refusal(&|gradient| misnamed.step(&weight, velocity.clone(), gradient).0);
    assert_mentions(unbound, &["`dta` is not bound", "`data` of size 2"]);
}
