//! The vector instructions and the threads that a kernel may use.

use parking_lot::Mutex;

use crate::Isa;

/// The elements that make a task worth another thread's while.
pub const TASK_ELEMENTS: usize = 1 << 14;

/// A way to get help from other threads.
pub trait Threads: Sync {
    /// Runs `work` on this thread, and on any others that are free. Returns once all have.
    fn share(&self, work: &(dyn Fn() + Sync));

    /// The most that run it. A kernel may cut its work to suit, but no sum.
    fn count(&self) -> usize;

    /// Runs `work` on this thread, which does not flush subnormal floats meanwhile, nor do those
    /// that it starts.
    fn with_subnormals(&self, work: &mut dyn FnMut()) {
        work();
    }
}

/// No help.
pub struct Alone;

impl Threads for Alone {
    fn share(&self, work: &(dyn Fn() + Sync)) {
        work();
    }

    fn count(&self) -> usize {
        1
    }
}

/// Where a kernel runs.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Machine<'a> {
    pub isa: Isa,
    pub threads: &'a dyn Threads,
}

impl Machine<'_> {
    /// Does each task once, on whichever thread is free. A lone task stays on this one.
    pub(crate) fn each<T>(self, tasks: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
        self.each_with(tasks, || (), |(), task| work(task));
    }

    /// As [`Machine::each`], with a state for each thread.
    pub(crate) fn each_with<T, S>(
        self,
        tasks: impl Iterator<Item = T> + Send,
        start: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, T) + Sync,
    ) {
        let threads = if tasks.size_hint().1.is_some_and(|most| most <= 1) {
            &Alone
        } else {
            self.threads
        };
        let tasks = Mutex::new(tasks);
        let next = || tasks.lock().next();
        threads.share(&|| {
            let mut state = None;
            while let Some(task) = next() {
                work(state.get_or_insert_with(&start), task);
            }
        });
    }
}

/// How many rows of this `length` make a task.
pub fn task_rows(length: usize) -> usize {
    TASK_ELEMENTS.div_ceil(length)
}
