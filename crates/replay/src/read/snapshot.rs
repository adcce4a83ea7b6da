//! A pickle from `torch.cuda.memory._dump_snapshot`. It is parsed as data, and nothing is called.

use std::thread;

use pickled::{DeOptions, HashableValue, Value};

use super::actions::{Action, Recorded, Recording};
use super::screen::{Fault, first_fault};
use super::{ReadOptions, quoted};
use crate::trace::{Builder, Label};

/// The parser recurses, and gives up at 100,000 levels.
const STACK: usize = 256 << 20;

const NO_HISTORY: &str = "this snapshot has no history. Call \
    torch.cuda.memory._record_memory_history() before the work to record, or pass \
    --earlier-blocks to replay just the blocks that it lists";

const HAS_CODE: &str = "this pickle would run code if Python loaded it, and none of it was run. A \
    snapshot from torch.cuda.memory._dump_snapshot holds only plain data";

/// From protocol 2 on a pickle says that it is one. Before that, a dictionary's opening has to do.
pub fn is_pickle(contents: &[u8]) -> bool {
    let openings: [&[u8]; 3] = [b"\x80", b"}q\0", b"(dp0\n"];
    openings.iter().any(|opening| contents.starts_with(opening))
}

pub fn read(contents: &[u8], options: &ReadOptions) -> Result<Builder, String> {
    let damaged = |cause: &str| format!("this pickle is damaged or cut short ({cause})");
    match first_fault(contents) {
        Some(Fault::Code) => return Err(HAS_CODE.into()),
        Some(Fault::WildIndex(at)) => return Err(damaged(&format!("a bad index at offset {at}"))),
        None => {}
    }
    let work = || {
        let tolerant = DeOptions::new().replace_recursive_structures();
        let root = pickled::value_from_slice(contents, tolerant);
        let root = root.map_err(|cause| damaged(&quoted(&cause.to_string())))?;
        recording(&root, options)?.finish(!options.recorded_only)
    };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK);
        let parser = parser.spawn_scoped(scope, work);
        let outcome = parser.map_err(|cause| cause.to_string())?.join();
        outcome.unwrap_or_else(|_| Err(damaged("the parser gave up")))
    })
}

fn recording(root: &Value, options: &ReadOptions) -> Result<Recording, String> {
    let (traces, segments) = (field(root, "device_traces"), field(root, "segments"));
    if traces.is_none() && segments.is_none() {
        return Err("this pickle is no memory snapshot: it has no device_traces".into());
    }
    let traces = Vec::from_iter(items(traces).into_iter().map(|trace| items(Some(trace))));
    let segments = items(segments);
    let device_of = |segment: &Value| number(segment, "device").unwrap_or(0) as usize;

    let recorded = Vec::from_iter((0..traces.len()).filter(|&device| !traces[device].is_empty()));
    let busiest = (recorded.iter().copied().rev()).max_by_key(|&device| traces[device].len());
    let device = (options.device.or(busiest)).or(segments.first().map(device_of));
    let device = device.unwrap_or(0);
    if !recorded.contains(&device) && !options.earlier_blocks {
        return Err(match busiest {
            None => NO_HISTORY.into(),
            Some(_) => format!("device {device} has no history; those that do are {recorded:?}"),
        });
    }

    let mut recording = Recording::default();
    if recorded.len() > 1 {
        let note =
            format!("this is device {device} of {recorded:?}; choose with --snapshot-device");
        recording.builder.notes.push(note);
    }
    let mut unknown = 0;
    for (index, entry) in traces.get(device).into_iter().flatten().enumerate() {
        let is_known = add_entry(&mut recording, entry)
            .map_err(|cause| format!("device_traces[{device}][{index}] {cause}"))?;
        unknown += usize::from(!is_known);
    }
    if unknown > 0 {
        let note = format!("events of unknown kinds, left out: {unknown}");
        recording.builder.notes.push(note);
    }
    for (index, segment) in segments.iter().enumerate() {
        if device_of(segment) == device {
            add_survivors(&mut recording, segment)
                .map_err(|cause| format!("segments[{index}] {cause}"))?;
        }
    }
    Ok(recording)
}

/// Returns whether the action is one that we know. Each PyTorch may add more.
fn add_entry(recording: &mut Recording, entry: &Value) -> Result<bool, String> {
    let action = Action::named(&text(entry, "action").ok_or("has no action")?);
    match action {
        Some(Action::Alloc) => {
            let address = number(entry, "addr")?;
            let label = origin(&mut recording.builder, entry, address);
            recording.allocate(address, bytes(entry, "size")?, label);
            recording.streams.extend(number(entry, "stream"));
        }
        Some(Action::Free(stage)) => {
            recording.free(stage, number(entry, "addr")?, bytes(entry, "size")?);
        }
        Some(Action::Refusal) => recording.refusals += 1,
        Some(Action::Other) | None => {}
    }
    Ok(action.is_some())
}

fn add_survivors(recording: &mut Recording, segment: &Value) -> Result<(), String> {
    // Older versions give a block no address of its own. Blocks tile their segment.
    let mut address = number(segment, "address")?;
    for block in items(field(segment, "blocks")) {
        if text(&block, "state").is_some_and(|state| state.starts_with("active")) {
            recording.survivors.push(Recorded {
                address,
                bytes: bytes(&block, "requested_size").or_else(|_| bytes(&block, "size"))?,
                label: origin(&mut recording.builder, &block, address),
            });
        }
        address = address.saturating_add(number(&block, "size")?);
    }
    Ok(())
}

/// Names a block by the innermost Python frame that asked for it, or else by its address.
fn origin(builder: &mut Builder, owner: &Value, address: u64) -> Label {
    let place = |frame: &Value| {
        let file = text(frame, "filename").filter(|file| file.ends_with(".py"))?;
        let file = file.rsplit(['/', '\\']).next()?;
        let (line, function) = (number(frame, "line").ok()?, text(frame, "name")?);
        Some(format!("{function} ({file}:{line})"))
    };
    match items(field(owner, "frames")).iter().find_map(place) {
        Some(place) => builder.label(place),
        None => builder.label(format_args!("{address:#x}")),
    }
}

fn field(dict: &Value, name: &str) -> Option<Value> {
    let Value::Dict(dict) = dict else {
        return None;
    };
    let is_named = |key: &_| matches!(key, HashableValue::String(key) if key.inner() == name);
    let dict = dict.inner();
    let found = dict.iter().find(|(key, _)| is_named(key));
    found.map(|(_, value)| value.clone())
}

fn items(list: Option<Value>) -> Vec<Value> {
    match list {
        Some(Value::List(list)) => list.inner().clone(),
        Some(Value::Tuple(tuple)) => tuple.inner().clone(),
        _ => Vec::new(),
    }
}

fn text(dict: &Value, name: &str) -> Option<String> {
    match field(dict, name)? {
        Value::String(text) => Some(text.inner().clone()),
        _ => None,
    }
}

fn number(dict: &Value, name: &str) -> Result<u64, String> {
    let number = match field(dict, name) {
        Some(Value::I64(number)) => number.try_into().ok(),
        Some(Value::Int(number)) => (*number).try_into().ok(),
        _ => None,
    };
    number.ok_or_else(|| format!("has no {name} that is a whole number from 0 up"))
}

fn bytes(dict: &Value, name: &str) -> Result<usize, String> {
    number(dict, name).map(|bytes| bytes.try_into().unwrap_or(usize::MAX))
}
