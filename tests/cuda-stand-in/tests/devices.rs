use std::thread;

use plimsoll::nn::{Conv2d, Linear};
use plimsoll::{Device, DeviceKind, DeviceOptions, Layer, Module, Tensor};

use crate::control::{count, counts_during, neighbour_leaves};
use crate::learner::{Learner, card, card_with, options};
use crate::machine::{MIB, Machine, both_kinds_of_memory, machine, on};

fn two_cards() -> [Machine; 1] {
    [machine().with("STAND_IN_CARDS", 2)]
}

fn second_card() -> Device {
    Device::open(&options(1)).unwrap()
}

#[derive(Module)]
struct Model {
    blocks: Vec<Conv2d>,
    extra: Option<Linear>,
}

#[test]
fn a_block_left_on_the_cpu_is_named_with_the_op_and_both_devices_until_the_model_moves() {
    on([machine()], || {
        let (cpu, card) = (Device::cpu().unwrap(), card());
        let model = Model {
            blocks: Vec::from([&card, &cpu].map(|device| Conv2d::new(2, 2, 1, device).unwrap())),
            extra: Some(Linear::new(3, 3, &cpu).unwrap()),
        };
        model.name_layers();
        let x = Tensor::ones(&[1, 2, 3, 3], &card).unwrap();
        let message = model.blocks[1].forward(&x).unwrap_err().to_string();
        for part in ["conv", "blocks.1", "weight", "cpu", "cuda:0"] {
            assert!(message.contains(part), "no {part} in: {message}");
        }

        model.to_device(&card).unwrap();
        let parameters = model.parameters();
        assert_eq!(parameters.len(), 6);
        for (name, parameter) in parameters {
            assert_eq!(parameter.tensor().device(), &card, "{name}");
        }
        model.blocks[1].forward(&x).unwrap();
    });
}

#[test]
fn tensors_are_made_on_any_card_with_no_copy_from_the_host() {
    on(two_cards(), || {
        let device = second_card();
        neighbour_leaves(0, 0);
        let copied = counts_during(["bytes to device", "bytes to host"], || {
            Tensor::zeros(&[MIB], &device).unwrap();
            Tensor::normal(0.0, 1.0, &[1000], &device).unwrap();
            Conv2d::new(8, 8, 3, &device).unwrap();
        });
        assert_eq!(copied, [0, 0]);
    });
}

#[test]
fn values_survive_a_tour_of_the_cpu_and_two_cards() {
    on(two_cards(), || {
        let cpu = Device::cpu().unwrap();
        // Large enough to pass through the staging buffers several times.
        let values: Vec<_> = (0..3 * MIB).map(|place| place as f32).collect();
        let start = Tensor::from_slice(&values, &[3, MIB], &cpu).unwrap();
        let mut tensor = start.permute(&[1, 0]).unwrap();
        for device in [card(), second_card(), cpu] {
            tensor = tensor.to_device(&device).unwrap();
            assert_eq!(tensor.device(), &device);
        }
        assert!(tensor.permute(&[1, 0]).unwrap().to_vec::<f32>().unwrap() == values);
    });
}

#[test]
fn two_cards_train_in_turn_on_one_thread_and_from_other_threads() {
    on(two_cards(), || {
        let mut learners = [card(), second_card()].map(|device| Learner::new(&device));
        for learner in &mut learners {
            learner.step(2).unwrap();
        }
        thread::scope(|scope| {
            for learner in &mut learners {
                scope.spawn(|| learner.step(3).unwrap());
            }
        });
        for learner in learners {
            learner.assert_learned_as_the_cpu(&[2, 3]);
            thread::spawn(|| drop(learner)).join().unwrap();
        }
    });
}

#[test]
fn auto_takes_the_card_with_the_most_free_memory() {
    on(two_cards(), || {
        for (crowded, chosen) in [(0, "cuda:1"), (1, "cuda:0")] {
            neighbour_leaves(crowded, 300 * MIB);
            neighbour_leaves(1 - crowded, 600 * MIB);
            let device = Device::open(&DeviceOptions::new(DeviceKind::Auto)).unwrap();
            assert_eq!(device.to_string(), chosen);
        }
    });
}

#[test]
fn memory_grows_on_demand_up_to_a_size_or_a_fraction_and_goes_back() {
    on(both_kinds_of_memory(), || {
        let unlimited = card();
        assert!(unlimited.allocator().limit() > 700 * MIB);
        let fraction = options(0).memory_limit("6.25%".parse().unwrap());
        for device in [card_with(64 * MIB), Device::open(&fraction).unwrap()] {
            assert!(count("bytes") <= 8 * MIB);
            let tensor = Tensor::zeros(&[40 * MIB / 4], &device).unwrap();
            assert!((40 * MIB..=48 * MIB).contains(&count("bytes")));
            let larger = Tensor::zeros(&[65 * MIB / 4], &device).unwrap();
            assert!(device.allocator().limit() == 64 * MIB && count("bytes") <= 64 * MIB);
            drop((tensor, larger));
            device.allocator().release_cache();
        }
    });
}

#[test]
fn two_runs_with_default_limits_share_a_card() {
    on(both_kinds_of_memory(), || {
        let mut learners = [card(), card()].map(|device| Learner::new(&device));
        neighbour_leaves(0, 40 * MIB);
        for _ in 0..2 {
            for learner in &mut learners {
                learner.step(8).unwrap();
            }
        }
        for learner in learners {
            learner.assert_learned_as_the_cpu(&[8, 8]);
        }
    });
}

#[test]
fn compaction_under_pending_work_keeps_every_value() {
    on(both_kinds_of_memory(), || {
        let device = card_with(16 * MIB);
        let full =
            |value: usize, bytes: usize| Tensor::full(value as f64, &[bytes / 4], &device).unwrap();
        let mut tensors: Vec<_> = (0..40).map(|value| (value, full(value, 300_000))).collect();
        tensors.retain(|(value, _)| value % 4 == 1);
        tensors.push((99, full(99, 10 * MIB)));
        assert!(device.allocator().stats().moved_bytes > 0);
        for (value, tensor) in tensors {
            let values = tensor.to_vec::<f32>().unwrap();
            assert!(values.iter().all(|&each| each == value as f32), "{value}");
        }
    });
}
