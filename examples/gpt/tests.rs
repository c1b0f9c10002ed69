//! Against the losses that scripts/peers/torch_gpt.py and jax_gpt.py both print for this job.

use super::*;

#[test]
fn it_has_the_peers_losses_and_goes_on_from_its_folder() {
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
    std::fs::write(&other, std::fs::read_to_string("LICENSE").unwrap().to_uppercase()).unwrap();
    let error = train(&Flags { text: other, ..flags }).err().unwrap();
    assert!(error.to_string().contains("other settings"), "{error}");
}
