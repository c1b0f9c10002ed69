//! `traxel bench` and `traxel feed`, on a small model.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde_json::Value;
use traxel::Tensor;
use traxel::input::Batch;
use traxel::input::zmq::{Consumer, Producer};
use traxel::weights::load_all;

use crate::command::Folder;
use crate::common::{assert_close, assert_mentions, values};

const SMALL: &str = "--model mlp --image-size 4 --steps 3";

fn weights(folder: &Folder, flags: &str) -> Vec<f32> {
    let result = folder
        .events(&format!("bench train {SMALL} --save w {flags}"), "result")
        .remove(0);
    let [rate, busy] =
        ["images_per_second", "utilization"].map(|name| result[name].as_f64().unwrap());
    assert!(
        rate > 0.0 && busy > 0.0 && busy <= 1.0 && result["peak_bytes"].is_u64(),
        "{result}"
    );
    values(&load_all(folder.path("w")).unwrap())
}

#[test]
fn every_source_and_strategy_trains_to_the_same_weights() {
    let folder = Folder::new();
    let mut feed = folder
        .command("feed --bind 0 --batch 3 --image-size 4 --json")
        .spawn()
        .unwrap();
    let line: Value = BufReader::new(feed.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .parse()
        .unwrap();
    let address = line["address"].as_str().unwrap();
    let outcome = std::panic::catch_unwind(|| {
        assert!(address.starts_with("tcp://127.0.0.1:"), "{address}");
        let expected = weights(&folder, "--input host --batch 8");
        for flags in [
            "--input queue --batch 4 --devices 2 --variable-update sharded",
            "--input dataset --batch 2 --devices 4 --variable-update parameter-server",
            &format!("--input zmq:{address} --batch 8 --mode eager"),
        ] {
            assert_close(flags, &weights(&folder, flags), &expected, 1e-5);
        }
        assert!(weights(&folder, "--input device --batch 8") != expected);
        let other_layout = format!("bench train {SMALL} --input zmq:{address} --layout nhwc");
        folder.refuses(&other_layout, 2, &["u8[3, 3, 4, 4]", "u8[N, 4, 4, 3]"]);
    });
    feed.kill().unwrap();
    feed.wait().unwrap();
    outcome.unwrap();
    folder.refuses(
        &format!("bench infer {SMALL} --input zmq:{address} --patience 1"),
        1,
        &[address, "running"],
    );
}

#[test]
fn inference_is_the_same_on_any_devices_and_its_trace_ends_after_200_steps() {
    let folder = Folder::new();
    let [one, two] = [
        "--steps 1",
        "--steps 230 --devices 2 --input queue --trace t",
    ]
    .map(|flags| {
        let result = &folder.events(&format!("bench infer {SMALL} --batch 4 {flags}"), "result")[0];
        result["logit_norm"].as_f64().unwrap() as f32
    });
    assert_close("the logits' norm", &[two], &[one], 1e-5 * one);
    let trace: Vec<Value> = serde_json::from_slice(&folder.read("t")).unwrap();
    // Each launch is on both devices' tracks, and one made the weights.
    assert_eq!(
        trace
            .iter()
            .filter(|event| event["name"] == "execute")
            .count(),
        2 * (1 + 200)
    );
    folder.refuses("bench infer --batch 3 --devices 2", 2, &["does not divide"]);
    folder.refuses("bench train --input disk", 2, &["zmq:ADDRESS"]);
}

#[test]
fn a_producer_waits_for_a_consumer_that_does_not_read() {
    let mut producer = Producer::bind("0").unwrap();
    let address = producer.address().to_owned();
    let (sent, counts) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let batch = Batch::new(
            Tensor::new(&vec![0u8; 1 << 20], [1, 1 << 20]),
            vec![0].into(),
        );
        (0..).try_for_each(|count| sent.send(producer.send(&batch).map(|()| count).unwrap()))
    });
    let mut batches = Consumer::connect(&address, Duration::from_secs(2)).unwrap();
    // The system's own buffers take a few megabytes.
    let ahead = std::iter::from_fn(|| counts.recv_timeout(Duration::from_millis(500)).ok())
        .take(99)
        .count();
    assert!(ahead < 40, "{ahead} MiB");
    assert!(batches.by_ref().take(50).all(|batch| batch.is_ok()));
    drop(counts);
    assert_mentions(
        batches.find_map(Result::err).unwrap(),
        &["no batches from the producer"],
    );
}

#[test]
fn a_malformed_message_or_a_silent_producer_is_an_error() {
    let folder = Folder::new();
    let address = format!("ipc://{}", folder.path("socket").display());
    // As a producer that was killed leaves it.
    drop(std::os::unix::net::UnixListener::bind(folder.path("socket")).unwrap());
    let mut producer = Producer::bind(&address).unwrap();
    assert_mentions(Producer::bind(&address).err().unwrap(), &["cannot listen"]);
    let consumer = std::thread::spawn(move || {
        let mut batches = Consumer::connect(&address, Duration::from_secs(3)).unwrap();
        assert_eq!(
            batches
                .next()
                .unwrap()
                .unwrap()
                .labels
                .to_vec::<i32>()
                .unwrap(),
            [7, 8]
        );
        assert_mentions(
            batches.next().unwrap().unwrap_err(),
            &["not a batch", "u8[2]", "i64[1]"],
        );
        assert!(batches.next().is_none());
    });
    for labels in [vec![7i64, 8], vec![7]] {
        producer
            .send(&Batch::new(Tensor::from(vec![0u8; 2]), labels.into()))
            .unwrap();
    }
    consumer.join().unwrap();
}
