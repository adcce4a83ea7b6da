use crate::compiling::kernels;
use crate::machine::{Ended, Machine, machine};

fn self_test(machine: Machine) -> Ended {
    let small = machine.with("STAND_IN_MEMORY_MIB", 256);
    small.run("plimsoll doctor --self-test").with_status(0)
}

#[test]
fn the_self_test_runs_every_kernel_and_library_call_and_meets_a_real_refusal() {
    let ended = self_test(machine());
    let library_calls = [
        "cublasSgemm_v2",
        "cublasGemmEx",
        "16-bit convolutions",
        "forward in cuDNN",
        "input gradient in cuDNN",
        "weight gradient in cuDNN",
    ];
    for call in library_calls {
        // Opening a device makes one call of each.
        assert!(ended.count(call) > ended.count("cublasCreate_v2"), "{call}");
    }
    assert!(
        ended.count("attention gradient in cuDNN") > 0 && ended.count("fused convolutions") > 0
    );
    assert!(ended.count("refusals") > 0);
    assert_eq!(ended.count("ncclAllReduce"), 1);

    let without_libraries = self_test(machine().with_own_kernels());
    let mut unused = kernels();
    unused.retain(|name| {
        let counter = format!("kernel {name}");
        ended.count(&counter) + without_libraries.count(&counter) == 0
    });
    assert!(unused.is_empty(), "never launched: {unused:?}");
}

#[test]
fn the_self_test_passes_under_the_sanitizers_with_threads_reversed() {
    let machine = machine()
        .with("PLIMSOLL_CUDA_MEMORY", "exact")
        .with("STAND_IN_REVERSE", 1);
    self_test(machine.sanitizing("kernels"));
}

#[test]
fn the_self_test_passes_on_an_old_card_with_a_watchdog() {
    let old = machine()
        .with("STAND_IN_ARCH", 50)
        .with("STAND_IN_WATCHDOG", 1);
    self_test(old).saying("watchdog");
}

#[test]
fn the_self_test_fails_on_a_card_that_faults() {
    let faulty = machine().with("STAND_IN_FAIL", "work 100 1 700");
    let ended = faulty.run("plimsoll doctor --self-test");
    ended.with_status(1).saying("illegal");
}

#[test]
fn the_doctor_lists_the_visible_cards_in_their_order() {
    let machine = machine()
        .with("STAND_IN_CARDS", 3)
        .with("CUDA_VISIBLE_DEVICES", "2,0");
    let text = machine.run("plimsoll doctor").with_status(0).text;
    let place = |card| text.find(&format!("Stand-in card {card}"));
    assert!(place(1).is_none());
    assert!(place(2).unwrap() < place(0).unwrap());
}

#[test]
fn the_doctor_gives_the_command_that_installs_a_missing_library() {
    let missing: [(&[&str], _); 4] = [
        (&["nvrtc12", "nvrtc13"], "nvidia-cuda-nvrtc"),
        (&["cublas"], "nvidia-cublas"),
        (&["cudnn"], "nvidia-cudnn"),
        (&["nccl"], "nvidia-nccl"),
    ];
    for (libraries, package) in missing {
        let ended = machine().without(libraries).run("plimsoll doctor");
        ended.saying("pip install").saying(package);
    }
}
