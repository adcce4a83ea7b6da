//! What this machine has, and what it lacks.

use std::io::{self, Write};

use bytesize::ByteSize;
use plimsoll::{Device, Error, Result};
use plimsoll_alloc::host_memory;
use plimsoll_cuda::{Card, Gpu, Library, Products, driver_version};

pub fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

/// Having no GPU is healthy. Having one that cannot be opened is an error.
pub fn examine() -> Result<()> {
    let (out, memory) = (&mut io::stdout(), host_memory());
    writeln!(out, "Plimsoll {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "cpu: {}", Device::cpu()?.description())?;
    writeln!(
        out,
        "  memory: {} free of {}",
        size(memory.available),
        size(memory.total)
    )?;

    let (cards, [major, minor]) = match Card::all().and_then(|cards| Ok((cards, driver_version()?)))
    {
        Ok(found) => found,
        Err(why) => return Ok(writeln!(out, "cuda: {why}")?),
    };
    writeln!(out, "NVIDIA driver: runs CUDA up to {major}.{minor}")?;
    let mut unusable = Vec::new();
    for card in cards {
        writeln!(out, "cuda:{}: {}, sm_{}", card.number, card.name, card.arch)?;
        match Gpu::open(&card, Products::LibrariesInTf32) {
            Ok(gpu) => describe(&gpu, out)?,
            Err(why) => {
                writeln!(out, "  {why}")?;
                unusable.push(format!("cuda:{}", card.number));
            }
        }
    }
    match unusable.join(", ").as_str() {
        "" => Ok(()),
        names => Err(Error::Device(format!("{names} cannot be used"))),
    }
}

fn describe(gpu: &Gpu, out: &mut impl Write) -> Result<()> {
    let card = gpu.card();
    let (free, total) = (size(gpu.free_memory()?), size(card.memory));
    let kind = if gpu.uses_virtual_memory() {
        "with"
    } else {
        "without"
    };
    writeln!(
        out,
        "  memory: {free} free of {total} once started, {kind} virtual memory"
    )?;
    if card.has_watchdog {
        writeln!(
            out,
            "  a watchdog limits how long a kernel may run, so launches are kept short"
        )?;
    }
    for library in [
        Library::Nvrtc,
        Library::Cublas,
        Library::Cudnn,
        Library::Nccl,
    ] {
        match gpu.library(library) {
            Ok(found) => writeln!(
                out,
                "  {library} {}: {}",
                found.version,
                found.path.display()
            )?,
            Err(why) if library == Library::Nccl => writeln!(out, "  for several GPUs, {why}")?,
            Err(why) => writeln!(out, "  {why}")?,
        }
    }
    Ok(())
}
