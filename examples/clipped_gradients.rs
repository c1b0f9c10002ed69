//! Each example's own gradient, by `vmap` of `grad`, clipped as private training needs it.

use traxel::layers::{Dense, cross_entropy, sum_of_squares};
use traxel::{DType, Tensor, grad, jit, random, tree, vmap};

const LIMIT: f64 = 2.0;

/// The mean of the examples' gradients, each scaled down to a norm of at most `LIMIT`.
fn clipped_gradient((net, x, labels): (Dense, Tensor, Tensor)) -> Dense {
    let each = vmap(|(x, label): (Tensor, Tensor)| {
        let gradient = grad(|net: Dense| cross_entropy(&net.forward(&x), &label))(net.clone());
        let scale = (LIMIT / sum_of_squares(&gradient).sqrt()).minimum(1.0);
        tree::map(&gradient, |leaf| leaf * &scale)
    });
    tree::map(&each((x, labels)), |leaf| leaf.mean(0))
}

fn main() -> traxel::Result<()> {
    let [weights, data] = random::split(&random::key(0));
    let x = random::normal(&data, [128, 20], DType::F32);
    let gradient =
        jit(clipped_gradient).call((Dense::new(&weights, 20, 3), x, Tensor::arange(128) % 3))?;
    println!(
        "the mean of the clipped gradients has a norm of {:.4}",
        sum_of_squares(&gradient).sqrt()
    );
    Ok(())
}

/// With no weights, an example's gradient is ±1/2 of `(x, 1)` for each of two classes. That has the
/// norm √((x² + 1) / 2): 1 for x = 1, which stays, and 5 for x = 7, which is scaled by 2/5.
#[test]
fn only_the_large_gradient_is_clipped() {
    main().unwrap();
    let net = tree::map(&Dense::new(&random::key(0), 1, 2), Tensor::zeros_like);
    let gradient = clipped_gradient((net, Tensor::new(&[1f32, 7.0], [2, 1]), vec![1, 1].into()));
    let expected = Tensor::from(vec![0.95f32, -0.95, 0.35, -0.35]);
    assert!(
        tree::ravel(&gradient)
            .0
            .is_close(expected, 1e-6, 0.0)
            .all(..)
            .item::<bool>()
            .unwrap()
    );
}
