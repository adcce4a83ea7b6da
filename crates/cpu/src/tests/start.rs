use crate::{Cpu, Isa, StartError};

#[test]
fn instruction_sets_parse_from_their_names() {
    for isa in Isa::available() {
        assert_eq!(isa.to_string().to_uppercase().parse(), Ok(isa));
    }
    let message = "sse9".parse::<Isa>().unwrap_err().to_string();
    assert!(
        message.contains("`sse9`") && message.ends_with("portable"),
        "{message}"
    );
}

#[test]
fn an_instruction_set_that_the_processor_lacks_is_refused() {
    let foreign = if cfg!(target_arch = "aarch64") {
        Isa::Avx2
    } else {
        Isa::Neon
    };
    assert!(matches!(Cpu::with_isa(1, foreign), Err(StartError::Isa(_))));
}

#[test]
fn threads_count_the_caller_and_zero_means_every_core() {
    let cores = std::thread::available_parallelism().unwrap().get();
    for (asked, expected) in [(1, 1), (3, 3), (0, cores)] {
        assert_eq!(
            Cpu::with_isa(asked, Isa::Portable).unwrap().threads(),
            expected
        );
    }
}

#[test]
fn a_rayon_worker_runs_none_of_its_other_jobs_inside_a_kernel() {
    use rayon::prelude::*;
    thread_local!(static IS_INSIDE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

    let cpu = Cpu::new(3).unwrap();
    let users = rayon::ThreadPoolBuilder::new()
        .num_threads(2)
        .build()
        .unwrap();
    let slow_on_helpers = |_| {
        let is_helper = std::thread::current()
            .name()
            .is_some_and(|name| name.starts_with("plimsoll"));
        std::thread::sleep(std::time::Duration::from_millis(if is_helper {
            20
        } else {
            1
        }));
    };
    users.install(|| {
        (0..16).into_par_iter().with_max_len(1).for_each(|_| {
            assert!(!IS_INSIDE.replace(true));
            cpu.pool.run(
                crate::pool::Work {
                    tasks: 4,
                    cost: 1 << 20,
                },
                &slow_on_helpers,
            );
            IS_INSIDE.set(false);
        });
    });
}
