use std::collections::BTreeMap;
use std::fs;

use plimsoll::{Buffer, Error, Module, Stash, Tensor, Trainer, TrainerOptions, WeightFile};

use crate::support::{Learner, POOL, device, device_with, fixture, limit_for, message};

fn train(learner: &mut Learner, steps: usize, side: usize) -> plimsoll::Result<()> {
    (0..steps).try_for_each(|_| learner.step(&learner.batch(4, side)).map(drop))
}

#[test]
fn five_and_five_steps_equal_ten_bit_for_bit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    for (limit, side) in [(64 << 20, 8), (limit_for(2, 4, 64), 64)] {
        let start = |seed| Learner::new(&device_with(limit), TrainerOptions::default().seed(seed));
        let mut straight = start(5);
        straight
            .trainer
            .set_learning_rate(&straight.optimizers[0], 0.003)
            .unwrap();
        train(&mut straight, 5, side).unwrap();
        straight
            .trainer
            .save(&path, &straight.model, &"my place")
            .unwrap();
        train(&mut straight, 5, side).unwrap();

        let mut resumed = start(6);
        assert_eq!(
            resumed
                .trainer
                .resume::<String>(&path, &resumed.model)
                .unwrap(),
            "my place"
        );
        train(&mut resumed, 5, side).unwrap();
        assert_eq!(resumed.state(), straight.state());
    }
}

#[test]
fn saving_and_resuming_work_under_the_tightest_limit_that_trains() {
    const PAGE: usize = 4096;
    let trained_under = |limit| {
        let mut learner = Learner::try_new(&device_with(limit), TrainerOptions::default()).ok()?;
        let batch = Tensor::ones(&[4, 2, 4, 4], &learner.device).ok()?;
        (0..2)
            .try_for_each(|_| learner.step(&batch).map(drop))
            .ok()
            .map(|()| learner)
    };
    let pages: Vec<_> = (1..4096).collect();
    let limit = PAGE * pages[pages.partition_point(|pages| trained_under(pages * PAGE).is_none())];
    let (trained, folder) = (trained_under(limit).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("checkpoint");
    trained.trainer.save(&path, &trained.model, &()).unwrap();

    let mut resumed = trained_under(limit).unwrap();
    resumed.step(&resumed.batch(1, 4)).unwrap();
    resumed.trainer.resume::<()>(&path, &resumed.model).unwrap();
    assert_eq!(resumed.state(), trained.state());
}

#[test]
fn a_damaged_checkpoint_is_refused_before_anything_changes() {
    let (mut learner, folder) = (
        Learner::new(&device(), TrainerOptions::default()),
        tempfile::tempdir().unwrap(),
    );
    let path = folder.path().join("checkpoint");
    train(&mut learner, 1, 8).unwrap();
    learner.trainer.save(&path, &learner.model, &()).unwrap();
    train(&mut learner, 1, 8).unwrap();
    let (good, before) = (fs::read(&path).unwrap(), learner.state());

    // A file whose checksum has lost its name has none, and is whole.
    let name = b"plimsoll.crc32";
    let start = good
        .windows(name.len())
        .position(|bytes| bytes == name)
        .unwrap();
    let places = (0..good.len())
        .step_by(61)
        .filter(|place| !(start..start + name.len()).contains(place));
    let flipped = places.map(|place| {
        let mut bytes = good.clone();
        bytes[place] ^= 4;
        bytes
    });
    for damaged in flipped.chain([0, 7, 500, good.len() - 1].map(|len| good[..len].to_vec())) {
        fs::write(&path, damaged).unwrap();
        let error = learner
            .trainer
            .resume::<()>(&path, &learner.model)
            .unwrap_err();
        assert!(
            matches!(&error, Error::Input(text) if text.contains("checkpoint: ")),
            "{error}"
        );
    }
    assert_eq!(learner.state(), before);
}

#[test]
fn files_of_another_kind_model_or_version_are_named() {
    let (mut learner, folder) = (
        Learner::new(&device(), TrainerOptions::default()),
        tempfile::tempdir().unwrap(),
    );
    let path = folder.path().join("file");
    learner.model.save_weights(&path).unwrap();
    assert!(
        message(learner.trainer.resume::<()>(&path, &learner.model))
            .contains("not a Plimsoll checkpoint")
    );

    WeightFile::write(
        &path,
        &[],
        &BTreeMap::from([("plimsoll_checkpoint".into(), "3".into())]),
        |_| Ok(Vec::new()),
    )
    .unwrap();
    assert!(
        message(learner.trainer.resume::<()>(&path, &learner.model))
            .contains("needs a newer Plimsoll")
    );

    learner
        .trainer
        .save(&path, &(&learner.model,), &())
        .unwrap();
    assert!(
        message(learner.trainer.resume::<()>(&path, &learner.model))
            .contains("does not fit this model")
    );
    assert!(
        message(learner.trainer.save(&path, &learner.model.generator, &()))
            .contains("critic.0.weight is being trained")
    );
}

#[test]
fn weights_that_are_not_finite_never_replace_a_good_checkpoint() {
    let (learner, folder) = (
        Learner::new(&device(), TrainerOptions::default()),
        tempfile::tempdir().unwrap(),
    );
    let path = folder.path().join("checkpoint");
    learner.trainer.save(&path, &learner.model, &()).unwrap();
    let good = fs::read(&path).unwrap();
    let (_, weight) = &learner.model.parameters()[0];
    weight
        .set(&Tensor::full(f64::INFINITY, &weight.shape(), &learner.device).unwrap())
        .unwrap();
    assert!(
        message(learner.trainer.save(&path, &learner.model, &()))
            .starts_with("model.generator.0.weight holds")
    );
    assert_eq!(fs::read(&path).unwrap(), good);
}

#[test]
fn masks_and_stashes_of_every_type_come_back_exactly() -> plimsoll::Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    let path = folder.path().join("checkpoint");
    let (mask, ids) = ([0.0, f32::NEG_INFINITY], [(1 << 24) + 1, i64::MIN]);
    let stashed = [
        Tensor::from_slice(&mask, &[2], &device)?,
        Tensor::from_slice(&ids, &[2], &device)?,
        Tensor::from_slice(&[true, false], &[2], &device)?,
    ];
    let model = (Buffer::new(&stashed[0])?, Stash::default());
    model.1.set(&stashed)?;
    model.save_weights(&path)?;
    let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
    trainer.save(&path, &model, &())?;

    let resumed = (
        Buffer::new(&Tensor::zeros(&[2], &device)?)?,
        Stash::default(),
    );
    trainer.resume::<()>(&path, &resumed)?;
    assert_eq!(resumed.0.tensor().to_vec::<f32>()?, mask);
    let back = resumed.1.get();
    assert_eq!(back[0].to_vec::<f32>()?, mask);
    assert_eq!(back[1].to_vec::<i64>()?, ids);
    assert_eq!(back[2].to_vec::<bool>()?, [true, false]);

    model.0.set(&Tensor::full(f64::NAN, &[2], &device)?)?;
    assert!(message(trainer.save(&path, &model, &())).starts_with("model.0 holds"));
    Ok(())
}

#[test]
fn numbers_that_are_not_finite_come_back_in_the_extra_state() -> plimsoll::Result<()> {
    type Extra = (
        u64,
        f64,
        [f32; 2],
        [Option<f64>; 2],
        BTreeMap<i32, f64>,
        String,
        Result<f64, ()>,
    );
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("checkpoint");
    let mut learner = Learner::new(&device(), TrainerOptions::default());
    let extra: Extra = (
        u64::MAX,
        f64::INFINITY,
        [f32::NAN, 0.1],
        [None, Some(f64::NEG_INFINITY)],
        [
            (-1, f64::NAN),
            (2, 1e-300),
            (3, f64::MAX),
            (4, 1e30),
            (5, -0.0),
        ]
        .into(),
        "null \"'\n\u{2028}\0é".into(),
        Ok(f64::INFINITY),
    );
    learner.trainer.save(&path, &learner.model, &extra)?;
    let resumed: Extra = learner.trainer.resume(&path, &learner.model)?;
    assert_eq!(format!("{resumed:?}"), format!("{extra:?}"));

    // Without JSON5, `None` and a number that is not finite were saved alike.
    let saved = (
        3,
        [None::<f64>; 2],
        "null é",
        None::<f64>,
        [Some(0.5), None],
    );
    learner.trainer.save(&path, &learner.model, &saved)?;
    let resumed: (u8, [f64; 2], String, Option<f64>, Vec<f32>) =
        learner.trainer.resume(&path, &learner.model)?;
    let expected = (
        3,
        [f64::INFINITY; 2],
        "null é".into(),
        None,
        vec![0.5, f32::INFINITY],
    );
    assert_eq!(resumed, expected);
    let unlike = learner
        .trainer
        .resume::<(u8, [u8; 2])>(&path, &learner.model);
    assert!(message(unlike).contains("invalid type: null"));
    Ok(())
}

/// The file was saved after three steps with seed 5, and must never be made again.
#[test]
fn a_checkpoint_of_format_1_opens_whole() {
    let path = fixture("checkpoint-1.safetensors");
    let mut learner = Learner::new(&device(), TrainerOptions::default());
    assert_eq!(
        learner
            .trainer
            .resume::<String>(&path, &learner.model)
            .unwrap(),
        "format 1"
    );
    assert_eq!(
        (
            learner.trainer.steps(),
            learner.trainer.seed(),
            learner.model.pool.get().len()
        ),
        (3, 5, POOL)
    );
    assert_eq!(
        learner
            .trainer
            .learning_rate(&learner.optimizers[0])
            .unwrap(),
        0.01 * (1.0 - 2.0 / 21.0)
    );
    let (file, state) = (WeightFile::open(&path).unwrap(), learner.state());
    assert_eq!(state.tensors.len(), file.names().count());
    assert!(
        state
            .tensors
            .iter()
            .all(|(name, values)| file.read(name).unwrap() == *values)
    );
    train(&mut learner, 1, 8).unwrap();
}

#[test]
fn a_gradient_too_large_to_square_is_refused_and_the_run_can_still_be_saved() -> plimsoll::Result<()>
{
    let (device, folder) = (device(), tempfile::tempdir()?);
    let x = plimsoll::Parameter::new(&Tensor::ones(&[2], &device)?)?;
    let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
    let optimizer = trainer.optimizer(plimsoll::Adam::new(0.25), &x)?;
    let mut step = |slope: f64| {
        trainer.step(&Tensor::full(slope, &[1, 2], &device)?, |step, slopes| {
            step.minimize(&optimizer, [("loss", (x.tensor() * slopes)?.sum()?)])
        })
    };
    assert!(matches!(step(1e21), Err(Error::NonFinite(_))));
    step(1e18)?;
    assert!((x.tensor().mean()?.item()? - 0.75).abs() < 1e-6);
    trainer.save(folder.path().join("checkpoint"), &x, &())
}
