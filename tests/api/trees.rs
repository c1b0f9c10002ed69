//! Derived and standard trees, and the paths of their leaves.

use crate::common::*;
use std::collections::HashMap;
use traxel::{Tensor, Tree, jit, tree};

#[derive(Tree)]
struct Layer<T> {
    weight: T,
    bias: Option<Tensor>,
    #[tree(static)]
    scale: f32,
}

#[derive(Tree)]
struct Net(Vec<Layer<Tensor>>, HashMap<String, [Tensor; 2]>);

fn net(scale: f32) -> Net {
    let x = || vector(&[1.0]);
    let layers = [None, Some(x())].map(|bias| Layer {
        weight: x(),
        bias,
        scale,
    });
    Net(
        layers.into(),
        ["z", "a"].map(|name| (name.into(), [x(), x()])).into(),
    )
}

#[test]
fn leaves_have_dotted_paths_in_a_fixed_order() {
    let paths: Vec<_> = tree::named_leaves(&net(1.0))
        .into_iter()
        .map(|(path, _)| path)
        .collect();
    let expected = [
        "0.0.weight",
        "0.1.weight",
        "0.1.bias",
        "1.a.0",
        "1.a.1",
        "1.z.0",
        "1.z.1",
    ];
    assert_eq!(paths, expected);
}

#[test]
fn a_static_field_is_part_of_the_signature() {
    start();
    let scaled = jit(|net: Net| tree::map(&net, |leaf| leaf * net.0[0].scale));
    for scale in [2.0, 3.0] {
        let result = scaled.call(net(scale)).unwrap();
        assert_values(&result.1["z"][1], &[scale.into()]);
        assert_eq!(result.0[1].scale, scale);
    }
}

#[test]
fn zip_names_where_structures_differ() {
    let sum = tree::zip(&net(1.0), &net(2.0), |a, b| a + b);
    assert_says(
        failure(&sum),
        &["`tree.0.0.scale` has 1.0 in the first and 2.0 in the second"],
    );
}

#[test]
fn a_generic_struct_may_hold_itself() {
    #[derive(Tree)]
    struct Node<T> {
        value: T,
        children: Vec<Node<T>>,
    }
    let node = |children| Node {
        value: vector(&[1.0]),
        children,
    };
    assert_eq!(
        tree::named_leaves(&node(vec![node(vec![])]))[1].0,
        "children.0.value"
    );
}

#[test]
fn ravel_gives_a_tree_a_hessian() {
    start();
    let (flat, unravel) = tree::ravel(&(vector(&[1.0, 2.0]), Tensor::scalar(3f32)));
    let f = |(x, y): (Tensor, Tensor)| x.square().sum(..) * y;
    let second = traxel::hessian(|flat| f(unravel(&flat)))(flat);
    assert_values(&second, &[6.0, 0.0, 2.0, 0.0, 6.0, 4.0, 2.0, 4.0, 0.0]);
}

#[derive(Clone, Debug, Tree)]
enum Choice<T> {
    Nothing,
    Scaled(T, #[tree(static)] f64),
    Shifted {
        by: T,
        #[tree(frozen)]
        floor: Tensor,
    },
    Also(T, #[tree(static)] f64),
}

#[test]
fn an_enums_variant_is_part_of_the_structure() {
    start();
    let value = |choice: Choice<Tensor>| match choice {
        Choice::Nothing => Tensor::scalar(0f32),
        Choice::Scaled(x, by) => x.sum(..) * by,
        Choice::Also(x, by) => x.sum(..) + by,
        Choice::Shifted { by, floor } => (by * floor).sum(..),
    };
    let f = jit(value);
    let x = || vector(&[3.0]);
    let shifted = Choice::Shifted {
        by: x(),
        floor: x(),
    };
    let all = [
        Choice::Nothing,
        Choice::Scaled(x(), 2.0),
        Choice::Also(x(), 2.0),
        shifted.clone(),
    ];
    assert_values(
        &traxel::stack(all.clone().map(|it| f.call(it).unwrap()), 0),
        &[0.0, 6.0, 5.0, 9.0],
    );
    assert_says(
        failure(&tree::zip(&all[1], &all[2], |a, b| a + b)),
        &["\"Scaled\"", "\"Also\""],
    );
    assert_eq!(tree::named_leaves(&shifted)[1].0, "floor");
}

#[test]
fn frozen_and_integer_leaves_are_held_constant_by_every_derivative() {
    #[derive(Clone, Tree)]
    struct Model {
        steps: Tensor,
        #[tree(frozen)]
        base: Vec<Tensor>,
        weight: Tensor,
    }
    start();
    let model = Model {
        steps: Tensor::scalar(5),
        base: vec![Tensor::scalar(2f32)],
        weight: Tensor::scalar(3f32),
    };
    let f = |model: Model| model.weight.square() * &model.base[0] * model.steps;
    let expected = Model {
        steps: Tensor::scalar(0),
        base: vec![Tensor::scalar(0f32)],
        weight: Tensor::scalar(60f32),
    };
    assert_same(&traxel::grad(f)(model.clone()), &expected);
    assert_same(&traxel::jacrev(f)(model.clone()), &expected);
    assert_values(&traxel::jvp(f, model.clone(), model.clone()).1, &[180.0]);

    let mut changed = model.clone();
    let (loss, gradients) = traxel::grad_mut(&mut changed, |model| {
        let loss = f(model.clone());
        model.steps += 1;
        loss
    });
    assert_same(
        &(loss, gradients, changed.steps),
        &(Tensor::scalar(90f32), expected, Tensor::scalar(6)),
    );
}

#[test]
fn leaves_are_chosen_and_replaced_by_their_paths() {
    start();
    let chosen = tree::select(&net(1.0), ["*.bias", "1.?.0"]).unwrap();
    assert_eq!(
        Vec::from_iter(chosen.keys()),
        ["0.1.bias", "1.a.0", "1.z.0"]
    );
    let changed = tree::replace(&net(1.0), &tree::map(&chosen, |x| x * 2.0));
    assert_values(
        &tree::ravel(&changed).0,
        &[1.0, 1.0, 2.0, 2.0, 1.0, 2.0, 1.0],
    );
    assert_says(
        tree::select(&net(1.0), "bias").unwrap_err(),
        &["`bias`", "0.0.weight", file!()],
    );
    assert_says(
        failure(&tree::replace(&vector(&[1.0]), &chosen)),
        &["no leaf `0.1.bias`", file!()],
    );
}

#[test]
fn keys_follow_jaxs_idiom() {
    start();
    let [kept, first] = traxel::random::split(&traxel::random::key(3));
    let mut keys = traxel::random::Keys::new(traxel::random::key(3));
    assert_same(
        &[keys.next(), keys.next()],
        &[first, traxel::random::split::<2>(&kept)[1].clone()],
    );
}

#[test]
fn keys_that_are_drawn_under_grad_outlive_it() {
    use traxel::random::{self, Keys};
    start();
    let noise = |key| random::uniform(&key, [], traxel::DType::F32);
    let step = |mut keys: Keys| {
        let (_, slope) = traxel::grad_mut(&mut Tensor::scalar(1f32), |x| &*x * noise(keys.next()));
        vec![slope, noise(keys.next())]
    };
    let [rest, first] = random::split(&random::key(3));
    let [_, second] = random::split(&rest);
    let expected = [first, second].map(|key| noise(key).item::<f32>().unwrap());
    let keys = Keys::new(random::key(3));
    for drawn in [step(keys.clone()), traxel::jit(step).call(keys).unwrap()] {
        assert_eq!(
            Vec::from_iter(drawn.iter().map(|x| x.item::<f32>().unwrap())),
            expected
        );
    }
}
