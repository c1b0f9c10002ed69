//! A value that can be cloned if threads can share it, and is otherwise as if it were owned.

use std::{ops::Deref, panic::UnwindSafe, sync::Arc};

/// It holds a jitted function's closure. A plain `Arc` would keep one that captures a `Cell` from
/// moving to another thread.
pub struct Shared<T>(Arc<T>);

// SAFETY: unless `T` is `Send` and `Sync` this is the only handle, so moving it moves the `T`.
#[allow(unsafe_code)]
unsafe impl<T: Send> Send for Shared<T> {}

// SAFETY: unless `T` is `Send` and `Sync`, a reference to this gives only a `&T`.
#[allow(unsafe_code)]
unsafe impl<T: Sync> Sync for Shared<T> {}

impl<T: UnwindSafe> UnwindSafe for Shared<T> {}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T: Send + Sync> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
