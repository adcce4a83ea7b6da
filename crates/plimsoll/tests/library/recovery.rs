use std::sync::Mutex;

use plimsoll::nn::Linear;
use plimsoll::{Adam, Layer, Tensor, Trainer, TrainerOptions, WeightFile};

use crate::op_table::relative_error;
use crate::support::{Learner, device, device_with, events, limit_for, live, message, tensor};

/// Large enough that activations outweigh pages and the kernels' scratch.
const SIDE: usize = 96;

fn from(micro_batch: usize) -> TrainerOptions {
    TrainerOptions::default().micro_batch(micro_batch)
}

#[test]
fn a_limit_that_holds_two_samples_gives_the_whole_batchs_gradients() {
    for samples in [8, 7] {
        let limit = limit_for(2, samples, SIDE);
        let [(whole, whole_report), (split, report)] =
            [device(), device_with(limit)].map(|device| {
                let mut learner = Learner::new(&device, TrainerOptions::default());
                let report = learner.step(&learner.batch(samples, SIDE)).unwrap();
                (learner, report)
            });
        assert_eq!(
            (whole_report.micro_batch, report.micro_batch, report.retries),
            (samples, 2, 2)
        );
        assert!(split.device.allocator().stats().peak_reserved <= limit);
        let error = relative_error(
            &split.state().first_moments(),
            &whole.state().first_moments(),
        );
        assert!(error < 1e-5, "{samples} samples: {error}");
        for (name, loss) in &whole_report.losses {
            assert!(
                (report.loss(name).unwrap() / loss - 1.0).abs() < 1e-5,
                "{name}"
            );
        }
    }
}

#[test]
fn a_refusal_at_any_allocation_halves_and_gives_the_clean_runs_bits() {
    let device = device();
    // Holding the weights makes the commit copy them, so refusals reach both optimizers as well.
    let start = |options| {
        let mut learner = Learner::new(&device, options);
        learner.step(&learner.batch(2, 6)).unwrap();
        let held: Vec<_> = plimsoll::Module::parameters(&learner.model)
            .iter()
            .map(|(_, weight)| weight.tensor())
            .collect();
        let batch = learner.batch(4, 6);
        (learner, batch, held)
    };
    let (mut clean, batch, _) = start(from(2));
    let clean_losses = clean.step(&batch).unwrap().losses;
    let clean_state = clean.state();

    let mut refusals = 0;
    loop {
        let (mut learner, batch, _held) = start(TrainerOptions::default());
        device.allocator().refuse_from(Some(refusals));
        let mut report = None;
        let lines = events(|| report = Some(learner.step(&batch).unwrap()));
        device.allocator().refuse_from(None);
        let report = report.unwrap();
        if report.retries == 0 {
            break;
        }
        assert_eq!(
            lines,
            ["step 2: out of memory; halving the micro-batch from 4 to 2; the batch stays 4"]
        );
        assert_eq!(
            (report.micro_batch, report.retries, &report.losses),
            (2, 1, &clean_losses),
            "allocation {refusals}"
        );
        assert_eq!(learner.state(), clean_state, "allocation {refusals}");
        refusals += 1;
    }
    assert!(
        refusals > 50,
        "a step has many allocations, but only {refusals} were refused"
    );
}

#[test]
fn a_refusal_at_any_allocation_leaves_live_bytes_where_they_began() {
    let device = device();
    let mut learner = Learner::new(&device, from(1));
    learner.step(&learner.batch(4, 6)).unwrap();
    let (batch, mut refusals) = (Probed::new(learner.batch(2, 6)), 0);
    loop {
        let before = live(&device);
        device.allocator().refuse_from(Some(refusals));
        let retries = learner.step(&batch).unwrap().retries;
        device.allocator().refuse_from(None);
        let starts = batch.live_at_each_start.take();
        assert!(starts.len() > retries as usize);
        assert_eq!(starts, vec![before; starts.len()], "allocation {refusals}");
        if retries == 0 {
            break;
        }
        refusals += 1;
    }
    assert!(refusals > 100, "only {refusals} allocations were refused");
}

/// A batch that notes the live bytes whenever an attempt or a rehearsal takes its first sample.
struct Probed {
    tensor: Tensor,
    live_at_each_start: std::cell::RefCell<Vec<usize>>,
}

impl Probed {
    fn new(tensor: Tensor) -> Self {
        Self {
            tensor,
            live_at_each_start: Default::default(),
        }
    }
}

impl plimsoll::data::Batch for Probed {
    type Piece = Tensor;

    fn samples(&self) -> plimsoll::Result<usize> {
        self.tensor.samples()
    }

    fn piece(
        &self,
        places: std::ops::Range<usize>,
        device: &plimsoll::Device,
    ) -> plimsoll::Result<Tensor> {
        if places.start == 0 {
            self.live_at_each_start.borrow_mut().push(live(device));
        }
        self.tensor.piece(places, device)
    }
}

#[test]
fn a_step_that_cannot_fit_stops_with_the_state_intact() {
    let device = crate::support::without_offloading(limit_for(1, 2, SIDE));
    let mut learner = Learner::new(&device, TrainerOptions::default());
    learner.step(&learner.batch(2, 8)).unwrap();
    let batch = learner
        .batch(2, 8)
        .narrow(2, 0, 1)
        .unwrap()
        .narrow(3, 0, 1)
        .unwrap()
        .broadcast_to(&[2, 2, 2000, 2000])
        .unwrap();
    let before = (learner.state(), live(&device));
    let error = learner.step(&batch).unwrap_err();
    assert!(
        error.out_of_memory().is_some() && error.to_string().contains("even one sample at a time"),
        "{error}"
    );
    assert_eq!((learner.state(), live(&device)), before);
}

/// One linear layer under a trainer, for steps that each test writes itself.
fn regression(
    options: TrainerOptions,
) -> (plimsoll::Device, Linear, Trainer, plimsoll::OptimizerId) {
    let device = device();
    plimsoll::manual_seed(0);
    let layer = Linear::new(3, 5, &device).unwrap();
    let mut trainer = Trainer::new(&device, options).unwrap();
    let optimizer = trainer.optimizer(Adam::default(), &layer).unwrap();
    (device, layer, trainer, optimizer)
}

#[test]
fn uneven_masks_and_an_empty_piece_give_the_whole_batchs_gradient() {
    for counted in [
        [5, 0, 2, 1, 0, 0, 0],
        [0, 0, 0, 0, 1, 4, 2],
        [1, 0, 0, 0, 5, 5, 3],
    ] {
        let run = |micro_batch: usize, is_masked_by_step: bool| {
            let (device, layer, mut trainer, optimizer) = regression(from(micro_batch));
            let mask: Vec<_> = counted
                .iter()
                .flat_map(|&count| (0..5).map(move |item| f32::from(item < count)))
                .collect();
            let batch = (
                tensor(1, &[7, 3], &device),
                Tensor::from_slice(&mask, &[7, 5], &device).unwrap(),
            );
            let report = trainer.step(&batch, |step, (x, mask)| {
                let losses = (layer.forward(x)?.square() * mask)?;
                let mean = match is_masked_by_step {
                    true => step.masked_mean(&losses, |(_, mask)| Ok(mask.clone())),
                    false => losses.sum()? / mask.sum(),
                };
                step.minimize(&optimizer, [("loss", mean?)])
            });
            let folder = tempfile::tempdir().unwrap();
            trainer
                .save(folder.path().join("state"), &layer, &())
                .unwrap();
            let moment = WeightFile::open(folder.path().join("state"))
                .unwrap()
                .read("optimizer.0.weight.mean")
                .unwrap();
            (report.unwrap().loss("loss").unwrap(), moment)
        };
        let (whole, split) = (run(7, false), run(4, true));
        assert!(
            (split.0 / whole.0 - 1.0).abs() < 1e-5 && relative_error(&split.1, &whole.1) < 1e-5,
            "{counted:?}"
        );
    }
}

#[test]
fn several_retries_in_a_row_count_each_sample_once() {
    let (device, layer, mut trainer, optimizer) = regression(TrainerOptions::default());
    let pool = plimsoll::nn::ImagePool::new(20);
    let numbers: Vec<_> = (0..13_u8).map(f32::from).collect();
    let report = trainer.step(&numbers, |step, numbers| {
        pool.exchange(step, numbers)?;
        // Late in the batch, so that earlier micro-batches have already done their work.
        let is_refused = step.places().contains(&11) && step.places().len() > 2;
        device.allocator().refuse_from(is_refused.then_some(0));
        let x = numbers
            .reshape(&[step.places().len(), 1])?
            .broadcast_to(&[step.places().len(), 3])?;
        step.log([("number", numbers.mean()?)])?;
        step.minimize(&optimizer, [("loss", layer.forward(&x)?.mean()?)])
    });
    let report = report.unwrap();
    assert_eq!((report.retries, report.micro_batch), (3, 2));
    assert!((report.loss("number").unwrap() - 6.0).abs() < 1e-6);
    let folder = tempfile::tempdir().unwrap();
    trainer
        .save(folder.path().join("state"), &(&layer, &pool), &())
        .unwrap();
    let file = WeightFile::open(folder.path().join("state")).unwrap();
    let stashed = file.names().filter(|name| name.starts_with("stash."));
    let mut seen = Vec::from_iter(stashed.flat_map(|name| file.read(name).unwrap()));
    seen.sort_by(f32::total_cmp);
    assert_eq!(seen, numbers);
}

#[test]
fn recovery_leaves_the_schedule_and_the_step_count_alone() {
    let [whole, split] = [device(), device_with(limit_for(1, 4, SIDE))].map(|device| {
        let mut learner = Learner::new(&device, TrainerOptions::default());
        let step = |_| {
            let micro_batch = learner.step(&learner.batch(4, SIDE)).unwrap().micro_batch;
            (
                micro_batch,
                (
                    learner.trainer.steps(),
                    learner
                        .trainer
                        .learning_rate(&learner.optimizers[1])
                        .unwrap(),
                ),
            )
        };
        (0..6).map(step).unzip::<_, _, Vec<_>, Vec<_>>()
    });
    assert_eq!((whole.0, split.0), (vec![4; 6], vec![1; 6]));
    assert_eq!(split.1, whole.1);
    assert_eq!(whole.1[5], (6, 0.01 * (1.0 - 5.0 / 21.0)));
}

#[test]
fn the_micro_batch_climbs_back_after_one_large_batch() {
    let mut learner = Learner::new(
        &device_with(limit_for(1, 4, SIDE)),
        TrainerOptions::default(),
    );
    let mut sizes = Vec::new();
    let lines = events(|| {
        for side in [8, SIDE].into_iter().chain([8; 9]) {
            sizes.push(learner.step(&learner.batch(4, side)).unwrap().micro_batch);
        }
    });
    assert_eq!(sizes, [4, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4]);
    assert!(lines[0].contains("from 4 to 1"), "{lines:?}");
    assert_eq!(lines.len(), 3, "one recovery and two climbs: {lines:?}");
}

#[test]
fn failed_climbs_become_rare() {
    let (device, layer, mut trainer, optimizer) = regression(TrainerOptions::default());
    let batch = tensor(1, &[4, 3], &device);
    let retried = (1..=130).filter(|_| {
        let report = trainer.step(&batch, |step, x| {
            device
                .allocator()
                .refuse_from((step.places().len() > 2).then_some(0));
            step.minimize(&optimizer, [("loss", layer.forward(x)?.mean()?)])
        });
        report.unwrap().retries > 0
    });
    assert_eq!(retried.collect::<Vec<_>>(), [1, 5, 13, 29, 61, 125]);
}

#[test]
fn kept_reports_hold_no_memory_and_kept_tensors_are_reported_as_a_leak() {
    for keeps_tensors in [false, true] {
        let (device, layer, mut trainer, optimizer) = regression(TrainerOptions::default());
        let (batch, kept, mut reports) = (
            tensor(1, &[4, 3], &device),
            Mutex::new(Vec::new()),
            Vec::new(),
        );
        let before = live(&device);
        let lines = events(|| {
            for _ in 0..30 {
                let report = trainer.step(&batch, |step, x| {
                    let loss = layer.forward(x)?.square()?.mean()?;
                    kept.lock()
                        .unwrap()
                        .extend(keeps_tensors.then(|| loss.clone()));
                    step.minimize(&optimizer, [("loss", loss)])
                });
                reports.push(report.unwrap());
            }
        });
        assert_eq!(live(&device) > before, keeps_tensors);
        assert_eq!(reports[29].leaked_bytes > 0, keeps_tensors);
        assert_eq!(
            lines
                .iter()
                .filter(|line| line.starts_with("memory leak"))
                .count(),
            usize::from(keeps_tensors)
        );
        if keeps_tensors {
            let too_large =
                trainer.step(&batch, |_, _| Tensor::zeros(&[1 << 30], &device).map(drop));
            assert!(message(too_large).contains("have leaked"));
        }
    }
}
