//! What stdout carries. Scripts rely on these names: add to them, and never change them.

use serde::Serialize;

use crate::explain::Explained;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Start {
        model: &'a str,
        parameters: usize,
        train_examples: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        validation_examples: Option<usize>,
        test_examples: usize,
        platform: String,
        driver: String,
        devices: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        hosts: Option<usize>,
        #[serde(skip_serializing_if = "Option::is_none")]
        classes: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        skipped: Option<Vec<Skipped>>,
    },
    Compile {
        name: &'a str,
        seconds: f64,
        cached: bool,
    },
    Resume {
        step: usize,
    },
    Measurement {
        step: usize,
        train_loss: f64,
        train_accuracy: f64,
        test_loss: f64,
        test_accuracy: f64,
        l2: f64,
        learning_rate: f32,
    },
    Epoch {
        epoch: usize,
        train_loss: f64,
        train_accuracy: f64,
        #[serde(flatten)]
        validation: Option<Validation>,
        test_loss: f64,
        test_accuracy: f64,
        train_seconds: f64,
        images_per_second: f64,
        launches: u64,
    },
    Test {
        test_loss: f64,
        test_accuracy: f64,
    },
    Result {
        timed_epochs: usize,
        mean_train_seconds: f64,
        images_per_second: f64,
        gflops: f64,
        #[serde(flatten)]
        speedrun: Option<Speedrun>,
    },
    #[serde(rename = "start")]
    BenchStart {
        model: &'a str,
        parameters: usize,
        batch: usize,
        steps: usize,
        epochs: usize,
        image_size: usize,
        input: String,
        platform: String,
        driver: String,
        devices: usize,
        hosts: usize,
        init_seconds: f64,
    },
    #[serde(rename = "epoch")]
    BenchEpoch {
        epoch: usize,
        images_per_second: f64,
    },
    #[serde(rename = "result")]
    BenchResult {
        images_per_second: f64,
        utilization: f64,
        peak_bytes: Option<u64>,
        first_step_seconds: f64,
        #[serde(skip_serializing_if = "Option::is_none")]
        loss: Option<f64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        logit_norm: Option<f64>,
    },
    Feed {
        address: &'a str,
    },
    Classify {
        image: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        top: Option<Vec<Guess<'a>>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    Output {
        name: &'a str,
        dtype: String,
        shape: &'a [usize],
    },
    #[serde(rename = "result")]
    RunResult {
        seconds: f64,
    },
    #[serde(rename = "result")]
    Generated {
        text: &'a str,
        tokens: usize,
        tokens_per_second: f64,
        prompt_tokens: usize,
        reused_tokens: usize,
        prompt_seconds: f64,
    },
    Explain(Explained<'a>),
    Program {
        text: &'a str,
    },
    Devices {
        platform: String,
        driver: String,
        version: String,
        devices: Vec<Device>,
    },
    Plugin {
        path: String,
    },
}

#[derive(Serialize)]
pub struct Skipped {
    pub path: String,
    pub reason: &'static str,
}

#[derive(Serialize)]
pub struct Validation {
    pub validation_loss: f64,
    pub validation_accuracy: f64,
}

/// The last test, which averages over several views of each image, and the whole run's clock.
#[derive(Serialize)]
pub struct Speedrun {
    pub test_loss: f64,
    pub test_accuracy: f64,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Guess<'a> {
    pub class: usize,
    pub label: &'a str,
    pub probability: f32,
}

#[derive(Serialize)]
pub struct Device {
    pub id: usize,
    pub kind: String,
}
