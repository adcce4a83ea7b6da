//! What a step asks of the driver, once it has settled.

use plimsoll::{Module, Tensor};

use crate::control::{count, counts_during};
use crate::learner::{Learner, card};
use crate::machine::{both_kinds_of_memory, machine, on};

#[test]
fn a_steady_step_waits_only_to_read_its_loss_and_takes_no_new_memory() {
    let [with_libraries, without_vmm] = both_kinds_of_memory();
    on([with_libraries, without_vmm.with_own_kernels()], || {
        let mut learner = Learner::new(&card());
        for _ in 0..3 {
            learner.step(2).unwrap();
        }
        let read = 4 * (1 + learner.model.parameters().len());
        let names = [
            "waits",
            "bytes to host",
            "pageable bytes to device",
            "cuMemCreate",
            "cuMemAlloc_v2",
            "cuMemHostAlloc",
        ];
        for _ in 0..3 {
            let step = || drop(learner.step_checking_waits(2, false).unwrap());
            // The loss, and for each gradient one number that says whether it is finite.
            assert_eq!(counts_during(names, step), [1, read, 0, 0, 0, 0]);
        }
        learner.assert_learned_as_the_cpu(&[2; 6]);
    });
}

#[test]
fn libraries_get_deterministic_algorithms_and_scratch_from_our_books() {
    on([machine()], || {
        let [first, second] = [(); 2].map(|()| {
            let mut learner = Learner::new(&card());
            learner.step(2).unwrap();
            learner.weights()
        });
        assert_eq!(first, second);
        assert!(count("weight gradient in cuDNN") > 4 && count("cublasSgemm_v2") > 4);
        assert_eq!(count("varying convolutions"), 0);
        assert_eq!(count("products off the books"), 0);
    });
}

#[test]
fn an_upload_waits_for_kernels_that_still_use_its_block() {
    on(both_kinds_of_memory(), || {
        let device = card();
        // Each upload is freed while its kernel is pending, so the next may be given the same block.
        let doubled = |value| (Tensor::from_slice(&[value; 4096], &[4096], &device)? * 2.0)?.mean();
        let means: Vec<_> = (0..50u8).map(|value| doubled(f32::from(value))).collect();
        for (value, mean) in (0..50u8).zip(means) {
            assert_eq!(mean.unwrap().item().unwrap(), 2.0 * f64::from(value));
        }
    });
}

#[test]
fn a_step_of_each_program_at_full_size_makes_few_launches() {
    let cyclegan = "cyclegan train --ngf 64 --ndf 64 --netG resnet_9blocks --load-size 256 --crop-size 256 --batch-size 1";
    let hourglass =
        "hourglass train --out out --stacks 2 --channels 256 --input-size 256 --batch-size 4";
    for (program, most) in [(cyclegan, 1500), (hourglass, 900)] {
        let roomy = machine()
            .with("STAND_IN_TIMELINE", 1)
            .with("STAND_IN_MEMORY_MIB", 4 << 10);
        let [short, long] = [2, 3].map(|steps| {
            roomy
                .run(&format!(
                    "{program} --no-html --device cuda --steps {steps}"
                ))
                .with_status(0)
        });
        let is_launch = |name: &&String| {
            name.starts_with("kernel ")
                || name.ends_with(" in cuDNN")
                || name.contains("emm")
                || name.contains("Memset")
                || name.contains("DtoD")
        };
        let launches = Vec::from_iter(
            (long.counters.keys().filter(is_launch))
                .map(|name| (name, long.count(name) - short.count(name))),
        );
        let total: usize = launches.iter().map(|(_, count)| count).sum();
        println!("{total}: {launches:?}");
        assert!((most / 2..=most).contains(&total), "{total}: {launches:?}");
        assert_eq!(long.count("convolutions compiled at run time"), 0);
    }
}
