use plimsoll::{Layer, Tensor, TrainerOptions, is_training, loss};

use crate::support::{Learner, device, device_with, limit_for, tensor, values};

const SIDE: usize = 64;

/// Many copies of one picture, which take no memory until they are used.
fn large_batch(learner: &Learner) -> Tensor {
    tensor(7, &[1, 2, SIDE, SIDE], &learner.device)
        .broadcast_to(&[24, 2, SIDE, SIDE])
        .unwrap()
}

#[test]
fn inference_recovers_and_gives_each_sample_the_same_bits() {
    let [whole, split] = [device(), device_with(limit_for(2, 16, SIDE))].map(|device| {
        let mut learner = Learner::new(&device, TrainerOptions::default());
        let (batch, generator) = (learner.batch(16, SIDE), &learner.model.generator);
        learner
            .trainer
            .infer(&batch, |x| {
                generator.forward(x).map(|output| values(&output))
            })
            .unwrap()
    });
    assert!(whole.0.len() == 1 && split.0.len() > 1 && split.1.retries > 0);
    assert_eq!(split.0.concat(), whole.0.concat());
}

#[test]
fn evaluation_leaves_a_stash_alone() {
    let mut learner = Learner::new(&device(), TrainerOptions::default());
    let batch = learner.batch(2, 8);
    learner.step(&batch).unwrap();
    let pool = &learner.model.pool;
    learner
        .trainer
        .evaluate(&batch, |_, _| pool.set(&[]))
        .unwrap();
    assert_eq!(pool.get().len(), 2);
}

#[test]
fn evaluation_recovers_changes_nothing_and_leaves_memory_flat_over_100_alternations() {
    let device = device_with(limit_for(1, 2, SIDE));
    let mut learner = Learner::new(&device, TrainerOptions::default());
    let (validation, mut reserved) = (large_batch(&learner), Vec::new());
    for round in 0..100 {
        learner.step(&learner.batch(2, SIDE)).unwrap();
        let before = (round == 0).then(|| learner.state());
        let (model, optimizer) = (&learner.model, &learner.optimizers[0]);
        let report = learner.trainer.evaluate(&validation, |step, x| {
            assert!(!is_training());
            step.minimize(
                optimizer,
                [("error", loss::mse(&model.generator.forward(x)?, x)?)],
            )
        });
        let report = report.unwrap();
        assert!(report.micro_batch < 24 && report.loss("error").unwrap() > 0.0);
        assert!(before.is_none_or(|before| before == learner.state()));
        let stats = device.allocator().stats();
        reserved.push((stats.reserved, stats.live));
    }
    let (early, late) = reserved[2..].split_at(48);
    assert!(
        late.iter()
            .all(|late| late <= early.iter().max().unwrap() && late.1 == early[0].1),
        "{reserved:?}"
    );
}
