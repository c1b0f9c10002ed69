//! The folder's rules, on made-up entries. `tests/train/cache.rs` has real programs and processes.

use std::time::Duration;

use super::*;
use crate::CompileOptions;

fn key(number: usize) -> Key {
    Key::new(&number.to_string(), &[], &CompileOptions::default()).unwrap()
}

fn used(folder: &std::path::Path) -> u64 {
    let sizes = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len());
    sizes.map(|size| size.next_multiple_of(BLOCK)).sum()
}

#[test]
fn the_key_has_the_program_the_options_and_the_compiler_but_no_source_lines() {
    // One computation with one instruction: field 2 is its opcode, and field 7 its metadata.
    let module = |opcode, line| [0x1a, 9, 0x12, 7, 0x12, 1, opcode, 0x3a, 2, 0x20, line];
    let plain = CompileOptions::default();
    let base = Key::new("a", &module(b'x', 1), &plain).unwrap();
    assert_eq!(Key::new("a", &module(b'x', 2), &plain).unwrap(), base);
    for other in [
        Key::new("a", &module(b'y', 1), &plain),
        Key::new("b", &module(b'x', 1), &plain),
        Key::new("a", &module(b'x', 1), &plain.clone().devices(&[1])),
        Key::new(
            "a",
            &module(b'x', 1),
            &plain.clone().xla_option("fast", true),
        ),
    ] {
        assert_ne!(other.unwrap(), base);
    }
    assert_eq!(
        Key::new(
            "a",
            &module(b'x', 1),
            &plain.xla_option("xla_dump_to", "here")
        ),
        None
    );
}

#[test]
fn an_entry_that_is_cut_changed_or_misnamed_is_not_read() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(folder.path().into(), DEFAULT_LIMIT);
    cache.write(&key(0), b"code");
    assert_eq!(cache.read(&key(0)).unwrap(), b"code");

    let path = |number| folder.path().join(key(number).name());
    let whole = fs::read(path(0)).unwrap();
    fs::write(path(1), &whole).unwrap();
    assert_eq!(cache.read(&key(1)), None);
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        for damaged in [&changed, &whole[..at]] {
            fs::write(path(0), damaged).unwrap();
            assert_eq!(cache.read(&key(0)), None);
        }
    }
}

#[test]
fn stays_within_its_limit_and_keeps_what_is_used() {
    let folder = tempfile::tempdir().unwrap();
    let limit = 40 * BLOCK;
    let cache = Cache::new(folder.path().into(), limit);
    let abandoned = folder.path().join(".tmp");
    fs::write(&abandoned, "half").unwrap();
    for number in 0..100 {
        cache.write(&key(number), &vec![7; number * 100]);
        // A file's time is coarse.
        std::thread::sleep(Duration::from_millis(2));
        assert!(cache.read(&key(0)).is_some() && cache.read(&key(number)).is_some());
        assert!(used(folder.path()) <= limit);
    }
    assert!(cache.read(&key(1)).is_none() && !abandoned.exists());
    cache.write(&key(100), &vec![7; limit as usize]);
    assert!(cache.read(&key(100)).is_none() && cache.read(&key(0)).is_some());
}
