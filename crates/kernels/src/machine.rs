//! The vector instructions and the threads that a kernel may use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::Isa;

/// The elements that make a task worth another thread's while.
pub const TASK_ELEMENTS: usize = 1 << 14;

/// A way to get help from other threads.
pub trait Threads: Sync {
    /// Runs `work` on this thread, and on any others that are free. Returns once all have. Each
    /// passes its number, which is 0 for this one, and stays the same from call to call. `tasks`
    /// says how many could be busy.
    fn share(&self, tasks: usize, work: &(dyn Fn(usize) + Sync));

    /// The most that run it. A kernel may cut its work to suit, but no sum.
    fn count(&self) -> usize;

    /// Is told that this thread has finished a task, so that a benchmark can time each.
    fn task_is_done(&self) {}

    /// Runs `work` on this thread, which does not flush subnormal floats meanwhile, nor do those
    /// that it starts.
    fn with_subnormals(&self, work: &mut dyn FnMut()) {
        work();
    }
}

/// No help.
pub struct Alone;

impl Threads for Alone {
    fn share(&self, _: usize, work: &(dyn Fn(usize) + Sync)) {
        work(0);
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
    pub(crate) fn each<T: Send>(self, tasks: impl Iterator<Item = T>, work: impl Fn(T) + Sync) {
        self.each_with(tasks, || (), |(), task| work(task));
    }

    /// As [`Machine::each`], with a state for each thread.
    pub(crate) fn each_with<T: Send, S>(
        self,
        tasks: impl IntoIterator<Item = T>,
        start: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, T) + Sync,
    ) {
        let tasks = Vec::from_iter(tasks.into_iter().map(|task| Mutex::new(Some(task))));
        self.each_index(tasks.len(), start, |state, index| {
            let task = tasks[index].lock().take();
            work(state, task.expect("each index comes once"));
        });
    }

    /// Does the tasks from 0 to `count`, with a state for each thread.
    ///
    /// Each thread starts on its own share of them, and then helps with the others'. So it reads
    /// long runs of memory, and finds in its own cache what it had in the last call.
    pub fn each_index<S>(
        self,
        count: usize,
        start: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, usize) + Sync,
    ) {
        /// A share's next task, alone in its line of the cache.
        #[repr(align(128))]
        struct Next(AtomicUsize);

        let shares = count.min(self.threads.count());
        let first = |share: usize| share * count / shares;
        let nexts = Vec::from_iter((0..shares).map(|share| Next(first(share).into())));
        let threads = if shares > 1 { self.threads } else { &Alone };
        threads.share(count, &|thread| {
            let mut state = None;
            for share in (thread..thread + shares).map(|it| it % shares) {
                let Next(next) = &nexts[share];
                let end = first(share + 1);
                while next.load(Relaxed) < end
                    && let task = next.fetch_add(1, Relaxed)
                    && task < end
                {
                    work(state.get_or_insert_with(&start), task);
                    threads.task_is_done();
                }
            }
        });
    }
}

/// How many rows of this `length` make a task.
pub fn task_rows(length: usize) -> usize {
    TASK_ELEMENTS.div_ceil(length)
}
