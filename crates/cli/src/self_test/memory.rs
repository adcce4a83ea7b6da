//! Checks of the allocator and of recovery.

use plimsoll::memory::Usage;
use plimsoll::nn::{Conv2d, InstanceNorm2d, Sequential, Tanh};
use plimsoll::{
    Adam, Device, DeviceOptions, Layer, MemoryLimit, Module, Result, StepReport, Tensor, Trainer,
    TrainerOptions, loss, manual_seed,
};

use super::ops::within;
use super::{Finding, ensure};
use crate::doctor::size;
use plimsoll_op_table::{error_of, numbers};

const MIB: usize = 1 << 20;
const SAMPLES: usize = 16;
/// Two of the step's hidden tensors, of which it needs at least three. A measured peak would not
/// do, because it counts cuDNN's workspace, which can be far larger and is optional.
const ROOM: usize = 8 * MIB;

/// Closes gaps of several widths, so that blocks move by copying and by remapping.
pub fn compaction(options: &DeviceOptions) -> Finding {
    let device = Device::open(&options.clone().memory_limit(MemoryLimit::Bytes(32 * MIB)))?;
    let (mut gaps, mut kept) = (Vec::new(), Vec::new());
    for (seed, (gap, bytes)) in
        (0..).zip([(256, 300_000), (3 * MIB / 2, 2 * MIB), (6 * MIB, 5 * MIB)])
    {
        gaps.push(device.allocator().allocate(gap, Usage::Scratch)?);
        let values = numbers(seed, bytes / size_of::<f32>());
        kept.push((
            Tensor::from_slice(&values, &[values.len()], &device)?,
            values,
        ));
    }
    drop(gaps);
    let moved = device.allocator().compact();
    for (tensor, values) in kept {
        ensure(tensor.to_vec::<f32>()? == values, || {
            "a tensor's values changed".into()
        })?;
    }
    Ok(format!("{} moved, and every value kept", size(moved)))
}

/// Takes all the memory that there is, but for less than a step needs, and then trains.
pub fn recovery(options: &DeviceOptions, reference: &Device, tolerance: f64) -> Finding {
    let device = Device::open(options)?;
    let allocator = device.allocator();
    let (_, expected) = train(reference, SAMPLES)?;
    // cuDNN loads code for each new shape, which it could not do once the card is full.
    for halvings in 0..=SAMPLES.ilog2() {
        train(&device, SAMPLES >> halvings)?;
    }
    allocator.release_cache();

    let spared = allocator.allocate(ROOM, Usage::Scratch)?;
    let (mut taken, mut bytes) = (Vec::new(), 1024 * MIB);
    let refusal = loop {
        match allocator.allocate(bytes, Usage::State) {
            Ok(block) => taken.push(block),
            Err(_) if bytes > 2 * MIB => bytes /= 2,
            Err(refusal) => break refusal,
        }
    };
    drop(spared);
    let (report, moves) = train(&device, SAMPLES)?;
    ensure(report.micro_batch < SAMPLES, || {
        "the step was not short of memory".into()
    })?;
    Ok(format!(
        "refused at {} of a limit of {}, then trained {} of {SAMPLES} samples at a time, {}",
        size(refusal.live),
        size(refusal.limit),
        report.micro_batch,
        within(tolerance, error_of(&moves, &expected))?,
    ))
}

/// One step of a small network, and how far each weight moved.
fn train(device: &Device, micro_batch: usize) -> Result<(StepReport, Vec<f32>)> {
    manual_seed(2);
    let model = Sequential::new()
        .then(Conv2d::new(4, 16, 3, device)?.padding(1).with_bias(false))
        .then(InstanceNorm2d::new())
        .then(Tanh)
        .then(Conv2d::new(16, 4, 1, device)?);
    let weights = || -> Result<Vec<f32>> {
        let each = model
            .parameters()
            .into_iter()
            .map(|(_, parameter)| parameter.tensor().to_vec());
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    };
    let before = weights()?;
    let mut trainer = Trainer::new(device, TrainerOptions::default().micro_batch(micro_batch))?;
    // With so large an epsilon a move is in proportion to its gradient, and shows any error in it.
    let optimizer = trainer.optimizer(Adam::new(1.0).epsilon(1.0), &model)?;
    let batch = Tensor::uniform(-1.0, 1.0, &[SAMPLES, 4, 64, 64], device)?;
    let report = trainer.step(&batch, |step, x| {
        step.minimize(&optimizer, [("error", loss::mse(&model.forward(x)?, x)?)])
    })?;
    let moves = weights()?
        .into_iter()
        .zip(before)
        .map(|(after, before)| after - before);
    Ok((report, moves.collect()))
}
