//! What the system sees. Each test runs again in a process of its own.

use std::process::{Command, Output};
use std::{env, hint, thread};

use plimsoll_alloc::ExitWhenExhausted;

#[global_allocator]
static HEAP: ExitWhenExhausted = ExitWhenExhausted;

/// Runs the current test in a child process, where this call runs `body` and returns `None`.
fn in_child(body: impl FnOnce()) -> Option<Output> {
    const MARK: &str = "PLIMSOLL_TEST_CHILD";
    if env::var_os(MARK).is_some() {
        body();
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact"]);
    Some(child.env(MARK, "1").output().unwrap())
}

#[test]
fn a_refused_heap_is_one_line_and_status_3() {
    let ask_too_much = || drop(hint::black_box(vec![0_u8; isize::MAX as usize]));
    if let Some(output) = in_child(ask_too_much) {
        assert_eq!(output.status.code(), Some(3));
        assert_eq!(
            String::from_utf8_lossy(&output.stderr),
            "error: out of memory: the system refused this process any more\n"
        );
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use plimsoll_alloc::{Allocator, Cause, HostPages, Usage, check_address_space};

    use super::*;
    use crate::support::*;

    fn passes_alone(body: impl FnOnce()) {
        if let Some(output) = in_child(body) {
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(report.contains("1 passed"), "{output:?}");
        }
    }

    /// A size that the kernel reports for this process.
    fn status(field: &str) -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        let kibibytes = line.split_whitespace().nth(1).unwrap();
        kibibytes.parse::<usize>().unwrap() * KIB
    }

    /// Does what `ulimit -v` does.
    fn leave_address_space(bytes: usize) {
        let most = (status("VmSize") + bytes) as libc::rlim_t;
        let limit = libc::rlimit {
            rlim_cur: most,
            rlim_max: most,
        };
        // SAFETY: the pointer is to a live `rlimit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    }

    #[test]
    fn released_pages_leave_resident_memory() {
        passes_alone(|| {
            for allocator in [host(64 * MIB), host(GIB)] {
                let before = status("VmRSS");
                drop(Filled::new(take(&allocator, 64 * MIB), 1));
                assert!(status("VmRSS") > before + 60 * MIB);
                assert_eq!(allocator.release_cache(), 64 * MIB);
                assert!(status("VmRSS") < before + 4 * MIB);
            }
        });
    }

    #[test]
    fn short_address_space_is_shared_with_the_heap_and_threads() {
        passes_alone(|| {
            leave_address_space(400 * MIB);
            let pages = HostPages::new(8 * GIB).unwrap();
            let capacity = pages.capacity();
            assert!((260 * MIB..=268 * MIB).contains(&capacity), "{capacity}");

            let allocator = Allocator::new(pages, 8 * GIB);
            let _all = take(&allocator, capacity);
            let refusal = allocator.allocate(1, Usage::Scratch).unwrap_err();
            assert_eq!(refusal.cause(), Cause::SourceRefused);

            let threads: Vec<_> = (0..8).map(|_| thread::spawn(|| vec![1_u8; KIB])).collect();
            threads.into_iter().for_each(|t| drop(t.join().unwrap()));
            assert!(check_address_space(100 * MIB).is_ok());
            assert!(check_address_space(140 * MIB).is_err());
        });
    }

    #[test]
    fn the_heap_keeps_a_third_of_a_large_address_space() {
        passes_alone(|| {
            leave_address_space(3 * GIB);
            let pages = HostPages::new(8 * GIB).unwrap();
            assert!(pages.capacity() > 2 * GIB - 16 * MIB);
            assert!(check_address_space(GIB - 16 * MIB).is_ok());
        });
    }

    #[test]
    fn very_short_address_space_is_halved_until_none_is_left() {
        passes_alone(|| {
            leave_address_space(40 * MIB);
            let sources: Vec<_> = (0..20).map(|_| HostPages::new(8 * GIB)).collect();
            let capacity = sources[0].as_ref().unwrap().capacity();
            assert!((16 * MIB..=20 * MIB).contains(&capacity), "{capacity}");
            let refusal = sources[19].as_ref().unwrap_err();
            assert!(matches!(refusal.cause(), Cause::System(_)));
        });
    }
}
