//! A started driver, which a client shares with every buffer and executable that it makes.

use crate::backend::Backend;
use crate::cache::Cache;
use crate::error::bad_input;
use crate::in_flight::Window;
use crate::{Driver, Result};

pub(crate) struct Session {
    pub driver: Driver,
    // Before `backend`, so that its fence is released first.
    pub window: Window,
    pub backend: Box<dyn Backend>,
    pub cache: Option<Cache>,
}

impl Session {
    pub fn check_device(&self, device: usize) -> Result<()> {
        let count = self.backend.devices().len();
        if device < count {
            return Ok(());
        }
        let platform = self.backend.platform();
        Err(bad_input(
            format!("there is no device {device}: this {platform} client has {count}"),
            "devices are numbered from 0; on the CPU, ask for more when the client starts",
        ))
    }
}
