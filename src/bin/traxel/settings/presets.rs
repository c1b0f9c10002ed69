//! The defaults that flags override.

use clap::ValueEnum;
use traxel::DType;
use traxel::trainer::{Loss, RateSchedule};

use super::optimizer::OptimizerFlag;
use crate::networks::{Model, Network};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Preset {
    /// CIFAR-10, width 64, f16, batch 512, rate 0.001, seed 123, 15 epochs
    Dawnbench,
    /// The 94% recipe: resnet9-bn, width 64, f16, batch 512, one cycle to 0.4, cutout, 24 epochs
    Cifar10Fast,
    /// CIFAR-10 to 94% in 8 epochs: whitened patches, Muon, batch 2000, f16 on a GPU
    Speedrun,
    /// WRN-28-10 on CIFAR-10, 128 images a device, rate 0.2, L2 5e-4, mixup, 200 epochs
    Wrn,
}

pub struct Defaults {
    pub network: Network,
    pub epochs: usize,
    pub batch: usize,
    /// Whether the batch is for each device.
    pub batch_grows: bool,
    pub optimizer: OptimizerFlag,
    pub lr: f64,
    pub schedule: RateSchedule,
    pub weight_decay: Option<f64>,
    pub loss: Loss,
    pub l2: Option<f64>,
    pub augment: bool,
    pub cutout: bool,
    pub mixup: bool,
    pub measure_every: Option<usize>,
    pub seed: u64,
    pub dtype: DType,
    /// The epochs to leave out of the mean time.
    pub warm_up_epochs: usize,
}

impl Defaults {
    pub fn of(preset: Option<Preset>) -> Self {
        let plain = Self {
            network: Network::of(Model::Resnet9),
            epochs: 15,
            batch: 32,
            batch_grows: false,
            optimizer: OptimizerFlag::Momentum,
            lr: 0.01,
            schedule: RateSchedule::Constant,
            weight_decay: None,
            loss: Loss::CrossEntropy,
            l2: None,
            augment: false,
            cutout: false,
            mixup: false,
            measure_every: None,
            seed: 0,
            dtype: DType::F32,
            warm_up_epochs: 0,
        };
        match preset {
            None => plain,
            Some(Preset::Speedrun) => unreachable!("the speedrun does not use the trainer"),
            Some(Preset::Dawnbench) => Self {
                network: Network {
                    width: 64,
                    ..plain.network
                },
                batch: 512,
                lr: 0.001,
                seed: 123,
                dtype: DType::F16,
                warm_up_epochs: 5,
                ..plain
            },
            Some(Preset::Cifar10Fast) => Self {
                network: Network {
                    width: 64,
                    ..Network::of(Model::Resnet9Bn)
                },
                epochs: 24,
                batch: 512,
                optimizer: OptimizerFlag::Nesterov,
                lr: 0.4,
                schedule: RateSchedule::OneCycle,
                weight_decay: Some(5e-4),
                augment: true,
                cutout: true,
                dtype: DType::F16,
                ..plain
            },
            Some(Preset::Wrn) => Self {
                network: Network {
                    blocks: 4,
                    widen: 10,
                    ..Network::of(Model::Wrn)
                },
                epochs: 200,
                batch: 128,
                batch_grows: true,
                lr: 0.2,
                loss: Loss::CrossEntropyPerClass,
                l2: Some(5e-4),
                augment: true,
                mixup: true,
                measure_every: Some(10),
                seed: 1,
                ..plain
            },
        }
    }
}
