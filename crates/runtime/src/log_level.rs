//! Sets how much XLA logs. PJRT has no call for that: a plugin reads it from the environment.

#![allow(unsafe_code)]

use std::{env, fs};

use traxel_base::foreign_variable;

const LOG_LEVEL: &str = "TF_CPP_MIN_LOG_LEVEL";
/// With warnings, every compilation for a mesh would say that XLA's partitioner, GSPMD, is to be
/// replaced, which a user can do nothing about.
const ERRORS_ONLY: &str = "2";

/// Keeps all of XLA's log but its errors off stderr, by setting `TF_CPP_MIN_LOG_LEVEL=2` unless
/// that variable is set. The first op does this too, so call it only if your program starts threads
/// before then, and call it first thing in `main`.
///
/// Changing the environment is sound only while a process has one thread. So this does nothing once
/// there are others, or on a system where it cannot count them (anything but Linux).
pub fn quiet_xla() {
    if foreign_variable(LOG_LEVEL).is_none() && is_only_thread() {
        // SAFETY: no other thread exists to read the environment, and only this one could start
        // one.
        unsafe { env::set_var(LOG_LEVEL, ERRORS_ONLY) }
    }
}

fn is_only_thread() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let threads = status
        .lines()
        .find_map(|line| line.strip_prefix("Threads:"));
    threads.is_some_and(|count| count.trim() == "1")
}

#[test]
fn the_environment_is_left_alone_while_another_thread_runs() {
    let before = env::var_os(LOG_LEVEL);
    std::thread::spawn(|| {
        assert!(!is_only_thread());
        quiet_xla();
    })
    .join()
    .unwrap();
    assert_eq!(env::var_os(LOG_LEVEL), before);
}
