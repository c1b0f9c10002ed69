//! Keeps the CPU plugin's INFO lines off stderr.
//!
//! PJRT has no call for the log level. A plugin reads it from the environment, which no library may
//! change while other threads run. So for the one file that we pin, we call Abseil's own setter,
//! which that file has but does not export.

#![allow(unsafe_code)]

use std::ffi::c_int;

/// The pinned plugin's length in bytes, by which it is known under any name.
const LENGTH: u64 = 259_284_552;
/// How far `absl::SetMinLogLevel` lies past `GetPjrtApi` in it.
const DISTANCE: usize = 0xaba_0870 - 0x24b_9dc0;
const WARNING: c_int = 1;

/// # Safety
/// `entry` must be the `GetPjrtApi` of a loaded plugin whose file has this `length`.
pub(super) unsafe fn silence_info_lines(entry: *const u8, length: u64) {
    if length == LENGTH && crate::home::variable("TF_CPP_MIN_LOG_LEVEL").is_none() {
        let address = entry.wrapping_add(DISTANCE);
        // SAFETY: in this file that is the function's address, as the test checks. It takes an enum
        // of `int`, and stores it atomically.
        unsafe { std::mem::transmute::<*const u8, unsafe extern "C" fn(c_int)>(address)(WARNING) }
    }
}

#[test]
fn the_distance_is_that_in_the_symbol_table() {
    let plugin = super::install_plugin(crate::Platform::Cpu).unwrap();
    assert_eq!(plugin.metadata().unwrap().len(), LENGTH);
    let table = std::process::Command::new("nm").arg("--no-sort").arg(plugin).output().unwrap();
    let table = String::from_utf8(table.stdout).unwrap();
    let [entry, setter] = ["GetPjrtApi", "SetMinLogLevelENS0_18LogSeverityAtLeastE"].map(|name| {
        let line = table.lines().find(|line| line.ends_with(name)).unwrap();
        usize::from_str_radix(&line[..16], 16).unwrap()
    });
    assert_eq!(setter - entry, DISTANCE);
}
