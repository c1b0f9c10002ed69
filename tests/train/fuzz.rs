//! Files of every format that traxel parses, changed at random: each is read or refused, with no
//! panic. `FUZZ_ROUNDS` makes it a longer search.

use std::collections::BTreeMap;
use std::fs;

use traxel::data::{Filter, Picture, Source};
use traxel::weights::Checkpoint;
use traxel::{Tensor, npy, weights};
use traxel_ir::testing::Rng;

use crate::command::Folder;

/// Each is likely to be a size, a delimiter or a type somewhere.
const PIECES: [&[u8]; 12] = [
    b"0",
    b"-1",
    b"18446744073709551615",
    b"4294967296",
    b",",
    b"(",
    b")",
    b"'",
    b"True",
    b"\xff\xff\xff\xff",
    b"\0\0\0\0",
    b"f8",
];

pub fn fuzz(folder: &Folder, name: &str, read: impl Fn() -> bool) {
    let whole = folder.read(name);
    let mut refused = 0;
    assert!(read(), "{name} is refused as it is");
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let mut rng = Rng::new(seed);
        let mut bytes = whole.clone();
        for _ in 0..=rng.below(3) {
            // Headers come first.
            let reach = [bytes.len(), 160][rng.below(2)].min(bytes.len());
            let at = rng.below(reach + 1);
            let piece = PIECES[rng.below(PIECES.len())];
            let end = |length: usize| (at + length).min(bytes.len());
            let (end, new) = match rng.below(8) {
                0 => (bytes.len(), Vec::new()),
                1 => (at, piece.to_vec()),
                2..5 => (end(piece.len()), piece.to_vec()),
                _ => (end(1), vec![rng.below(256) as u8]),
            };
            bytes.splice(at..end, new);
        }
        fs::write(folder.path(name), bytes).unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(&read));
        refused += u64::from(!outcome.unwrap_or_else(|_| panic!("{name}, seed {seed}")));
    }
    assert!(refused > rounds / 10, "{name}: only {refused} were refused");
    fs::write(folder.path(name), whole).unwrap();
}

#[test]
fn data_sets() {
    let folder = Folder::new();
    let loads = |name| {
        let source = Source::Path(folder.path(name));
        move || {
            source
                .load("unused".as_ref())
                .map(|set| set.train().channel_stats())
                .is_ok()
        }
    };
    folder.write_images(1);
    for name in ["train-images-idx3-ubyte", "t10k-labels-idx1-ubyte"] {
        fuzz(&folder, name, loads(name));
    }
    for name in (1..=5)
        .map(|n| format!("data_batch_{n}.bin"))
        .chain(["test_batch.bin".into()])
    {
        fs::write(folder.path(&name), [3; 3073]).unwrap();
    }
    fuzz(&folder, "test_batch.bin", loads("test_batch.bin"));
    let images = Tensor::new(&[0.5f32; 8], [2, 2, 2]);
    let labels = Tensor::from(vec![0i64, 1]);
    let set = BTreeMap::from([
        ("x_train", images.clone()),
        ("x_test", images),
        ("y_train", labels.clone()),
        ("y_test", labels),
    ]);
    npy::save_npz(&set, folder.path("a.npz")).unwrap();
    fuzz(&folder, "a.npz", loads("a.npz"));
}

#[test]
fn arrays_weights_and_pictures() {
    let folder = Folder::new();
    let tensor = Tensor::new(&[1i16; 6], [1, 2, 3]);
    npy::save(&tensor, folder.path("npy")).unwrap();
    fuzz(&folder, "npy", || {
        npy::load(folder.path("npy")).map(|x| x.to_string()).is_ok()
    });
    weights::save(&[tensor.clone(), tensor], folder.path("w")).unwrap();
    fuzz(&folder, "w", || weights::load_all(folder.path("w")).is_ok());
    fs::copy(
        "tests/train/fixtures/checkpoint-v1.safetensors",
        folder.path("c"),
    )
    .unwrap();
    fuzz(&folder, "c", || Checkpoint::load(folder.path("c")).is_ok());
    for name in [
        "a.png", "a.jpg", "a.webp", "a.gif", "a.bmp", "a.tiff", "a.ppm",
    ] {
        image::RgbImage::new(3, 2).save(folder.path(name)).unwrap();
        // A header may claim a vast image that the decoder then fills in.
        let fit = |it: Picture| {
            (it.pixels().len() < 9999).then(|| it.fit([3, 3], [2, 2], Filter::Bicubic))
        };
        fuzz(&folder, name, || {
            Picture::read(folder.path(name)).map(fit).is_ok()
        });
    }
}
