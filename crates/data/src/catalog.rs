//! The facts about each set that can be downloaded: its sizes, its sites and its checksums.
//!
//! Lengths and checksums are those that TensorFlow Datasets records, in its `url_checksums` folder.

use crate::{ImageShape, Outline, cifar};

/// A data set of `N` files.
pub(crate) struct Published<'a, const N: usize> {
    pub name: &'a str,
    pub outline: Outline,
    /// Base URLs, tried in order.
    pub sites: &'a [&'a str],
    /// Where a system package puts the files.
    pub system_folder: Option<&'a str>,
    /// In the order that the format's reader takes them.
    pub files: [PinnedFile<'a>; N],
}

pub(crate) struct PinnedFile<'a> {
    pub name: &'a str,
    /// The published length. No accepted copy is longer.
    pub bytes: u64,
    /// The published file's checksum, then those of accepted repackings.
    pub sha256: &'a [&'a str],
}

pub(crate) const CIFAR10: Published<1> = Published {
    name: "cifar10",
    outline: Outline::new(cifar::SHAPE, cifar::CLASSES, [50_000, 10_000]),
    sites: &["https://www.cs.toronto.edu/~kriz"],
    system_folder: None,
    files: [PinnedFile {
        name: cifar::ARCHIVE,
        bytes: 170_052_171,
        sha256: &["c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"],
    }],
};

pub(crate) const MNIST: Published<4> = Published {
    name: "mnist",
    outline: Outline::new(
        ImageShape {
            height: 28,
            width: 28,
            channels: 1,
        },
        10,
        [60_000, 10_000],
    ),
    sites: &[
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        "https://ossci-datasets.s3.amazonaws.com/mnist",
    ],
    system_folder: None,
    files: [
        PinnedFile {
            name: "train-images-idx3-ubyte.gz",
            bytes: 9_912_422,
            sha256: &["440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"],
        },
        PinnedFile {
            name: "train-labels-idx1-ubyte.gz",
            bytes: 28_881,
            sha256: &["3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"],
        },
        PinnedFile {
            name: "t10k-images-idx3-ubyte.gz",
            bytes: 1_648_877,
            sha256: &["8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"],
        },
        PinnedFile {
            name: "t10k-labels-idx1-ubyte.gz",
            bytes: 4_542,
            sha256: &["f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"],
        },
    ],
};

pub(crate) const CIFAR10_CLASSES: &str =
    "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck";
pub(crate) const FASHION_MNIST_CLASSES: &str =
    "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot";

/// Each second checksum is of the file in Debian's `dataset-fashion-mnist`, which is gzipped
/// differently from the authors' own.
pub(crate) const FASHION_MNIST: Published<4> = Published {
    name: "fashion-mnist",
    outline: MNIST.outline,
    sites: &[
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        // This site has no HTTPS; the checksums vouch for what it sends.
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
    ],
    system_folder: Some("/usr/share/datasets/fashion-mnist"),
    files: [
        PinnedFile {
            name: "train-images-idx3-ubyte.gz",
            bytes: 26_421_880,
            sha256: &[
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
                "b0564c3eedabfbf835052cff8503ea422014ce006caf5b757f851416ee8300c7",
            ],
        },
        PinnedFile {
            name: "train-labels-idx1-ubyte.gz",
            bytes: 29_515,
            sha256: &[
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
                "0ae29f65d86684f32d1b9c85147786c547b9c6aebcaf235f0400a0cce308b056",
            ],
        },
        PinnedFile {
            name: "t10k-images-idx3-ubyte.gz",
            bytes: 4_422_102,
            sha256: &[
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
                "cc1d090a38ace84dfa1aa66e3ada7c336ef481a96936906477e6dd344da56eaa",
            ],
        },
        PinnedFile {
            name: "t10k-labels-idx1-ubyte.gz",
            bytes: 5_148,
            sha256: &[
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
                "8d3605d196f4be44669e46906da9733c8131fef761fdbfec72c424d5222f1a05",
            ],
        },
    ],
};
