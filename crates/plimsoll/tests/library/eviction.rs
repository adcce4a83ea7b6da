//! One sample does not fit.

use plimsoll::memory::Usage;
use plimsoll::nn::{Linear, Sequential, Tanh};
use plimsoll::{
    Adam, Device, DryRun, Layer, Module, Optimizer, Tensor, Trainer, TrainerOptions, loss,
    manual_seed,
};

use crate::op_table::relative_error;
use crate::support::{
    Learner, device, events, is_cpu, message, tensor, values, with_fixed_kernels,
};

const SIDE: usize = 192;
const PLENTY: usize = 256 << 20;

fn needs(device: &Device) -> DryRun {
    let learner = Learner::new(device, TrainerOptions::default());
    learner.dry_run(&learner.batch(1, SIDE)).unwrap()
}

#[test]
fn batch_one_trains_under_the_smallest_limit_with_the_unlimited_runs_bits() {
    let train = |limit| {
        let mut learner = Learner::new(&with_fixed_kernels(limit), TrainerOptions::default());
        let reports: Vec<_> = (0..3)
            .map(|_| learner.step(&learner.batch(1, SIDE)).unwrap())
            .collect();
        assert!(learner.device.allocator().stats().peak_reserved <= limit);
        (learner.state(), reports)
    };
    let (unlimited, unlimited_reports) = train(PLENTY);
    let limit = needs(&with_fixed_kernels(PLENTY)).smallest_limit_bytes;
    let lines = events(|| {
        let (tight, reports) = train(limit);
        if is_cpu() {
            assert_eq!(tight, unlimited);
            assert_eq!(reports[2].losses, unlimited_reports[2].losses);
        } else {
            // A GPU's tiles sum in another order.
            assert!(relative_error(&tight.first_moments(), &unlimited.first_moments()) < 1e-4);
        }
        assert!(
            reports
                .iter()
                .all(|report| report.retries == 0 && report.evictions.offloaded_bytes > 0)
        );
    });
    assert_eq!(unlimited_reports[2].evictions.offloaded_bytes, 0);
    assert!(
        matches!(&lines[..], [line] if line.contains("recomputed, or offloaded to")),
        "{lines:?}"
    );
}

#[test]
fn a_hopeless_limit_gets_a_report_with_the_limit_that_would_do() {
    let smallest = needs(&device()).smallest_limit_bytes;
    let device = crate::support::device_with(smallest / 2);
    let mut learner = Learner::new(&device, TrainerOptions::default());
    let (batch, before) = (learner.batch(1, SIDE), learner.state());
    let error = learner.step(&batch).unwrap_err();
    assert_eq!((error.exit_status(), learner.state()), (3, before));

    let report = error.to_string();
    let fix = format!("limit {}KiB would do", smallest >> 10);
    let kinds = Vec::from_iter(Usage::ALL.iter().map(|usage| format!(" {usage} ")));
    let parts = [
        "layer generator.",
        "asked for",
        "held:",
        "cache",
        "other programs hold",
        "tried:",
        &fix,
    ];
    for part in parts.into_iter().chain(kinds.iter().map(String::as_str)) {
        assert!(report.contains(part), "no {part:?} in {report}");
    }
}

#[test]
fn a_dry_run_takes_no_memory_changes_nothing_and_finds_the_real_peak() {
    let device = with_fixed_kernels(PLENTY);
    let mut learner = Learner::new(&device, TrainerOptions::default());
    let (batch, before) = (learner.batch(4, 64), learner.state());
    let allocations = device.allocator().stats().allocations;
    let needs = learner.dry_run(&batch).unwrap();
    assert_eq!(
        (device.allocator().stats().allocations, learner.state()),
        (allocations, before)
    );

    let real = crate::support::peak_of(&device, || drop(learner.step(&batch).unwrap()));
    assert!(
        needs.peak_bytes.abs_diff(real) * 50 <= real,
        "{} for {real}",
        needs.peak_bytes
    );
    assert_eq!((needs.micro_batch, needs.largest_micro_batch), (4, Some(4)));
    // The first convolution's output is saved, and so is its channels-last copy of the input.
    assert!(
        needs
            .by_layer
            .contains(&("generator.0".into(), 4 * (6 + 2) * 64 * 64 * 4)),
        "{needs}"
    );
}

#[test]
fn the_largest_micro_batch_of_a_dry_run_fits_and_one_more_does_not() {
    let limit = crate::support::limit_for(3, 8, SIDE);
    let start = |micro_batch| {
        Learner::new(
            &with_fixed_kernels(limit),
            TrainerOptions::default().micro_batch(micro_batch),
        )
    };
    let whole = start(8);
    let largest = whole
        .dry_run(&whole.batch(8, SIDE))
        .unwrap()
        .largest_micro_batch
        .unwrap();
    let [fitting, larger] = [largest, largest + 1].map(|micro_batch| {
        let mut learner = start(micro_batch);
        learner.step(&learner.batch(8, SIDE)).unwrap().retries
    });
    assert!(fitting == 0 && larger > 0, "{largest}");
}

#[test]
fn a_step_that_no_disk_could_hold_is_refused_before_it_runs() {
    let device = with_fixed_kernels(16 << 20);
    let (layer, batch) = (
        Linear::new(1, 1, &device).unwrap(),
        tensor(1, &[1, 1], &device),
    );
    let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
    let optimizer = trainer.optimizer(Adam::new(0.1), &layer).unwrap();
    let check = |width: usize| {
        trainer.check_room(&batch, |step, x| {
            let wide = layer.forward(x)?.broadcast_to(&[1, width])?;
            step.minimize(&optimizer, [("loss", wide.tanh()?.tanh()?.mean()?)])
        })
    };
    check(2 << 20).unwrap();
    let refusal = message(check(1 << 46));
    assert!(refusal.contains("which has room for"), "{refusal}");
}

#[test]
fn a_tensor_that_escapes_a_dry_run_is_an_error() {
    let (device, escaped) = (device(), std::sync::Mutex::new(None));
    let trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
    let keep = |x: &Tensor| x.tanh().map(|y| *escaped.lock().unwrap() = Some(y));
    trainer
        .dry_run_inference(&tensor(1, &[2], &device), keep)
        .unwrap();
    let escaped = escaped.into_inner().unwrap().unwrap();
    assert!(
        message(escaped.exp()).contains("made in a dry run")
            && message(escaped.to_vec::<f32>()).contains("made in a dry run")
    );
}

/// 6 MiB of weights, in layers of 256 KiB.
fn deep_model(device: &Device) -> Sequential {
    manual_seed(3);
    (0..24).fold(Sequential::new(), |model, _| {
        model
            .then(Linear::new(256, 256, device).unwrap())
            .then(Tanh)
    })
}

fn weights(model: &Sequential) -> Vec<Vec<f32>> {
    model
        .parameters()
        .iter()
        .map(|(_, parameter)| values(&parameter.tensor()))
        .collect()
}

#[test]
fn a_model_larger_than_the_limit_is_built_trained_by_hand_saved_loaded_and_run() {
    let folder = tempfile::tempdir().unwrap();
    let [unlimited, tight] = [PLENTY, 4 << 20].map(|limit| {
        let device = with_fixed_kernels(limit);
        let (model, x) = (deep_model(&device), tensor(1, &[8, 256], &device));
        let mut optimizer = Optimizer::new(Adam::default(), &model).unwrap();
        let passes = (0..3).map(|_| {
            let earlier = device.evictions();
            let loss = loss::mse(&model.forward(&x).unwrap(), &x).unwrap();
            optimizer.step(&loss.backward().unwrap()).unwrap();
            device.evictions() - earlier
        });
        let passes: Vec<_> = passes.collect();
        model.save_weights(folder.path().join("weights")).unwrap();
        let loaded = deep_model(&device);
        loaded.load_weights(folder.path().join("weights")).unwrap();
        assert!(device.allocator().stats().peak_reserved <= limit);
        (
            (weights(&loaded), values(&loaded.forward(&x).unwrap())),
            passes,
        )
    });
    assert_eq!(tight.0, unlimited.0);
    assert!(
        tight.1[2].offloaded_bytes > 6 << 20 && tight.1[2].prefetched_bytes > 0,
        "{:?}",
        tight.1
    );
}

#[test]
fn a_batch_is_not_halved_when_the_model_is_what_does_not_fit() {
    let [unlimited, tight] = [PLENTY, 4 << 20].map(|limit| {
        let device = with_fixed_kernels(limit);
        let (model, batch) = (deep_model(&device), tensor(1, &[8, 256], &device));
        let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
        let optimizer = trainer.optimizer(Adam::default(), &model).unwrap();
        let report = trainer.step(&batch, |step, x| {
            step.minimize(&optimizer, [("loss", loss::mse(&model.forward(x)?, x)?)])
        });
        (report.unwrap().micro_batch, weights(&model))
    });
    assert!(tight.0 == 8 && tight == unlimited);
}

#[test]
fn the_last_steps_order_of_uses_beats_evicting_the_least_recently_used() {
    // Walking round 6 MiB of weights in 4 MiB, evicting the least recently used fetches all 6 each
    // time, and nothing can fetch under 2.
    let device = with_fixed_kernels(4 << 20);
    let (model, x) = (deep_model(&device), tensor(1, &[1, 256], &device));
    let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
    let mut fetch = || {
        trainer
            .infer(&x, |x| model.forward(x).map(drop))
            .unwrap()
            .1
            .evictions
            .fetched_bytes
    };
    let fetched = [(); 6].map(|()| fetch());
    assert!((2 << 20..3 << 20).contains(&fetched[5]), "{fetched:?}");
}

#[test]
fn a_cheap_result_is_recomputed_from_the_weights_that_made_it() {
    let device = with_fixed_kernels(4 << 20);
    let weight = plimsoll::Parameter::new(&tensor(1, &[1 << 18], &device)).unwrap();
    let mut optimizer = Optimizer::new(Adam::new(0.5), &weight).unwrap();
    let expected: Vec<_> = values(&weight.tensor())
        .iter()
        .map(|value| value.abs())
        .collect();
    let [before_pressure, after_update] = [(); 2].map(|()| weight.tensor().detach().abs().unwrap());
    let crowd_out = || drop(Tensor::ones(&[7 << 17], &device).unwrap());

    crowd_out();
    assert_eq!(values(&after_update), expected);
    optimizer
        .step(&weight.tensor().sum().unwrap().backward().unwrap())
        .unwrap();
    crowd_out();
    assert_eq!(values(&before_pressure), expected);
    assert_eq!(values(&after_update), expected);
    // Both results, and the two moments while they were still zeros.
    assert_eq!(device.evictions().recomputed_bytes, 4 << 20);
}

#[test]
fn a_result_is_not_recomputed_from_weights_that_have_since_moved() {
    let device = with_fixed_kernels(8 << 20);
    let weight = plimsoll::Parameter::new(&tensor(1, &[1 << 18], &device)).unwrap();
    let expected: Vec<_> = values(&weight.tensor())
        .iter()
        .map(|value| value.abs())
        .collect();
    let result = weight.tensor().detach().abs().unwrap();
    let mut optimizer = Optimizer::new(Adam::new(0.5), &weight).unwrap();
    optimizer
        .step(&weight.tensor().sum().unwrap().backward().unwrap())
        .unwrap();
    drop(Tensor::ones(&[15 << 17], &device).unwrap());
    assert_eq!(values(&result), expected);
}

#[test]
fn with_offloaded_state_a_refusal_anywhere_moves_every_parameter_once_or_none() {
    let run = |refusal: Option<u64>| {
        let device = with_fixed_kernels(2 << 20);
        manual_seed(3);
        let model = [(); 4].map(|()| Linear::new(256, 256, &device).unwrap().with_bias(false));
        let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
        let halves = [0, 2].map(|first| {
            trainer
                .optimizer(Adam::default(), (&model[first], &model[first + 1]))
                .unwrap()
        });
        let batch = tensor(1, &[1, 256], &device);
        device.allocator().refuse_from(refusal);
        let report = trainer.step(&batch, |step, x| {
            let loss =
                |first: usize| loss::mse(&model[first + 1].forward(&model[first].forward(x)?)?, x);
            step.minimize(&halves[0], [("first", loss(0)?)])?;
            step.minimize(&halves[1], [("second", loss(2)?)])
        });
        device.allocator().refuse_from(None);
        (
            report.unwrap().retries,
            model.each_ref().map(|layer| values(&layer.weight.tensor())),
        )
    };
    let (_, clean) = run(None);
    let outcomes = (0..)
        .map(|nth| run(Some(nth)))
        .take_while(|(retries, _)| *retries > 0);
    assert!(
        outcomes
            .inspect(|(_, weights)| assert!(*weights == clean))
            .count()
            > 30
    );
}

#[test]
fn threads_that_share_a_tight_device_get_their_own_results() {
    let run = |device: &Device, seed| {
        let x = plimsoll::Parameter::new(&tensor(seed, &[1 << 15], device)).unwrap();
        let y = (0..60)
            .try_fold(x.tensor(), |y, _| y.tanh()? + x.tensor())
            .unwrap();
        values(&y.sum().unwrap().backward().unwrap().get(&x).unwrap())
    };
    let (tight, unlimited) = (with_fixed_kernels(4 << 20), with_fixed_kernels(PLENTY));
    let results = std::thread::scope(|scope| {
        let tight = &tight;
        [1, 2, 3]
            .map(|seed| scope.spawn(move || run(tight, seed)))
            .map(|thread| thread.join().unwrap())
    });
    assert!(
        results == [1, 2, 3].map(|seed| run(&unlimited, seed))
            && tight.evictions().offloaded_bytes > 0
    );
}
