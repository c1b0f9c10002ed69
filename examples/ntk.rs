//! The empirical neural tangent kernel of an MLP, over four devices and a block at a time.
//!
//! `K(a, b)` is the dot product of the network's gradients at `a` and at `b`, by all its weights.

use traxel::layers::Dense;
use traxel::ntk::{Kernel, parallel, serial};
use traxel::{Config, DType, Result, Tensor, Tree, grad, nn, random, tree, vmap};

#[derive(Clone, Tree)]
struct Mlp {
    hidden: Dense,
    output: Dense,
}

impl Mlp {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.output
            .forward(&nn::relu(&self.hidden.forward(x)))
            .squeeze(-1)
    }
}

fn ntk(x1: &Tensor, x2: &Tensor, net: &Mlp) -> Tensor {
    let gradients = vmap(|x: Tensor| grad(|net: Mlp| net.forward(&x))(net.clone()));
    let products = tree::zip(&gradients(x1.clone()), &gradients(x2.clone()), |a, b| {
        a.flatten(1).matmul(&b.flatten(1).t())
    });
    tree::leaves(&products)
        .into_iter()
        .fold(Tensor::from(0.0), |sum, product| sum + product)
}

fn main() -> Result<()> {
    traxel::configure(Config::new().cpu_devices(4))?;
    let [first, second, data] = random::split(&random::key(0));
    let net = Mlp {
        hidden: Dense::new(&first, 8, 256),
        output: Dense::new(&second, 256, 1),
    };
    let x = random::normal(&data, [50, 8], DType::F32);

    let kernel = serial(parallel(ntk, 4), 16).apply(&x, None, &net);
    println!(
        "the kernel is {:?}, and starts\n{}",
        kernel.shape(),
        kernel.index((..2, ..2))
    );

    let gap = (&kernel - ntk(&x, &x, &net)).abs().max(..) / kernel.max(..);
    println!(
        "it differs from the one computed whole by a relative {:.0e}",
        gap.item::<f32>()?
    );
    Ok(())
}

/// A linear network's gradient at `x` is `(x, 1)`, whatever its weights. These weights make the
/// hidden layer pass a positive `x` through, so each of the two layers adds `a · b + 1`.
#[test]
fn the_kernel_of_a_linear_network() {
    main().unwrap();
    let key = random::key(0);
    let net = Mlp {
        hidden: Dense::new(&key, 1, 1),
        output: Dense::new(&key, 1, 1),
    };
    let net = tree::map(&net, |leaf| leaf.full_like(leaf.rank() - 1));
    let kernel =
        serial(parallel(ntk, 2), 2).apply(&Tensor::new(&[1f32, 2.0, 3.0], [3, 1]), None, &net);
    assert_eq!(
        kernel.to_vec::<f32>().unwrap(),
        [4.0, 6.0, 8.0, 6.0, 10.0, 14.0, 8.0, 14.0, 20.0]
    );
}
