//! Each event as a line for people.

use std::fmt;

use traxel::data::printable;

use super::{Device, Event, Guess};

fn score(loss: f64, accuracy: f64) -> String {
    format!("loss {loss:.4} {:6.2}%", 100.0 * accuracy)
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let across = |hosts: usize| {
            if hosts > 1 {
                format!(" across {hosts} processes")
            } else {
                String::new()
            }
        };
        match *self {
            Self::Start {
                model,
                parameters,
                train_examples,
                validation_examples,
                test_examples,
                ref platform,
                ref driver,
                devices,
                hosts,
                ..
            } => {
                write!(
                    f,
                    "{model} with {parameters} parameters, {train_examples} training"
                )?;
                validation_examples
                    .iter()
                    .try_for_each(|count| write!(f, ", {count} validation"))?;
                write!(
                    f,
                    " and {test_examples} test examples, on {devices} x {platform}"
                )?;
                write!(f, "{} ({driver} driver)", across(hosts.unwrap_or(1)))
            }
            Self::Compile {
                name,
                seconds,
                cached: true,
            } => {
                write!(f, "loaded {name} from the cache in {seconds:.2} s")
            }
            Self::Compile { name, seconds, .. } => write!(f, "compiled {name} in {seconds:.2} s"),
            Self::Resume { step } => write!(f, "resumed after step {step}"),
            Self::Measurement {
                step,
                train_loss,
                train_accuracy,
                test_loss,
                test_accuracy,
                l2,
                learning_rate,
            } => {
                let train = score(train_loss, train_accuracy);
                let test = score(test_loss, test_accuracy);
                write!(f, "step {step:>3} | train {train} | test {test} | ")?;
                write!(f, "rate {learning_rate:.2e}, L2 {l2:.2e}")
            }
            Self::Epoch {
                epoch,
                train_loss,
                train_accuracy,
                ref validation,
                test_loss,
                test_accuracy,
                train_seconds,
                images_per_second,
                launches,
            } => {
                write!(
                    f,
                    "epoch {epoch:>2} | train {} | ",
                    score(train_loss, train_accuracy)
                )?;
                if let Some(it) = validation {
                    write!(
                        f,
                        "validation {} | ",
                        score(it.validation_loss, it.validation_accuracy)
                    )?;
                }
                write!(
                    f,
                    "test {} | {train_seconds:.2} s, ",
                    score(test_loss, test_accuracy)
                )?;
                let ending = if launches == 1 { "" } else { "es" };
                write!(
                    f,
                    "{images_per_second:.0} images/s, {launches} launch{ending}"
                )
            }
            Self::Test {
                test_loss,
                test_accuracy,
            } => {
                write!(f, "test {}", score(test_loss, test_accuracy))
            }
            Self::Result {
                timed_epochs,
                mean_train_seconds,
                images_per_second,
                gflops,
                ref speedrun,
            } => {
                write!(
                    f,
                    "mean over the last {timed_epochs}: {mean_train_seconds:.2} s an epoch, "
                )?;
                write!(f, "{images_per_second:.0} images/s, {gflops:.1} GFLOP/s")?;
                let Some(run) = speedrun else { return Ok(()) };
                let test = score(run.test_loss, run.test_accuracy);
                write!(
                    f,
                    "\ntest with augmentation {test} | {:.2} s in all",
                    run.seconds
                )
            }
            Self::BenchStart {
                model,
                parameters,
                batch,
                image_size,
                ref input,
                ref platform,
                ref driver,
                devices,
                hosts,
                init_seconds,
                ..
            } => {
                writeln!(
                    f,
                    "{model} with {parameters} parameters, initialised in {init_seconds:.2} s"
                )?;
                write!(
                    f,
                    "batches of {batch} at {image_size}x{image_size} from {}, ",
                    printable(input)
                )?;
                write!(
                    f,
                    "on {devices} x {platform}{} ({driver} driver)",
                    across(hosts)
                )
            }
            Self::BenchEpoch {
                epoch,
                images_per_second,
            } => {
                write!(f, "epoch {epoch:>2} | {images_per_second:.1} images/s")
            }
            Self::BenchResult {
                images_per_second,
                utilization,
                peak_bytes,
                ..
            } => {
                write!(
                    f,
                    "{images_per_second:.1} images/s, devices busy {:.1}%",
                    100.0 * utilization
                )?;
                peak_bytes
                    .iter()
                    .try_for_each(|bytes| write!(f, ", peak memory {} MiB", bytes >> 20))
            }
            Self::Output {
                name,
                ref dtype,
                shape,
            } => write!(f, "{}: {dtype}{shape:?}", printable(name)),
            Self::RunResult { seconds } => write!(f, "{:.3} ms a call", 1000.0 * seconds),
            Self::Generated {
                tokens,
                tokens_per_second,
                prompt_tokens,
                reused_tokens,
                prompt_seconds,
                ..
            } => {
                let read = prompt_tokens - reused_tokens;
                write!(f, "[{read} tokens read in {prompt_seconds:.3} s, ")?;
                write!(
                    f,
                    "then {tokens} written at {tokens_per_second:.1} a second]"
                )
            }
            Self::Feed { address } => write!(f, "serving batches at {address}"),
            Self::Classify { image, ref top, .. } => {
                let show = |it: &Guess| {
                    format!(
                        "{} ({}) {:.1}%",
                        printable(it.label),
                        it.class,
                        100.0 * it.probability
                    )
                };
                let guesses: Vec<_> = top.iter().flatten().map(show).collect();
                write!(f, "{}: {}", printable(image), guesses.join("; "))
            }
            Self::Explain(ref explained) => explained.fmt(f),
            Self::Program { text } => f.write_str(text.trim_end()),
            Self::Devices {
                ref platform,
                ref driver,
                ref version,
                ref devices,
            } => {
                write!(
                    f,
                    "driver    {driver}\nplatform  {platform}\nversion   {version}"
                )?;
                devices
                    .iter()
                    .try_for_each(|Device { id, kind }| write!(f, "\ndevice {id:<2} {kind}"))
            }
            Self::Plugin { ref path } => f.write_str(&printable(path)),
        }
    }
}
