//! Choosing a device, starting it, and settling its limit.

use std::cmp::Reverse;
use std::env;
use std::sync::Once;

use plimsoll_alloc::{Allocator, Counting, HostPages, OutOfMemory, check_address_space};
use plimsoll_cpu::{Cpu, StartError};
use plimsoll_cuda::{Card, Gpu, Library, Products};

use crate::device::Backend;
use crate::free::{Room, check_memory_file};
use crate::residency::Limit;
use crate::{DeviceKind, DeviceOptions, Error, MemoryLimit, Precision, Rank, Result, notice, size};

const MIB: usize = 1 << 20;
const MAX_THREADS: usize = 1024;
/// Address space for one thread's stack, with room to spare.
const SPACE_PER_THREAD: usize = 4 * MIB;

pub(crate) struct Opened {
    pub(crate) backend: Backend,
    pub(crate) allocator: Allocator,
    pub(crate) limit: Limit,
    pub(crate) reason: Option<String>,
}

pub(crate) fn open(options: &DeviceOptions) -> Result<Opened> {
    check_memory_file()?;
    let options = &DeviceOptions {
        memory_limit: asked_limit(options)?,
        // On a GPU the cores are the loader's.
        threads: options.threads.or(Some(Rank::current().claim_cores())),
        ..options.clone()
    };
    match options.kind {
        DeviceKind::Cpu => open_cpu(options),
        DeviceKind::Cuda(number) => (Card::numbered(number).map_err(Error::from))
            .and_then(|card| open_card(&card, options))
            .map_err(|error| error.context(format_args!("cannot use cuda:{number}"))),
        DeviceKind::Auto => open_best_card(options).or_else(|error| {
            Ok(Opened {
                reason: Some(error.to_string()),
                ..open_cpu(options)?
            })
        }),
    }
}

/// The card of this rank. A launcher may show each rank only its own.
pub(crate) fn own_card() -> usize {
    match Rank::current().local_number {
        0 => 0,
        _ if Card::all().is_ok_and(|cards| cards.len() == 1) => 0,
        number => number,
    }
}

fn open_best_card(options: &DeviceOptions) -> Result<Opened> {
    let (mut cards, mut reason) = (Card::all()?, "it is the only GPU");
    if Rank::current().count > 1 {
        (cards, reason) = (vec![Card::numbered(own_card())?], "it is this rank's GPU");
    } else if cards.len() > 1 {
        cards.sort_by_cached_key(|card| Reverse(card.free_memory().unwrap_or(0)));
        reason = "it is the usable GPU with the most free memory";
    }
    let try_card = |card: &Card| {
        open_card(card, options)
            .map_err(|error| error.context(format_args!("cuda:{} cannot be used", card.number)))
    };
    let opened = try_card(&cards[0]).or_else(|error| {
        cards[1..]
            .iter()
            .find_map(|card| try_card(card).ok())
            .ok_or(error)
    })?;
    Ok(Opened {
        reason: Some(reason.into()),
        ..opened
    })
}

fn open_card(card: &Card, options: &DeviceOptions) -> Result<Opened> {
    let products = match options.precision {
        _ if options.own_kernels => Products::OwnKernels,
        Precision::F32 => Products::Libraries,
        Precision::Tf32 => Products::LibrariesInTf32,
        Precision::Bf16 | Precision::F16 => {
            Products::LibrariesInHalf(options.precision.dtype().format())
        }
    };
    let gpu = Gpu::open(card, products)?;
    for library in [Library::Cublas, Library::Cudnn] {
        if let Err(why) = gpu.library(library)
            && !options.own_kernels
        {
            notice!(
                warn,
                "cuda:{} will use slower kernels, as {why}",
                card.number
            );
        }
    }
    // The context and the libraries' handles are already paid for.
    let room = Room::of_card(&gpu, 0, Rank::current().count > 1)?;
    let [ceiling, first] = settle_limit(options, "card", room);
    let allocator = if options.dry_run {
        gpu.counting_allocator(ceiling)
    } else {
        gpu.allocator(ceiling)
    };
    Ok(Opened {
        backend: Backend::Cuda(Box::new(gpu)),
        limit: Limit::new(&allocator, first, options),
        allocator,
        reason: None,
    })
}

fn open_cpu(options: &DeviceOptions) -> Result<Opened> {
    let [ceiling, first] = settle_limit(options, "machine", Room::of_host(0));
    let allocator = if options.dry_run {
        Allocator::new(Counting::new(), ceiling)
    } else {
        let pages = HostPages::new(ceiling)?;
        if pages.capacity() < first {
            notice!(
                warn,
                "this process's address space (ulimit -v) leaves room for a limit of only {}",
                size(pages.capacity())
            );
        }
        let ceiling = ceiling.min(pages.capacity());
        Allocator::new(pages, ceiling)
    };
    // Threads start last: where address space is short, the pages take all of it for a moment.
    Ok(Opened {
        backend: Backend::Cpu(start_cpu(options.threads.unwrap_or(1))?),
        limit: Limit::new(&allocator, first, options),
        allocator,
        reason: None,
    })
}

fn start_cpu(threads: usize) -> Result<Cpu> {
    if !(1..=MAX_THREADS).contains(&threads) {
        return Err(Error::Input(format!(
            "threads must be from 1 to {MAX_THREADS}, not {threads}"
        )));
    }
    static WARNING: Once = Once::new();
    if plimsoll_cpu::IS_DEBUG_BUILD {
        WARNING.call_once(|| {
            crate::notice!(
                warn,
                "this is a debug build, whose kernels are many times slower; use --release, or add to Cargo.toml \
                 [profile.dev.package.\"*\"] with opt-level = 3 and debug-assertions = false"
            );
        });
    }
    check_address_space((threads + 1) * SPACE_PER_THREAD)?;
    Cpu::new(threads).map_err(|error| match error {
        StartError::Threads(_) => OutOfMemory::system("the system refused to start threads").into(),
        StartError::Isa(_) => Error::Input(error.to_string()),
    })
}

/// Linux overcommits and then kills, and Windows' GPU driver spills to the host and then crawls.
/// So there is always a limit. This gives its ceiling, which never passes what the `owner` of the
/// memory has, and where it starts.
fn settle_limit(options: &DeviceOptions, owner: &str, room: Room) -> [usize; 2] {
    let asked = options.memory_limit.map(|limit| limit.in_bytes(room.total));
    if options.has_fixed_limit() {
        return [asked.unwrap_or(room.usable()); 2];
    }
    if let Some(asked) = asked.filter(|&asked| asked > room.total) {
        let [asked, total, lowered] = [asked, room.total, room.usable()].map(size);
        notice!(
            warn,
            "a limit of {asked} is more than this {owner}'s {total}; using {lowered}"
        );
    }
    let ceiling = asked.unwrap_or(usize::MAX).min(room.total);
    [ceiling, room.usable().min(ceiling)]
}

fn asked_limit(options: &DeviceOptions) -> Result<Option<MemoryLimit>> {
    const VARIABLE: &str = "PLIMSOLL_MEMORY_LIMIT";
    match (options.memory_limit, env::var(VARIABLE)) {
        (None, Ok(text)) if !text.is_empty() => text
            .parse()
            .map(Some)
            .map_err(|error: Error| error.context(VARIABLE)),
        (limit, _) => Ok(limit),
    }
}
