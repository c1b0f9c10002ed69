//! Makes the ranks of a job all load a program from their caches, or all compile it.
//!
//! Ranks that compile divide the tuning, and wait for one another's part. So one that loaded
//! instead would hang the job. Nor may they load what different compilations made, since those can
//! order their collectives differently. Each entry therefore has the stamp of its compilation.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Key;
use crate::peers::gather;
use crate::{Peers, Result};

/// Never all zeros for a compilation that ranks made together.
pub(crate) type Stamp = [u8; 8];

pub(crate) enum Agreement {
    Load,
    Compile {
        stamp: Stamp,
        /// Whether all ranks have the same module, and so can divide its tuning.
        is_alike: bool,
    },
}

/// `loaded` is the stamp of the entry that this rank has loaded, if it has.
pub(crate) fn agree(peers: &dyn Peers, module: &[u8], loaded: Option<Stamp>) -> Result<Agreement> {
    static PROGRAMS: AtomicU64 = AtomicU64::new(0);
    let fresh: Stamp = (RandomState::new().hash_one(()) | 1).to_le_bytes();
    let module = Key::of_module(module);
    let own = [
        &fresh,
        &loaded.unwrap_or_default(),
        module.name().as_bytes(),
    ]
    .concat();

    let topic = format!("program {} of all ranks", PROGRAMS.fetch_add(1, Relaxed));
    let answers = gather(peers, &topic, &own)?;
    let size = size_of::<Stamp>();
    let all_have = |part: std::ops::Range<usize>| {
        answers
            .iter()
            .all(|answer| answer.get(part.clone()) == own.get(part.clone()))
    };
    if loaded.is_some() && all_have(size..2 * size) {
        return Ok(Agreement::Load);
    }
    let stamp = answers[0].first_chunk().copied().unwrap_or(fresh);
    Ok(Agreement::Compile {
        stamp,
        is_alike: all_have(2 * size..own.len()),
    })
}
