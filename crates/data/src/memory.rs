//! Refusing a file by the size that its header gives. Read to its end, it would get the process
//! killed.

use std::path::Path;

use indicatif::BinaryBytes;
use traxel_base::{Error, ErrorKind, Result, memory, printable};

/// Less than this is not worth asking the system about.
const WORTH_CHECKING: u64 = 16 << 20;

/// Refuses to read `path` if the host has no room for the bytes that it `needs`.
pub fn check_room(path: &Path, needs: u64) -> Result<()> {
    if needs > WORTH_CHECKING
        && let Some(available) = memory::available()
        && needs > available
    {
        let title = format!(
            "`{}` is too large: reading it needs {} of memory, but {} is available",
            printable(path.display()),
            BinaryBytes(needs),
            BinaryBytes(available)
        );
        return Err(Error::new(ErrorKind::Memory, title)
            .help("save a part of it as a smaller file, or use a machine with more memory"));
    }
    Ok(())
}
