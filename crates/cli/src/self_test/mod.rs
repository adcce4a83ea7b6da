//! Checks a device against one thread of the CPU.

mod memory;
mod nccl;
mod ops;

use std::io::{self, Write};

use plimsoll::{Device, DeviceKind, DeviceOptions, Error, MemoryLimit, Precision, Result};

use plimsoll_op_table::HALF_TOLERANCES;

/// The relative errors allowed. Sums run in another order, and TF32 keeps 11 bits of each factor.
const IN_F32: f64 = 2e-4;
const IN_TF32: f64 = 1e-2;
const CPU_LIMIT: usize = 128 << 20;

/// What a check found, in a few words. A check that fails returns an error.
type Finding = Result<String>;

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    holds
        .then_some(())
        .ok_or_else(|| Error::Device(otherwise()))
}

/// Carries on past a check that fails, unless the device itself has.
pub fn run(kind: DeviceKind) -> Result<()> {
    let reference = &Device::open(&DeviceOptions::new(DeviceKind::Cpu).threads(1))?;
    let usual = &Device::open(&DeviceOptions::new(kind))?;
    writeln!(
        io::stdout(),
        "self-test of {usual} against one thread of the CPU"
    )?;
    let kind = usual.to_string().parse()?;
    let is_gpu = kind != DeviceKind::Cpu;
    let in_f32 = DeviceOptions::new(kind).precision(Precision::F32);
    let device = &Device::open(&in_f32)?;

    let mut failures = 0;
    let mut report = |name: &str, finding: Finding| {
        match finding {
            Ok(words) => writeln!(io::stdout(), "  ok      {name}: {words}")?,
            Err(error) if matches!(error.root(), Error::Fault(_)) => {
                return Err(error.context(name));
            }
            Err(error) => {
                failures += 1;
                writeln!(io::stdout(), "  FAILED  {name}: {error}")?;
            }
        }
        Ok(())
    };
    report("ops and gradients", ops::table(device, reference, IN_F32))?;
    if is_gpu {
        let own = Device::open(&in_f32.clone().own_kernels(true))?;
        report(
            "the same without cuDNN and cuBLAS",
            ops::table(&own, reference, IN_F32),
        )?;
    }
    if usual.description() != device.description() {
        report("the same in TF32", ops::table(usual, reference, IN_TF32))?;
    }
    for (precision, tolerance) in HALF_TOLERANCES {
        let half = Device::open(&DeviceOptions::new(kind).precision(precision))?;
        let name = format!("the same in {precision}");
        report(&name, ops::table(&half, reference, tolerance))?;
        if is_gpu {
            report(
                &format!("repeating them in {precision}"),
                ops::repeat(&half),
            )?;
        }
    }
    report("repeating them", ops::repeat(usual))?;
    report("random numbers", ops::random(device, reference))?;
    report("optimizers", ops::optimizers(device, reference, IN_F32))?;
    // Only several ranks need it, and the doctor says when it is missing.
    if let Ok(Some(library)) = plimsoll_tensor::Bucket::load_nccl(device) {
        report("NCCL at one rank", nccl::sum(device, library))?;
    }
    report("compaction", memory::compaction(&in_f32))?;

    // A GPU's driver refuses before a limit of the whole card is reached. The host would not.
    let limit = if is_gpu {
        MemoryLimit::Fraction(1.0)
    } else {
        MemoryLimit::Bytes(CPU_LIMIT)
    };
    report(
        "recovery",
        memory::recovery(
            &in_f32.memory_limit(limit).ignoring_neighbours(),
            reference,
            IN_F32,
        ),
    )?;

    ensure(failures == 0, || {
        format!("the self-test failed {failures} of its checks")
    })?;
    Ok(writeln!(io::stdout(), "the self-test passed")?)
}
