//! Against the losses that scripts/peers/torch_gpt.py and jax_gpt.py print for these jobs.

use super::*;

fn start() {
    traxel::configure(
        Config::new()
            .driver(traxel::devices::Driver::Plugin)
            .cpu_devices(8),
    )
    .unwrap();
}

#[test]
fn every_layout_has_the_losses_of_jax_and_of_one_device() {
    start();
    let folder = tempfile::tempdir().unwrap();
    let run = |more: &str| {
        let job =
            format!("gpt LICENSE --epochs 3 --batch 24 --length 8 --width 48 --layers 1 {more}");
        train(&Flags::parse_from(
            job.split(' ')
                .chain(["--out"])
                .chain(folder.path().to_str()),
        ))
        .unwrap()
    };
    let (_, alone) = run("--overwrite");
    let meshes = [
        "--data 2 --layout data",
        "--data 3 --layout fully-sharded",
        "--data 2 --model 2 --layout tensor",
        "--data 4 --model 2 --layout both",
    ];
    for mesh in meshes {
        let (_, losses) = run(&format!("{mesh} --overwrite"));
        for (found, expected) in losses
            .iter()
            .cycle()
            .zip(alone.iter().chain(&[5.93246, 5.42961, 4.58012]))
        {
            assert!((found / expected - 1.0).abs() < 1e-5, "{mesh}: {losses:?}");
        }
        assert_eq!(losses.len(), 3);
    }
    // That run is over, so these only read its checkpoint.
    for mesh in [
        "--data 8 --layout fully-sharded",
        "--data 2 --model 4 --layout both",
    ] {
        let model = run(mesh).0;
        let own = |x: &Tensor| {
            x.sharding()
                .unwrap()
                .block_shape(x.shape())
                .iter()
                .product::<usize>()
        };
        let leaves = traxel::tree::leaves(&model);
        assert_eq!(
            8 * leaves.iter().map(|x| own(x)).sum::<usize>(),
            leaves.iter().map(|x| x.size()).sum::<usize>()
        );
    }
}

#[test]
fn it_has_the_peers_losses_and_goes_on_from_its_folder() {
    start();
    let folder = tempfile::tempdir().unwrap();
    let job = "gpt LICENSE --epochs 3 --batch 4 --length 32 --width 32 --layers 2 --out";
    let flags = Flags::parse_from(job.split(' ').chain(folder.path().to_str()));
    let (model, losses) = train(&flags).unwrap();
    for (loss, expected) in losses.iter().zip([5.83967, 4.89107, 4.31010]) {
        assert!((loss - expected).abs() < 1e-4, "{losses:?}");
    }
    let (again, none) = train(&flags).unwrap();
    assert_eq!((losses.len(), none.len()), (3, 0));
    let write = jit(Gpt::write);
    let [first, second] = [model, again].map(|it| write.call(it).unwrap().to_vec::<u8>().unwrap());
    assert!(first.len() == 32 && first == second);

    let other = folder.path().join("other");
    std::fs::write(
        &other,
        std::fs::read_to_string("LICENSE").unwrap().to_uppercase(),
    )
    .unwrap();
    let error = train(&Flags {
        text: other,
        ..flags
    })
    .err()
    .unwrap();
    assert!(error.to_string().contains("other settings"), "{error}");
}
