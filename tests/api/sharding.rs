//! Meshes. Values are compared with the same function's on one device, which the op cases hold to
//! JAX's.

use std::sync::{Arc, Mutex};

use traxel::devices::launches;
use traxel::layers::Dense;
use traxel::optim::{self, Optimizer};
use traxel::run::Run;
use traxel::sharding::{Mesh, Rules, Slices, device_put, shard_map};
use traxel::tree::{self, Mask};
use traxel::weights::{self, Loader};
use traxel::{
    DType, Scan, Tensor, Vmap, all_gather, all_to_all, axis_index, cond, debug, eval_shape, fft,
    fori_loop, grad, grad_mut, jit, jvp, linalg, nn, pmap, pmean, ppermute, psum, psum_scatter,
    random, scan, vmap,
};

use crate::common::{assert_same, assert_says, assert_values, counting, failure, floats, start};

fn mesh(a: usize, b: usize) -> Mesh {
    start();
    Mesh::new([("a", a), ("b", b)]).unwrap()
}

fn noise(seed: u64, shape: &[usize]) -> Tensor {
    random::normal(&random::key(seed), shape, DType::F32)
}

#[test]
fn an_array_moves_between_any_two_layouts_and_keeps_its_values() {
    let grid = mesh(2, 4);
    let line = mesh(3, 1).on([7, 2, 5]).unwrap();
    let layouts = [
        grid.sharding(("a", "b")),
        grid.sharding((.., ["b", "a"])),
        line.sharding((.., .., "a")),
        grid.sharding(("b", .., "a")),
        grid.sharding(()),
        line.sharding("a"),
        mesh(1, 1).on([3]).unwrap().sharding("a"),
    ];
    let host = counting(&[12, 8, 6]);
    for start in [host.clone(), host.greater(100), counting(&[12, 8, 0])] {
        let mut x = start.clone();
        for layout in &layouts {
            x = device_put(&x, layout);
            assert_eq!(
                (x.sharding(), &x.devices()[..]),
                (Some(layout), layout.mesh().devices())
            );
            assert_eq!(x.to_bytes().unwrap(), start.to_bytes().unwrap(), "{layout}");
            let [found, expected] =
                [&x, &start].map(|it| weights::to_bytes(&vec![it.clone()]).unwrap());
            assert_eq!(found, expected);
        }
    }
    // The device at `(a, b)` has the block that JAX gives it: the first name is the slower.
    let firsts = shard_map(
        |x: Tensor| x.slice(0, ..1),
        grid.sharding(["b", "a"]),
        grid.sharding(["a", "b"]),
    );
    assert_values(&firsts(counting(&[8])), &[0., 2., 4., 6., 1., 3., 5., 7.]);
}

#[test]
fn jit_and_eager_ops_follow_their_arguments() {
    let f = |(x, w): (Tensor, Tensor)| {
        let y = nn::softmax(&x.matmul(&w), -1);
        (
            y.cumsum(0),
            y.sum(..),
            y.t().reshape([4, -1]),
            y.sort(0),
            y.index(Tensor::from(vec![3, 1])),
        )
    };
    start();
    let x = noise(0, &[24, 12]);
    let w = noise(1, &[12, 24]);
    let expected = f((x.clone(), w.clone()));
    let compiled = jit(f);
    for mesh in [
        mesh(2, 4),
        mesh(3, 1).on([6, 4, 1]).unwrap(),
        mesh(1, 1).on([5]).unwrap(),
    ] {
        let args = (
            device_put(&x, mesh.sharding("a")),
            device_put(&w, mesh.sharding((.., "b"))),
        );
        let before = launches();
        let found = compiled.call(args.clone()).unwrap();
        assert_eq!(
            (launches() - before, &found.0.devices()[..]),
            (1, mesh.devices())
        );
        assert_same(&found, &expected);
        assert_same(&f(args.clone()), &expected);
        assert_eq!(
            args.0.matmul(&args.1).sharding(),
            Some(&mesh.sharding(("a", "b")))
        );
        // An argument with no sharding goes to the mesh, and stays free for a call that has none.
        assert_same(&compiled.call((args.0, w.clone())).unwrap(), &expected);
    }
    assert_eq!(compiled.call((x, w)).unwrap().0.devices(), [0]);
}

#[test]
fn constraints_hold_for_results_and_derivatives_under_every_transform() {
    let mesh = mesh(2, 2);
    let x = noise(2, &[4, 6, 8]);
    let columns = mesh.sharding((.., ["a", "b"]));
    let inner = |x: Tensor| device_put(&x.sin(), &columns).square();
    let sum = |f: &dyn Fn(Tensor) -> Tensor, x| {
        scan(Tensor::scalar(0f32), x, |all, row| {
            (all + f(row).sum(..), ())
        })
        .0
    };
    let found = jit(|x: Tensor| (vmap(inner)(x.clone()), grad(|x| sum(&inner, x))(x)))
        .call(x.clone())
        .unwrap();
    assert_same(&found, &(x.sin().square(), (&x * 2.0).sin()));
    assert_eq!(
        found.0.sharding(),
        Some(&mesh.sharding((.., .., ["a", "b"])))
    );
    let made = jit(|key| device_put(&random::normal(&key, [6, 8], DType::F32), &columns));
    let made = made.call(random::key(3)).unwrap();
    assert_eq!(
        (made.sharding(), made.zeros_like().sharding()),
        (Some(&columns), Some(&columns))
    );
    assert_same(&made, &noise(3, &[6, 8]));
}

#[test]
fn a_donated_state_keeps_its_layout_and_a_clone_survives() {
    let mesh = mesh(2, 2);
    let rows = mesh.sharding("a");
    let columns = mesh.sharding((.., "b"));
    let first = (
        device_put(&counting(&[4, 4]), rows.clone()),
        device_put(&counting(&[4, 4]), columns.clone()),
    );
    let step = jit(|(x, y): (Tensor, Tensor)| ((y.t() + 1.0, x.t()), ()));
    let mut state = first.clone();
    (0..2).for_each(|_| step.update(&mut state).unwrap());
    assert_eq!(
        (state.0.sharding(), state.1.sharding()),
        (Some(&rows), Some(&columns))
    );
    assert_same(&state, &tree::map(&first, |x| x + 1.0));
}

/// Every collective, on blocks of `[4, 6]`.
fn talk(x: Tensor) -> Tensor {
    let shifted = ppermute(&x, "b", &[(0, 1), (1, 2), (3, 0)]) * (axis_index("a") + 1);
    let dealt =
        all_to_all(&x, "b", 0, 0) + psum_scatter(&x, "b") + all_gather(&x.sin(), "a").index(1);
    shifted + dealt * pmean(&x, ["a", "b"]) + psum(&x.square(), "a")
}

#[test]
fn shard_map_is_vmap_over_blocks_under_every_transform() {
    let mesh = mesh(2, 4);
    let x = noise(4, &[3, 8, 24]);
    let by_vmap = |x: Tensor| {
        let over_b = |x| {
            Vmap::new(talk)
                .axis_name("b")
                .in_axes(1)
                .out_axes(1)
                .apply(x)
        };
        Vmap::new(over_b)
            .axis_name("a")
            .apply(x.reshape([2, 4, 4, 6]))
            .reshape([8, 24])
    };
    let grid = mesh.sharding(("a", "b"));
    let by_mesh = shard_map(talk, &grid, &grid);
    let all = |f: &dyn Fn(Tensor) -> Tensor| {
        let stacks = |x: Tensor| {
            let scanned = |x| {
                scan(Tensor::scalar(0f32), x, |all, row| {
                    (all + f(row).tanh().sum(..), ())
                })
                .0
            };
            (
                vmap(f)(x.clone()),
                grad(scanned)(x.clone()),
                jvp(f, x.index(0), x.index(1)).1,
            )
        };
        (
            f(x.index(0)),
            grad(|x| f(x).tanh().sum(..))(x.index(2)),
            jit(stacks).call(x.clone()).unwrap(),
        )
    };
    let found = all(&by_mesh);
    assert_eq!(found.0.sharding(), Some(&grid));
    assert_same(&found, &all(&by_vmap));
}

#[test]
fn a_product_by_hand_has_the_collectives_that_were_written_and_no_others() {
    let (mesh, wide) = (mesh(2, 4), |seed, shape: &[usize]| {
        noise(seed, shape).cast(DType::F64)
    });
    let args = (wide(5, &[8, 16]), wide(6, &[16, 12]));
    let scale = wide(7, &[12]);
    let cuts = [mesh.sharding(("a", "b")), mesh.sharding("b")];
    let product = shard_map(
        |(x, w): (Tensor, Tensor)| psum(&x.matmul(&w), "b") * &scale,
        cuts.clone(),
        mesh.sharding("a"),
    );
    let placed = device_put(&args, cuts);
    let found = jit(&product).explain(&placed).unwrap().collectives;
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (&*it.kind, it.devices, it.bytes))),
        [("all-reduce", 4, 4 * 12 * 8)]
    );
    let gradient = jit(grad(|args| product(args).sin().sum(..)));
    assert!(
        gradient
            .explain(&placed)
            .unwrap()
            .collectives
            .iter()
            .all(|it| it.kind == "all-reduce")
    );
    let plain = |(x, w): (Tensor, Tensor)| (x.matmul(&w) * &scale).sin().sum(..);
    assert_same(&gradient.call(placed).unwrap(), &grad(plain)(args));
}

#[test]
fn what_xla_cannot_cut_still_runs_once() {
    let mesh = mesh(2, 2);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let x = device_put(&counting(&[4, 2]), mesh.sharding(("a", "b")));
    let note = |x: &Tensor| {
        let seen = seen.clone();
        debug::callback(x, move |x: Tensor| seen.lock().unwrap().push(x.size()));
    };
    let doubled = shard_map(
        |x: Tensor| (note(&x), x * 2.0).1,
        mesh.sharding("a"),
        mesh.sharding("a"),
    );
    let f = jit(|x: Tensor| {
        let x = fori_loop(0, 2, x, |_, x| (note(&x), x + 1.0).1);
        let matrix = x.t().matmul(&x);
        (
            pmap(|row: Tensor| psum(&row, "i"))
                .axis_name("i")
                .apply(doubled(x)),
            linalg::cholesky(&matrix),
        )
    });
    let (sums, factor) = f.call(x).unwrap();
    assert_values(&sums, &[40., 48.].repeat(4));
    assert_values(&factor.matmul(&factor.t()), &[120., 140., 140., 164.]);
    seen.lock().unwrap().sort();
    assert_eq!(*seen.lock().unwrap(), [4, 4, 4, 4, 8, 8]);
}

#[test]
fn pmap_shares_blocks_with_a_mesh_and_its_results_still_go_to_the_first_device() {
    let mesh = mesh(4, 1);
    let (x, double) = (
        device_put(&counting(&[4, 3]), mesh.sharding((.., ..))),
        pmap(|x: Tensor| x * 2.0),
    );
    let y = double.call(device_put(&x, mesh.sharding("a"))).unwrap();
    assert_eq!((y.sharding(), (&y + 1.0).devices()), (None, vec![0]));
    assert_same(
        &device_put(&y, mesh.sharding("a")),
        &double.call(x).unwrap(),
    );
}

fn model() -> Vec<Dense> {
    vec![
        Dense::new(&random::key(0), 24, 48),
        Dense::new(&random::key(1), 48, 24),
    ]
}

#[test]
fn a_model_is_made_saved_and_resumed_on_other_meshes() {
    start();
    let folder = tempfile::tempdir().unwrap();
    let adam = optim::adam(0.01);
    let x = noise(8, &[24, 24]);
    let train = |mesh: Option<Mesh>, name: &str, steps| {
        let rules = mesh.map(|it| {
            Rules::new(&it)
                .with("0.weight", ("a", "b"))
                .with("*", ["b", "a"])
        });
        let init = || {
            rules
                .iter()
                .fold(model(), |model, rules| device_put(&model, rules))
        };
        let model = jit(|()| init()).call(()).unwrap();
        let mut state = (model.clone(), adam.init(&model));
        let layouts = |state: &_| {
            Vec::from_iter(
                tree::leaves(state)
                    .into_iter()
                    .filter(|it| it.rank() > 0)
                    .map(|it| it.sharding().cloned()),
            )
        };
        let first = layouts(&state);
        let mut run = Run::open(folder.path().join(name), steps, &mut state).unwrap();
        let step = jit(|(mut model, mut moments): (Vec<Dense>, _)| {
            let loss = |model: &mut Vec<Dense>| {
                model[1]
                    .forward(&model[0].forward(&x).tanh())
                    .square()
                    .mean(..)
            };
            let gradients = grad_mut(&mut model, loss).1;
            adam.apply(&mut model, &mut moments, gradients);
            ((model, moments), ())
        });
        while run.next(&state).unwrap().is_some() {
            assert!(
                layouts(&state) == first && first.iter().all(|it| it.is_some() == rules.is_some())
            );
            step.update(&mut state).unwrap();
        }
        state
    };
    let meshes = [Some(mesh(2, 4)), Some(mesh(3, 1)), None, Some(mesh(1, 2))];
    let found = (1..)
        .zip(meshes)
        .map(|(steps, mesh)| train(mesh, "moved", steps))
        .last()
        .unwrap();
    assert_same(&found, &train(None, "alone", 4));

    let file = folder.path().join("model.safetensors");
    let other = mesh(4, 2);
    weights::save(&found.0, &file).unwrap();
    let shapes = eval_shape(|()| model(), ()).unwrap();
    let like = device_put(&shapes, Rules::new(&other).with(Mask::rank(2), ("b", "a")));
    for loaded in [
        weights::load(&like, &file).unwrap(),
        Loader::new().load(&like, &file).unwrap(),
    ] {
        assert_eq!(
            loaded[1].weight.sharding(),
            Some(&other.sharding(("b", "a")))
        );
        assert_same(&loaded, &found.0);
    }
}

#[test]
fn explain_shows_layouts_collectives_and_a_gather_that_nobody_meant() {
    let mesh = mesh(2, 4);
    let args = device_put(
        &(floats(&[1024, 512]), floats(&[512, 512])),
        [mesh.sharding("a"), mesh.sharding((.., "b"))],
    );
    let line = line!() + 4;
    let totals = |(x, w): (Tensor, Tensor)| {
        Scan::new()
            .length(3)
            .apply(x, (), |x, ()| (&x * x.matmul(&w).sum(..), ()))
            .0
    };
    let report = jit(totals).explain(&args).unwrap();
    let arrays = report
        .arrays
        .iter()
        .map(|it| (&*it.path, it.sharding.to_string(), it.bytes));
    let expected = [
        ("argument.0", "(a)", 1 << 20),
        ("argument.1", "(.., b)", 1 << 18),
        ("result", "(a)", 1 << 20),
    ];
    assert!(
        arrays.eq(expected.map(|(path, spec, bytes)| (path, spec.to_owned(), bytes))),
        "{report}"
    );
    let place = format!("{}:{line}", file!());
    assert!(
        !report.collectives.is_empty() && report.peak_bytes < 6 << 20,
        "{report}"
    );
    assert!(
        report
            .collectives
            .iter()
            .all(|it| (&*it.kind, it.bytes, it.times) == ("all-reduce", 4, 3)
                && it.location == place),
        "{report}"
    );
    assert!(!report.to_string().contains("is gathered"), "{report}");

    let report = jit(|x: Tensor| fft::rfft(&x, 0)).explain(&args.0).unwrap();
    assert_says(
        report,
        &[
            "on each device of (a=2, b=4)",
            "is gathered on each of 2 devices for the fft",
            file!(),
        ],
    );
    let asked = jit(|x: Tensor| device_put(&x, mesh.sharding(())))
        .explain(&args.0)
        .unwrap();
    assert!(
        asked.collectives[0].kind == "all-gather" && !asked.to_string().contains("is gathered"),
        "{asked}"
    );
}

#[test]
fn a_mistake_names_its_leaf() {
    let grid = mesh(2, 4);
    let other = mesh(4, 1);
    let refusal =
        |rules: Rules| failure(&device_put(&vec![Dense::new(&random::key(0), 6, 8)], rules));
    let rules = || Rules::new(&grid);
    assert_says(
        refusal(rules().with("*.weight", "b")),
        &[
            "`0.weight`",
            "axis 0 has size 6, which 4 does not divide",
            file!(),
        ],
    );
    assert_says(
        refusal(rules().with("*.bias", "c")),
        &["`0.bias`", "(a=2, b=4) has no axis \"c\""],
    );
    assert_says(
        refusal(rules().with("*", ("a", "b"))),
        &["`0.bias`", "the spec has 2 axes"],
    );
    assert_says(
        refusal(rules().with("*", ("a", "a"))),
        &["`0.weight`", "\"a\" stands twice"],
    );
    assert_says(
        refusal(rules().with("*.wieght", "a")),
        &["no leaf's path matches `*.wieght`"],
    );

    let x = device_put(&counting(&[8]), grid.sharding("a"));
    let y = device_put(&counting(&[8]), other.sharding("a"));
    let add = |(x, y): (Tensor, Tensor)| x + y;
    assert_says(
        jit(add).call((x.clone(), y.clone())).unwrap_err(),
        &["`argument.1` is on another mesh than `argument.0`"],
    );
    assert_says(failure(&(&x + &y)), &["operand 2 is on another mesh"]);
    assert_says(
        jit(|x| device_put(&x, other.sharding("a")))
            .call(x.clone())
            .unwrap_err(),
        &["two meshes", file!()],
    );
    assert_says(
        failure(&device_put(&x, mesh(4, 4).sharding(()))),
        &["needs 16 devices, but there are 8"],
    );
    let rows = grid.sharding("a");
    assert_says(
        failure(&shard_map(add, &rows, &rows)((x.clone(), y))),
        &["`argument.1` is on another mesh"],
    );
    assert_says(
        failure(&shard_map(add, [&rows], &rows)((x.clone(), x.clone()))),
        &["`1` has no sharding"],
    );
    assert_says(
        failure(&shard_map(|x: Tensor| (x,), &rows, grid.sharding("b"))(
            x.clone(),
        )),
        &["`result.0` may differ along \"a\"", "psum"],
    );
    let some = |x: Tensor| cond(&axis_index("a").equal(0), || psum(&x, "a"), || x.clone());
    assert_says(
        failure(&shard_map(some, &rows, &rows)(x)),
        &["devices may not all take alike"],
    );
    assert_says(
        Mesh::new([("a", 2), ("a", 2)]).unwrap_err(),
        &["two axes named"],
    );
    assert_says(grid.on([0, 1]).unwrap_err(), &["list 8 of them"]);
}

#[test]
fn a_grouped_convolution_is_right_however_its_operands_are_cut() {
    let grid = mesh(2, 2);
    let x = noise(0, &[2, 4, 4, 2]);
    let kernel = noise(1, &[3, 3, 1, 4]);
    let conv = jit(|(x, kernel): (Tensor, Tensor)| {
        nn::conv(&x, &kernel, &nn::ConvOptions::new().groups(2))
    });
    let expected = conv.call((x.clone(), kernel.clone())).unwrap();
    let kernel = device_put(&kernel, grid.sharding((.., .., .., "a")));
    for axis in 0..4 {
        let x = device_put(
            &x,
            grid.sharding(Vec::from_iter((0..4).map(|it| (it == axis).then_some("a")))),
        );
        let error = (conv.call((x, kernel.clone())).unwrap() - &expected)
            .abs()
            .max(..);
        assert!(error.item::<f32>().unwrap() < 1e-5, "axis {axis}");
    }
}

#[test]
fn one_shard_map_runs_as_replicas_and_gives_what_the_partitioner_does() {
    let mesh = mesh(2, 2);
    let rows = mesh.sharding(["a", "b"]);
    let x = noise(9, &[8, 3]);
    let mapped = |(x, scale): (Tensor, Tensor)| (psum(&x.sum(..), ["a", "b"]) * scale, x.sin());
    let whole = mesh.sharding(());
    let mapped = shard_map(mapped, (&rows, &whole), (&whole, &rows));
    // Arithmetic on whole arrays may come before and after it.
    let alone = jit(|(x, scale): (Tensor, Tensor)| {
        let (total, sines) = mapped((x, scale + 1.0));
        (total * 2.0, sines)
    });
    let in_more = jit(|(x, scale): (Tensor, Tensor)| alone.apply((-(-x), scale)));

    let args = (device_put(&x, &rows), Tensor::scalar(2f32));
    assert_says(alone.hlo(&args).unwrap(), &["replica_count=4"]);
    assert_says(in_more.hlo(&args).unwrap(), &["num_partitions=4"]);
    let expected = (x.sum(..) * 6.0, x.sin());
    for args in [args, (x.clone(), Tensor::scalar(2f32))] {
        let found = alone.call(args.clone()).unwrap();
        assert_eq!(
            (found.0.sharding(), found.1.sharding()),
            (Some(&whole), Some(&rows))
        );
        assert_same(&found, &expected);
        assert_same(&in_more.call(args).unwrap(), &expected);
    }
    assert_says(format!("{alone:?}"), &["Jit", "\"main\""]);
}

#[test]
fn a_whole_array_fits_any_mesh_of_its_devices() {
    let whole = device_put(&counting(&[4]), mesh(2, 2).sharding(()));
    let line = mesh(4, 1).sharding("a");
    let sum = &whole + device_put(&counting(&[4]), &line);
    assert_eq!(sum.sharding(), Some(&line));
    assert_values(&sum, &[0.0, 2.0, 4.0, 6.0]);
    assert_says(failure(&(whole + device_put(&sum, 0))), &["another mesh"]);
}

#[test]
fn slices_pad_a_leaf_that_the_devices_do_not_divide() {
    let mesh = mesh(2, 4);
    let axes = ["a", "b"];
    // The last three devices have only padding of the second leaf.
    let whole = vec![
        noise(1, &[3, 30, 2]),
        noise(2, &[9]),
        noise(3, &[5, 16]),
        noise(4, &[7]),
    ];
    let slices = Slices::new(&whole, axes);
    let rules = slices.rules(&mesh);
    let placed = device_put(&whole, &rules);
    let blocks = placed
        .iter()
        .map(|x| x.sharding().unwrap().block_shape(x.shape()));
    assert_eq!(
        Vec::from_iter(blocks),
        [vec![3, 4, 2], vec![2], vec![5, 2], vec![7]]
    );

    assert_same(&placed, &whole);
    assert_eq!(
        weights::to_bytes(&placed).unwrap(),
        weights::to_bytes(&whole).unwrap()
    );
    assert_same(&device_put(&placed, mesh.sharding(())), &whole);
    assert_same(&device_put(&device_put(&placed, 3), &rules), &whole);
    assert_same(
        &tree::map(&placed, |x| x.sum(0)),
        &tree::map(&whole, |x| x.sum(0)),
    );
    assert_same(
        &tree::map(&placed, Tensor::ones_like),
        &tree::map(&whole, Tensor::ones_like),
    );

    let reversed = |all: Vec<Tensor>| tree::map(&all, |x| x.flip(0).sin());
    let mapped = shard_map(
        |own| slices.own(&reversed(slices.gather(&own))),
        &rules,
        &rules,
    );
    assert_same(&mapped(placed.clone()), &reversed(whole.clone()));
    let slopes = |f: &dyn Fn(Vec<Tensor>) -> Vec<Tensor>, x| {
        grad(|x| traxel::layers::sum_of_squares(&f(x)))(x)
    };
    assert_same(
        &slopes(&mapped, placed.clone()),
        &slopes(&reversed, whole.clone()),
    );

    let mut state = placed.clone();
    jit(|state| (mapped(state), ())).update(&mut state).unwrap();
    assert_same(&(state, placed), &(reversed(whole.clone()), whole));
}
