//! `plimsoll replay`.

mod driver;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::str::FromStr;

use plimsoll::program::write_atomically;
use plimsoll::replay::{Comparison, Peer, ReadOptions, Trace};
use plimsoll::{DeviceKind, Error, MemoryLimit, Result};
use plimsoll_alloc::OutOfMemory;

#[derive(clap::Args)]
pub struct Args {
    /// A table of lifetimes (id,lower,upper,size) such as --trace writes, a table of events
    /// (action,addr,size), or a pickle from torch.cuda.memory._dump_snapshot
    trace: PathBuf,
    /// Replay only these: plimsoll, plimsoll-no-compaction, no-cache, offset-allocator, the models
    /// pytorch, pytorch-expandable and tensorflow-bfc, and on a GPU cuMemAlloc and cuMemAllocAsync
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allocator: Vec<String>,
    /// The most that an allocator may reserve: a size such as 512MiB, or a multiple of the trace's
    /// live peak such as 1.1x
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<Limit>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write a page with the bytes over time and maps of the address space
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Where cuMemAlloc and cuMemAllocAsync run, on real memory: auto, cuda or cuda:N, or cpu to
    /// leave them out
    #[arg(long, default_value = "auto")]
    device: DeviceKind,
    /// Start with the blocks that were live before PyTorch began to record, as a snapshot does anyway
    #[arg(long)]
    earlier_blocks: bool,
    /// Leave those blocks out
    #[arg(long, overrides_with = "earlier_blocks")]
    no_earlier_blocks: bool,
    /// The device to read from a snapshot of several [default: the one with the most events]
    #[arg(long, value_name = "N")]
    snapshot_device: Option<usize>,
}

#[derive(Clone, Copy)]
enum Limit {
    Bytes(usize),
    TimesPeak(f64),
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.strip_suffix('x').map(str::parse), text.parse()) {
            (Some(Ok(times)), _) if times > 0.0 => Ok(Self::TimesPeak(times)),
            (_, Ok(MemoryLimit::Bytes(bytes))) => Ok(Self::Bytes(bytes)),
            _ => Err(
                "give a size such as 512MiB or 2GB, or a multiple of the live peak such as 1.1x",
            ),
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut peers = Peer::built_in();
    let is_drivers = |name: &String| driver::NAMES.iter().any(|known| is_same(known, name));
    let wants_card = matches!(args.device, DeviceKind::Cuda(_)) && args.allocator.is_empty();
    if wants_card || (args.device != DeviceKind::Cpu && args.allocator.iter().any(is_drivers)) {
        let on_card = driver::peers(args.device);
        peers.extend(on_card.map_err(|error| error.context("cannot use the GPU's allocators"))?);
    }
    let mut peers = chosen(peers, &args.allocator)?;
    let overwrites_trace = |page| same_file::is_same_file(page, &args.trace).unwrap_or(false);
    if args.html.as_ref().is_some_and(overwrites_trace) {
        return Err(Error::bad_file(
            &args.trace,
            "--html would overwrite the trace",
        ));
    }
    let mut options = ReadOptions::default();
    (options.device, options.earlier_blocks) = (args.snapshot_device, args.earlier_blocks);
    options.recorded_only = args.no_earlier_blocks;
    let trace = Trace::read(&args.trace, &options).map_err(|bad| Error::Input(bad.to_string()))?;
    trace.notes().iter().for_each(note);
    if args.device == DeviceKind::Auto && args.allocator.is_empty() {
        peers.extend(driver::peers_that_suit(&trace));
    }

    let limit = args.memory_limit.map(|limit| match limit {
        Limit::Bytes(bytes) => bytes,
        Limit::TimesPeak(times) => (trace.peak_live_bytes() as f64 * times) as usize,
    });
    let comparison = Comparison::run(&trace, &peers, limit);
    let printed = match args.json {
        true => writeln!(io::stdout(), "{}", comparison.to_json()),
        false => writeln!(io::stdout(), "{comparison}"),
    };
    if let Some(path) = &args.html {
        write_atomically(path, |out| comparison.write_html(out))?;
    }
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if comparison
            .outcomes()
            .iter()
            .any(|outcome| outcome.completed) =>
        {
            Ok(())
        }
        _ => Err(OutOfMemory::system("no allocator completed the trace").into()),
    }
}

fn note(text: impl Display) {
    // A closed terminal or pipe is no reason to lose the page.
    let _ = writeln!(io::stderr(), "note: {text}");
}

fn is_same(known: &str, typed: &str) -> bool {
    known.eq_ignore_ascii_case(typed.trim())
}

/// The peers with these names, in this order and once each, or all if none is named.
fn chosen(mut all: Vec<Peer>, names: &[String]) -> Result<Vec<Peer>> {
    let known = Vec::from_iter(all.iter().map(Peer::name)).join(", ");
    let mut chosen: Vec<Peer> = Vec::new();
    for name in names {
        let is_it = |peer: &Peer| is_same(peer.name(), name);
        chosen.extend(all.extract_if(.., |peer| is_it(peer)));
        if !chosen.iter().any(is_it) {
            return Err(Error::Input(format!(
                "no allocator is named '{name}'; there are {known}"
            )));
        }
    }
    Ok(if names.is_empty() { all } else { chosen })
}
