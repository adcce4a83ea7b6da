//! Sharing numbered tasks between the calling thread and a rayon pool.

use std::{
    cell::Cell,
    marker::PhantomData,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder, Yield};

/// The work that pays for waking one more thread: some tens of microseconds.
/// Tests lower it so that their small shapes are shared too.
const COST_PER_WORKER: usize = if cfg!(test) { 1 << 6 } else { 1 << 17 };

/// How often the caller yields, for about a microsecond, before it sleeps until helpers finish.
const PATIENCE: usize = 2000;

/// How long a helper waits for the next kernel before it sleeps.
const LINGER: Duration = Duration::from_micros(500);

/// Elements in one task of a streaming kernel.
const CHUNK: usize = 1 << 14;

/// `f32` elements in a cache line.
pub const LINE: usize = 16;

/// A number of independent tasks and what they cost together, in units of one element read and
/// written by a streaming kernel.
#[derive(Clone, Copy)]
pub struct Work {
    pub tasks: usize,
    pub cost: usize,
}

impl Work {
    /// Tasks whose multiply-adds number the product of `factors`.
    pub fn multiplying(tasks: usize, factors: &[usize]) -> Work {
        let products = factors.iter().fold(1usize, |n, &f| n.saturating_mul(f));
        Work {
            tasks,
            cost: products / 8,
        }
    }
}

#[derive(Debug)]
pub struct Pool {
    /// One fewer than the threads, because the caller works too.
    helpers: Option<Arc<ThreadPool>>,
    threads: usize,
}

impl Pool {
    /// Runs every task on the calling thread, for work inside a task.
    pub const CALLER: Pool = Pool {
        helpers: None,
        threads: 1,
    };

    pub fn new(threads: usize) -> Result<Pool, ThreadPoolBuildError> {
        let threads = match threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            given => given,
        };
        let builder = ThreadPoolBuilder::new()
            .num_threads(threads - 1)
            .thread_name(|index| format!("plimsoll-cpu-{index}"));
        let helpers = (threads > 1)
            .then(|| builder.build().map(Arc::new))
            .transpose()?;
        Ok(Pool { helpers, threads })
    }

    pub fn with_at_most(&self, threads: usize) -> Pool {
        Pool {
            helpers: self.helpers.clone(),
            threads: threads.clamp(1, self.threads),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    fn workers(&self, work: Work) -> usize {
        let worthwhile = (work.cost / COST_PER_WORKER).max(1);
        self.threads().min(work.tasks).min(worthwhile)
    }

    /// The scratch that [`Pool::run_with`] needs to give every worker `each` elements.
    pub fn scratch(&self, work: Work, each: usize) -> usize {
        self.workers(work) * each.next_multiple_of(LINE)
    }

    /// Calls `job` once for each task number, with its worker's own part of `scratch`.
    pub fn run_with(
        &self,
        work: Work,
        scratch: &mut [f32],
        each: usize,
        job: &(dyn Fn(usize, &mut [f32]) + Sync),
    ) {
        let workers = self.workers(work);
        let Some(helpers) = self.helpers.as_ref().filter(|_| workers > 1) else {
            return (0..work.tasks).for_each(|task| job(task, &mut scratch[..each]));
        };
        // A worker of the user's own rayon pool would wait for our helpers by running that pool's
        // other jobs, under its caller's locks and in its modes. A plain thread only waits.
        if rayon::current_thread_index().is_some() {
            return std::thread::scope(|scope| {
                scope.spawn(|| self.run_with(work, scratch, each, job));
            });
        }
        let next = AtomicUsize::new(0);
        // Consecutive tasks touch neighbouring memory, so a worker takes a run of them. The runs
        // shrink to single tasks, so that all workers finish together.
        let run_end = |first: usize| {
            (first < work.tasks).then(|| first + (work.tasks - first).div_ceil(4 * workers))
        };
        let drain = |own: &mut [f32]| {
            while let Ok(first) = next.fetch_update(Relaxed, Relaxed, run_end) {
                for task in first..run_end(first).unwrap_or(first) {
                    job(task, &mut own[..each]);
                }
            }
        };
        let busy = AtomicUsize::new(workers - 1);
        helpers.in_place_scope(|scope| {
            let mut rest = scratch;
            for _ in 1..workers {
                let own;
                (own, rest) = rest.split_at_mut(each.next_multiple_of(LINE));
                scope.spawn(|_| {
                    drain(own);
                    busy.fetch_sub(1, Relaxed);
                    if !LINGERING.get() {
                        rayon::spawn(linger);
                    }
                });
            }
            drain(rest);
            // The scope would sleep until the helpers finish. Waking from that takes so long that
            // they would be asleep themselves by the next kernel.
            for _ in (0..PATIENCE).take_while(|_| busy.load(Relaxed) > 0) {
                std::thread::yield_now();
            }
        });
    }

    /// Calls `job` once for each task number.
    pub fn run(&self, work: Work, job: &(dyn Fn(usize) + Sync)) {
        self.run_with(work, &mut [], 0, &|task, _| job(task));
    }

    /// Covers `0..len` with ranges, where one element costs `weight`.
    pub fn ranges(&self, len: usize, weight: usize, job: &(dyn Fn(Range<usize>) + Sync)) {
        let step = (CHUNK / weight.clamp(1, CHUNK)).next_power_of_two();
        let work = Work {
            tasks: len.div_ceil(step),
            cost: len.saturating_mul(weight),
        };
        self.run(work, &|task| job(block(task, step, len)));
    }

    /// Covers `out` with chunks, and gives `job` each with the index of its first element.
    pub fn chunks(&self, out: &mut [f32], weight: usize, job: &(dyn Fn(usize, &mut [f32]) + Sync)) {
        let len = out.len();
        let out = Shared::new(out);
        self.ranges(len, weight, &|range| {
            // SAFETY: the ranges are disjoint.
            job(range.start, unsafe { out.slice(range) })
        });
    }
}

thread_local! {
    static LINGERING: Cell<bool> = const { Cell::new(false) };
}

/// Keeps a helper awake, and taking work, until none has come for a while. Waking one takes longer
/// than many of a step's kernels do.
fn linger() {
    if LINGERING.replace(true) {
        return;
    }
    let mut last_work = Instant::now();
    while last_work.elapsed() < LINGER {
        match rayon::yield_now() {
            Some(Yield::Executed) => last_work = Instant::now(),
            _ => std::thread::yield_now(),
        }
    }
    LINGERING.set(false);
}

/// Range number `index` when `0..len` is cut every `step`.
pub fn block(index: usize, step: usize, len: usize) -> Range<usize> {
    index * step..len.min((index + 1) * step)
}

/// `range`, cut every `step`.
pub fn blocks(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range
        .step_by(step)
        .map(move |start| start..end.min(start + step))
}

/// Range number `index` when `0..len` is cut into `parts` whose sizes differ by at most one.
pub fn part(index: usize, parts: usize, len: usize) -> Range<usize> {
    let edge = |index: usize| index * (len / parts) + index.min(len % parts);
    edge(index)..edge(index + 1)
}

/// The multiple of `unit` that cuts `len` most evenly into the fewest blocks of at most `limit`
/// (itself rounded up to `unit`).
pub fn even_step(len: usize, limit: usize, unit: usize) -> usize {
    let len = len.max(1);
    len.div_ceil(len.div_ceil(limit)).next_multiple_of(unit)
}

/// An output of which each task writes its own elements.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the elements are reached only by unsafe code, which keeps tasks apart.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub fn new(data: &'a mut [f32]) -> Self {
        Shared {
            start: data.as_mut_ptr(),
            len: data.len(),
            borrow: PhantomData,
        }
    }

    /// The address of element `index`.
    pub fn at(self, index: usize) -> *mut f32 {
        assert!(index <= self.len);
        self.start.wrapping_add(index)
    }

    /// # Safety
    /// Nothing else may use the elements of `range` while the result lives.
    pub unsafe fn slice(self, range: Range<usize>) -> &'a mut [f32] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
