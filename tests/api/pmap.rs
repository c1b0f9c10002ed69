//! `pmap` and collectives, against sums by hand and against `vmap` over named axes.

use crate::common::*;
use traxel::devices::launches;
use traxel::{
    DType, Static, Tensor, Vmap, all_gather, all_to_all, axis_index, grad, jit, map, nn, pmap,
    pmax, pmean, pmin, ppermute, psum, psum_scatter, scan, stack, tree,
};

#[test]
fn vmap_of_pmap_over_nested_tuples() {
    start();
    type Args = (Tensor, Tensor, (Tensor, Tensor));
    let f = |(x, y, (z, w)): Args| (&x + &y, x * &z, y - w + z);
    let x = counting(&[4, 3, 5]);
    let y = counting(&[4, 5, 3]) * 0.5;
    let z = counting(&[4, 5]) - 7.0;
    let w = counting(&[3, 4, 5]) * 2.0;
    let inner = pmap(f);
    let both = Vmap::new(|args| inner.apply(args))
        .in_axes((1, 2, (None, 0)))
        .out_axes((1, 2, 0));
    let result = both.apply((x.clone(), y.clone(), (z.clone(), w.clone())));

    let each: Vec<_> = (0..3)
        .map(Tensor::scalar)
        .map(|i| f((x.take(&i, 1), y.take(&i, 2), (z.clone(), w.take(&i, 0)))))
        .collect();
    let first = stack(each.iter().map(|y| &y.0), 1);
    let second = stack(each.iter().map(|y| &y.1), 2);
    assert_same(
        &result,
        &(first, second, stack(each.iter().map(|y| &y.2), 0)),
    );
}

#[test]
fn in_and_out_axes() {
    start();
    let f = pmap(|(x, shared): (Tensor, Tensor)| (x * &shared, shared + 1.0));
    let f = f.in_axes((1, None)).out_axes((-1, None));
    let args = || (counting(&[2, 3]), vector(&[1.0, 10.0]));
    let expected = (
        Tensor::new(&[0f32, 1.0, 2.0, 30.0, 40.0, 50.0], [2, 3]),
        vector(&[2.0, 11.0]),
    );
    f.compile(&args()).unwrap();
    assert_same(&f.call(args()).unwrap(), &expected);
    assert_same(&jit(|args| f.apply(args)).call(args()).unwrap(), &expected);
}

#[test]
fn four_reductions_over_a_tree_of_floats_and_integers() {
    start();
    let f = |x: (Tensor, Tensor)| [psum(&x, "i"), pmean(&x, "i"), pmax(&x, "i"), pmin(&x, "i")];
    let args = (
        vector(&[1.5, -2.0, 4.0, 0.5]),
        Tensor::new(&[3, 9, -4, 2], [4]),
    );
    let result = pmap(f).axis_name("i").call(args).unwrap();
    let float = |x: f32| vector(&[x; 4]);
    let int = |x: i32| Tensor::new(&[x; 4], [4]);
    let expected = [
        (float(4.0), int(10)),
        (float(1.0), float(2.5)),
        (float(4.0), int(9)),
        (float(-2.0), int(-4)),
    ];
    assert_same(&result, &expected);
}

#[test]
fn the_collectives_that_move_data() {
    start();
    let f = |x: Tensor| {
        let shifted = ppermute(&x, "i", &[(0, 1)]);
        (
            axis_index("i"),
            all_gather(&x, "i"),
            psum_scatter(&x, "i"),
            all_to_all(&x, "i", 0, 0),
            shifted,
        )
    };
    let x = counting(&[2, 2]);
    let expected = (
        Tensor::new(&[0, 1], [2]),
        stack([&x, &x], 0),
        vector(&[2.0, 4.0]),
        Tensor::new(&[0f32, 2.0, 1.0, 3.0], [2, 2]),
        Tensor::new(&[0f32, 0.0, 0.0, 1.0], [2, 2]),
    );
    assert_same(&pmap(f).axis_name("i").call(x.clone()).unwrap(), &expected);
    assert_same(&Vmap::new(f).axis_name("i").apply(x), &expected);

    let x = counting(&[2, 3, 2]);
    let dealt = pmap(|x: Tensor| all_to_all(&x, "i", 1, 0))
        .axis_name("i")
        .call(x.clone())
        .unwrap();
    assert_same(&dealt, &x.transpose([2, 0, 1]));
}

#[test]
fn nested_maps_with_collectives_on_either_axis_and_both() {
    start();
    let f = |x: Tensor| {
        let place = axis_index("i") * 10 + axis_index("j");
        (
            psum(&x, "i"),
            pmax(&x, "j"),
            pmean(&x, ["i", "j"]),
            all_gather(&x, "i"),
            place,
        )
    };
    let x = counting(&[2, 4, 3]).sin();
    let inner = pmap(f).axis_name("j");
    let batched = Vmap::new(f).axis_name("j");
    let result = pmap(|x| inner.apply(x))
        .axis_name("i")
        .call(x.clone())
        .unwrap();
    assert_same(
        &result,
        &Vmap::new(|x| batched.apply(x))
            .axis_name("i")
            .apply(x.clone()),
    );
    assert_same(&result.0, &x.sum(0).broadcast_to([2, 4, 3]));
    assert_values(&result.4, &[0.0, 1.0, 2.0, 3.0, 10.0, 11.0, 12.0, 13.0]);
}

#[test]
fn a_constant_result_is_replicated_and_placed_like_any_other() {
    start();
    let f = |x: Tensor| (x + 1.0, Tensor::from(3.0));
    let (other, constant) = pmap(f).devices([5, 2, 7]).call(counting(&[3])).unwrap();
    assert_values(&constant, &[3.0; 3]);
    assert_eq!(
        (constant.devices(), other.devices()),
        (vec![5, 2, 7], vec![5, 2, 7])
    );

    let inner = pmap(f);
    let (other, constant) = pmap(|x| inner.apply(x)).call(counting(&[2, 4])).unwrap();
    assert_same(&constant, &Tensor::full([2, 4], 3.0, DType::F32));
    assert_eq!(
        (constant.devices(), other.devices()),
        ((0..8).collect(), (0..8).collect())
    );
    assert_values(
        &pmap(|()| Tensor::from(3.0)).axis_size(2).call(()).unwrap(),
        &[3.0; 2],
    );
}

#[test]
fn captures_a_tensor_or_a_traced_value() {
    start();
    let xs = counting(&[4, 2]);
    let w = vector(&[1.0, 10.0]);
    let f = |w: Tensor| pmap(|x: Tensor| x.dot(&w)).apply(xs.clone());
    assert_values(&f(w.clone()), &[10.0, 32.0, 54.0, 76.0]);
    assert_values(&jit(f).call(w.clone()).unwrap(), &[10.0, 32.0, 54.0, 76.0]);
    assert_values(&grad(|w| f(w).sum(..))(w), &[12.0, 16.0]);
}

#[test]
fn a_static_argument() {
    start();
    let power = pmap(|(x, Static(n)): (Tensor, Static<i32>)| x.pow(n));
    assert_values(
        &power.call((counting(&[3]), Static(2))).unwrap(),
        &[0.0, 1.0, 4.0],
    );
    assert_values(
        &power.call((counting(&[3]), Static(3))).unwrap(),
        &[0.0, 1.0, 8.0],
    );
}

#[test]
fn a_matrix_vector_product_by_map() {
    start();
    let matrix = counting(&[8, 3]);
    let v = vector(&[1.0, -1.0, 2.0]);
    let rows = pmap(|block: Tensor| map(block, |row| row.dot(&v)));
    let expected: Vec<_> = (0..8).map(|row| f64::from(6 * row + 3)).collect();
    assert_values(&rows.call(matrix.reshape([4, 2, 3])).unwrap(), &expected);
}

#[test]
fn log_softmax_by_psum() {
    start();
    let x = counting(&[8]).cos();
    let f = pmap(|x: Tensor| &x - psum(&x.exp(), "i").log()).axis_name("i");
    assert_same(&f.call(x.clone()).unwrap(), &nn::log_softmax(&x, 0));
}

#[test]
fn psum_inside_scan() {
    start();
    let f = pmap(|xs| {
        scan(Tensor::from(0.0), xs, |c, x: Tensor| {
            (c * 2.0 + psum(&x, "i"), ())
        })
        .0
    });
    assert_values(
        &f.axis_name("i").call(counting(&[2, 3])).unwrap(),
        &[29.0, 29.0],
    );
}

#[test]
fn grad_inside_and_outside() {
    start();
    // The instances' losses add up to (sum of x)^2.
    let loss = |x: Tensor| &x * psum(&x, "i");
    let x = vector(&[1.0, 2.0, 4.0]);
    assert_values(
        &pmap(grad(loss)).axis_name("i").call(x.clone()).unwrap(),
        &[14.0; 3],
    );
    let losses = pmap(loss).axis_name("i");
    assert_values(&grad(|x| losses.apply(x).sum(..))(x), &[14.0; 3]);
}

#[test]
fn results_stay_on_their_devices_and_can_be_donated() {
    if !is_alone() {
        return drop(alone(
            "pmap::results_stay_on_their_devices_and_can_be_donated",
            &[],
        ));
    }
    start();
    let f = pmap(|(a, b): (Tensor, Tensor)| (&a + &b, a - b))
        .devices([6, 1])
        .donate([0, 1]);
    let mut pair = f.call((vector(&[1.0, 2.0]), vector(&[3.0, 5.0]))).unwrap();
    let before = launches();
    for _ in 0..3 {
        pair = f.call(pair).unwrap();
    }
    tree::wait(&pair).unwrap();
    assert_eq!((launches() - before, pair.0.devices()), (3, vec![6, 1]));
    assert_same(&pair, &(vector(&[4.0, 8.0]), vector(&[12.0, 20.0])));

    let doubled = f.call(pair.clone()).unwrap();
    assert_values(&(&doubled.0 + &pair.0), &[20.0, 36.0]);
}

#[test]
fn errors_give_both_sizes() {
    start();
    let add = || pmap(|(a, b): (Tensor, Tensor)| a + b);
    let pair = |m, n| (counting(&[m]), counting(&[n]));
    let listed = add().devices([0, 1]).call(pair(3, 3)).unwrap_err();
    assert_says(listed, &["needs 3 devices, but its list has 2", file!()]);
    assert_says(
        add().call(pair(3, 4)).unwrap_err(),
        &["sizes 3 and 4", "`argument.1`"],
    );
    assert_says(
        add().call(pair(9, 9)).unwrap_err(),
        &["needs 9 devices, but there are 8"],
    );
    let inner = add();
    let nested = pmap(|x: Tensor| inner.apply((x.clone(), x))).call(counting(&[3, 4]));
    assert_says(nested.unwrap_err(), &["needs 12 devices, but there are 8"]);
    let unbound = pmap(|x: Tensor| psum(&x, "j"))
        .axis_name("i")
        .call(counting(&[2]));
    assert_says(unbound.unwrap_err(), &["`j` is not bound", "`i` of size 2"]);

    assert_says(add().devices([0, 8]).call(pair(2, 2)).unwrap_err(), &["8"]);
    assert_says(
        add().devices([1, 1]).call(pair(2, 2)).unwrap_err(),
        &["[1, 1]\n  --> ", "each only once"],
    );
    assert_says(add().call(pair(0, 0)).unwrap_err(), &["at least one"]);
    let listed = add().devices([2, 3]);
    assert_says(
        jit(|x| listed.apply(x)).call(pair(2, 2)).unwrap_err(),
        &["outermost"],
    );
}

#[test]
fn launches_that_nobody_waits_for_do_not_deadlock() {
    start();
    let count = pmap(|x: Tensor| pmax(&x, "i") + 1).axis_name("i");
    let run = || (0..5000).fold(Tensor::arange(DEVICES), |x, _| count.call(x).unwrap());
    std::thread::scope(|scope| {
        for thread in [scope.spawn(run), scope.spawn(run)] {
            assert_values(&thread.join().unwrap(), &[5007.0; DEVICES]);
        }
    });
}

#[test]
fn a_ring_built_from_the_axis_size() {
    start();
    let pass_on = |x: Tensor| {
        let size = traxel::axis_size("i");
        ppermute(
            &x,
            "i",
            &(0..size).map(|i| (i, (i + 1) % size)).collect::<Vec<_>>(),
        )
    };
    assert_values(
        &pmap(pass_on).axis_name("i").call(counting(&[3])).unwrap(),
        &[2.0, 0.0, 1.0],
    );
}
