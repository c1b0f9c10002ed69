//! The threads that help a kernel.
//!
//! A kernel may last only microseconds. So its caller starts at once and never waits for a helper
//! to wake, and a helper watches for the next kernel a while before it sleeps. Rayon does neither.

#![allow(unsafe_code)]

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Once};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use traxel_kernels::Threads;

/// How long an idle helper stays awake.
const WATCH: Duration = Duration::from_micros(200);

static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let asked: Option<NonZero<usize>> = std::env::var("RAYON_NUM_THREADS")
        .ok()
        .and_then(|it| it.parse().ok());
    asked
        .or(thread::available_parallelism().ok())
        .map_or(1, usize::from)
});

type Work<'a> = &'a (dyn Fn(usize) + Sync);

struct Job {
    /// Valid only while the job is open, or has helpers.
    work: Work<'static>,
    helpers: AtomicUsize,
    panicked: AtomicBool,
}

struct State {
    /// Those that may have tasks left.
    jobs: Vec<Arc<Job>>,
    sleeping_helpers: usize,
}

pub(crate) struct Pool {
    state: Mutex<State>,
    has_jobs: AtomicBool,
    wake: Condvar,
}

impl Pool {
    /// Starts the helpers the first time. They take on the caller's way with subnormal floats.
    pub fn get() -> &'static Pool {
        static POOL: Pool = Pool {
            state: Mutex::new(State {
                jobs: Vec::new(),
                sleeping_helpers: 0,
            }),
            has_jobs: AtomicBool::new(false),
            wake: Condvar::new(),
        };
        static START: Once = Once::new();
        START.call_once(|| {
            for index in 1..*THREADS {
                // Without this helper the kernels are only slower.
                let _ = thread::Builder::new()
                    .name(format!("traxel-{index}"))
                    .spawn(move || POOL.help(index));
            }
        });
        &POOL
    }

    fn help(&self, index: usize) {
        loop {
            let start = Instant::now();
            while !self.has_jobs.load(Relaxed) && start.elapsed() < WATCH {
                thread::yield_now();
            }
            let mut state = self.state.lock();
            if state.jobs.is_empty() && start.elapsed() >= WATCH {
                state.sleeping_helpers += 1;
                self.wake.wait(&mut state);
                state.sleeping_helpers -= 1;
            }
            if state.jobs.is_empty() {
                continue;
            }
            let job = state.jobs[index % state.jobs.len()].clone();
            job.helpers.fetch_add(1, Relaxed);
            drop(state);
            self.finish(&job, index);
            job.helpers.fetch_sub(1, Release);
        }
    }

    /// Works on a job until it has no tasks left, and then closes it.
    fn finish(&self, job: &Arc<Job>, thread: usize) {
        if catch_unwind(AssertUnwindSafe(|| (job.work)(thread))).is_err() {
            job.panicked.store(true, Relaxed);
        }
        let mut state = self.state.lock();
        state.jobs.retain(|other| !Arc::ptr_eq(other, job));
        self.has_jobs.store(!state.jobs.is_empty(), Relaxed);
    }
}

impl Threads for Pool {
    fn share(&self, tasks: usize, work: Work) {
        // SAFETY: a helper joins a job only under the lock, while it is open. This function returns
        // or unwinds only once the job is closed and its helpers have left.
        let work = unsafe { std::mem::transmute::<Work, Work<'static>>(work) };
        let job = Arc::new(Job {
            work,
            helpers: 0.into(),
            panicked: false.into(),
        });
        let mut state = self.state.lock();
        state.jobs.push(job.clone());
        self.has_jobs.store(true, Relaxed);
        let asleep = state.sleeping_helpers;
        drop(state);
        // With few tasks, most helpers would wake to find none left.
        let awake = *THREADS - asleep;
        if asleep > 0 && tasks >= *THREADS {
            self.wake.notify_all();
        } else {
            for _ in awake..tasks.min(*THREADS) {
                self.wake.notify_one();
            }
        }
        self.finish(&job, 0);
        while job.helpers.load(Acquire) > 0 {
            thread::yield_now();
        }
        assert!(!job.panicked.load(Relaxed), "a kernel's task panicked");
    }

    fn count(&self) -> usize {
        *THREADS
    }

    fn with_subnormals(&self, work: &mut dyn FnMut()) {
        crate::subnormals::kept(work);
    }
}

#[test]
fn every_task_is_done_once_by_the_time_that_each_caller_returns() {
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for tasks in 0..500 {
                    let next = AtomicUsize::new(0);
                    let sum = AtomicUsize::new(0);
                    Pool::get().share(tasks, &|_| {
                        while let task = next.fetch_add(1, Relaxed)
                            && task < tasks
                        {
                            sum.fetch_add(2 * task + 1, Relaxed);
                        }
                    });
                    assert_eq!(sum.into_inner(), tasks * tasks);
                }
            });
        }
    });
    assert!(catch_unwind(|| Pool::get().share(2, &|_| panic!("on any thread"))).is_err());
}
