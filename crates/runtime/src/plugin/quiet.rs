//! Keeps the plugins' INFO lines off stderr.
//!
//! PJRT has no call for the log level. A plugin reads it from the environment, which no library may
//! change while other threads run. So for the files that we pin on x86-64, we call Abseil's own setter,
//! which they have but do not export.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Mutex;

use traxel_base::foreign_variable;

use crate::CompileOptions;
use crate::in_flight::lock;

/// The plugins for the CPU and for CUDA 13: each one's length in bytes, by which it is known under
/// any name, and how far `absl::SetMinLogLevel` lies past `GetPjrtApi` in it.
const KNOWN: [(u64, usize); 2] =
    [(259_284_552, 0xaba_0870 - 0x24b_9dc0), (401_479_448, 0x1124_9140 - 0x608_6a50)];
const WARNING: c_int = 1;
const ERROR: c_int = 2;

type Setter = unsafe extern "C" fn(c_int);

/// Those of the plugins that are loaded, and how many threads want no warnings.
static SETTERS: Mutex<(Vec<Setter>, usize)> = Mutex::new((Vec::new(), 0));

/// # Safety
/// `entry` must be the `GetPjrtApi` of a plugin that stays loaded, and whose file has this `length`.
pub(super) unsafe fn silence_info_lines(entry: *const u8, length: u64) {
    if let Some(&(_, distance)) = KNOWN.iter().find(|known| known.0 == length)
        && foreign_variable("TF_CPP_MIN_LOG_LEVEL").is_none()
    {
        // SAFETY: in this file that is the function's address, as the tests check.
        let setter =
            unsafe { std::mem::transmute::<*const u8, Setter>(entry.wrapping_add(distance)) };
        lock(&SETTERS).0.push(setter);
        set_level(0);
    }
}

/// Runs `compile`. For a partitioned module XLA would warn each time that its partitioner, GSPMD, is to be replaced.
pub(super) fn compiling<T>(options: &CompileOptions, compile: impl FnOnce() -> T) -> T {
    if options.free_results.is_none() {
        return compile();
    }
    set_level(1);
    let outcome = compile();
    set_level(-1);
    outcome
}

fn set_level(change: isize) {
    let (setters, count) = &mut *lock(&SETTERS);
    *count = count.saturating_add_signed(change);
    for setter in setters {
        // SAFETY: it takes an enum of `int`, and stores it atomically.
        unsafe { setter(if *count > 0 { ERROR } else { WARNING }) }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use crate::plugin::{accelerators::CUDA_COMPILER, install_plugin};

    fn measured(plugin: &std::path::Path) -> (u64, usize) {
        let table = std::process::Command::new("nm").arg("--no-sort").arg(plugin).output().unwrap();
        let table = String::from_utf8(table.stdout).unwrap();
        let [entry, setter] =
            ["GetPjrtApi", "SetMinLogLevelENS0_18LogSeverityAtLeastE"].map(|name| {
                let line = table.lines().find(|line| line.ends_with(name)).unwrap();
                usize::from_str_radix(&line[..16], 16).unwrap()
            });
        (plugin.metadata().unwrap().len(), setter - entry)
    }

    #[test]
    fn the_distance_is_that_in_the_symbol_table() {
        assert_eq!(measured(&install_plugin(crate::Platform::Cpu).unwrap()), super::KNOWN[0]);
    }

    #[test]
    #[ignore = "downloads XLA's compiler for CUDA"]
    fn so_it_is_in_the_compiler_for_gpus() {
        let plugin = CUDA_COMPILER.install(&traxel_base::home().unwrap()).unwrap();
        assert_eq!(measured(&plugin), super::KNOWN[1]);
    }
}
