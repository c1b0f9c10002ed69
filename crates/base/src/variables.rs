//! The one table of traxel's environment variables. `docs/drivers.md` lists them for users.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

macro_rules! variables {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// An environment variable of traxel's own. It prints as its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Variable {
            $($(#[$doc])* $variant,)*
        }

        impl Variable {
            /// Every variable that the library or the command reads.
            pub const ALL: &[Variable] = &[$(Variable::$variant),*];

            /// The variable's name in the environment.
            pub fn name(self) -> &'static str {
                match self {
                    $(Variable::$variant => $name,)*
                }
            }
        }
    };
}

variables! {
    /// The size of the compile cache, in bytes.
    CacheLimit = "TRAXEL_CACHE_LIMIT",
    /// A model of GPU that every program is also compiled for.
    CheckGpu = "TRAXEL_CHECK_GPU",
    /// A server that has the named data sets.
    DataMirror = "TRAXEL_DATA_MIRROR",
    /// Makes the first op that gives a NaN fail.
    DebugNans = "TRAXEL_DEBUG_NANS",
    /// The driver, when the program names none.
    Driver = "TRAXEL_DRIVER",
    /// The folder for downloads and the compile cache.
    Home = "TRAXEL_HOME",
    /// Prints notes on tracing and caching to stderr.
    Log = "TRAXEL_LOG",
    /// An upper bound on the host's free memory, in bytes.
    MemoryLimit = "TRAXEL_MEMORY_LIMIT",
    /// The seconds for which a rank may give no sign of life.
    Patience = "TRAXEL_PATIENCE",
    /// The platform, when the program names none.
    Platform = "TRAXEL_PLATFORM",
    /// The path of a PJRT plugin to use in place of traxel's own.
    Plugin = "TRAXEL_PLUGIN",
}

impl Variable {
    /// The variable's value. An empty one counts as unset, as it does in shell scripts.
    pub fn get(self) -> Option<OsString> {
        foreign_variable(self.name())
    }

    /// Whether the variable is set to anything but `0`.
    pub fn is_on(self) -> bool {
        self.get().is_some_and(|value| value != "0")
    }

    /// Parses the variable's value, if it is set.
    ///
    /// # Errors
    /// If the value does not parse. The error says that it is not `expected`, such as "a size".
    pub fn parse<T: FromStr>(self, expected: &str, help: &str) -> Result<Option<T>> {
        let Some(text) = self.get() else {
            return Ok(None);
        };
        match text.to_string_lossy().trim().parse() {
            Ok(value) => Ok(Some(value)),
            Err(_) => {
                let title = format!("{self} is `{}`, which is not {expected}", text.display());
                Err(Error::new(ErrorKind::Input, title).help(help))
            }
        }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The value of a variable that another program defines, such as `XLA_FLAGS`. An empty one counts
/// as unset.
pub fn foreign_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
