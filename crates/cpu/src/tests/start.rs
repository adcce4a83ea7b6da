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
