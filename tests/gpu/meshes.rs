//! Programs for many GPUs, on one host and on several.

use std::time::Duration;

use traxel::sharding::{Mesh, shard_map};
use traxel::{
    Gpu, Tensor, all_gather, all_to_all, axis_index, debug, grad, jit, planning_for, pmap, pmean,
    ppermute, psum, psum_scatter,
};
use traxel_tracer::job::{self, HostFunction, Job, Link, Peers, Transfer};

use crate::common::{assert_nothing_leaks, floats, optimized};

/// The first of three hosts, which is never asked to send anything.
struct Three;

impl Job for Three {}

impl Link for Three {
    fn rank(&self) -> usize {
        0
    }

    fn start(&self, _: Transfer) -> HostFunction {
        panic!("a program for GPUs calls MPI")
    }

    fn finish(&self, _: Vec<(Transfer, usize)>) -> HostFunction {
        panic!("a program for GPUs calls MPI")
    }
}

impl Peers for Three {
    fn place(&self) -> [usize; 2] {
        [0, 3]
    }

    fn put(&self, _: &[u8], _: &[u8]) {}

    fn get(&self, _: &[u8], _: Duration) -> Option<&'static [u8]> {
        None
    }
}

fn talk(x: Tensor) -> Tensor {
    let dealt =
        all_to_all(&x, "i", 0, 0) + psum_scatter(&x, "i") + all_gather(&x.sin(), "i").index(1);
    ppermute(&dealt, "i", &[(0, 1)]) * axis_index("i") + pmean(&x, "i")
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn gpu_compiles_shard_map_with_every_collective_its_gradient_and_a_print() {
    let rows = Mesh::new([("j", 4), ("i", 2)])
        .unwrap()
        .sharding(["j", "i"]);
    let f = |x: Tensor| {
        debug::callback(&x, |_: Tensor| ());
        grad(|x| shard_map(talk, &rows, &rows)(x).square().sum(..))(x)
    };
    let text = optimized(f, floats([16, 256]));
    for part in [
        "num_partitions=8",
        "all-to-all",
        "all-gather",
        "collective-permute",
        "traxel_callback",
    ] {
        assert!(text.contains(part), "no {part} in {text}");
    }
}

#[test]
#[ignore = "downloads XLA's compiler for CUDA"]
fn gpu_collectives_over_hosts_are_xlas_own() {
    job::join(&Three);
    let rows = Mesh::new([("i", 2)]).unwrap().sharding("i");
    let x = floats([2, 2, 256]);
    let step = |x: Tensor| psum(&talk(x), "hosts") * axis_index("hosts");
    let mapped = shard_map(|x: Tensor| step(x.index(0)), &rows, &rows);
    // A program that is only a `shard_map` would run as replicas, as a `pmap` does.
    let on_mesh = jit(|x: Tensor| mapped(x.sin()));
    let [replicas, partitions] = planning_for(Gpu::H100, || {
        [
            pmap(step).axis_name("i").optimized_hlo(&x),
            on_mesh.optimized_hlo(&x),
        ]
    })
    .map(Result::unwrap);
    // Devices are numbered host by host. On a mesh the hosts are the replicas.
    assert!(
        replicas.contains("replica_count=6")
            && replicas.contains("replica_groups={{0,2,4},{1,3,5}}"),
        "{replicas}"
    );
    assert!(
        partitions.contains("replica_count=3, num_partitions=2")
            && partitions.contains("replica_groups={{0,1,2}}"),
        "{partitions}"
    );
    for text in [replicas, partitions] {
        assert_nothing_leaks(&text);
        assert!(
            !text.contains("traxel_callback")
                && text.contains("replica_groups={{0,1},{2,3},{4,5}}"),
            "{text}"
        );
    }
}
