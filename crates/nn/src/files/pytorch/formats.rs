//! Where the pickle and the storages lie in each of the formats that `torch.save` has had.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::pickle::{Id, Pickle, number};
use super::place::{self, Found, Place, Storage};
use super::{damaged, naming};

const LEGACY_VERSION: usize = 1001;
const TAR_SIGNATURE_AT: usize = 257;

type Input<'a> = BufReader<&'a File>;

pub(super) struct Contents {
    pub(super) places: BTreeMap<String, Place>,
    pub(super) extents: HashMap<String, Extent>,
}

/// A storage's bytes in the file.
pub(super) struct Extent {
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) crc32: Option<u32>,
    /// PyTorch compresses nothing, but reads a file that has been zipped again.
    pub(super) is_deflated: bool,
}

pub(super) fn read(file: &File) -> io::Result<Contents> {
    let mut input = BufReader::new(file);
    input.rewind()?;
    let start = input.fill_buf()?;
    if start.starts_with(b"PK") {
        of_zip(file)
    } else if (start.get(TAR_SIGNATURE_AT..)).is_some_and(|rest| rest.starts_with(b"ustar")) {
        of_tar(input)
    } else {
        of_legacy(input)
    }
}

fn of_zip(mut file: &File) -> io::Result<Contents> {
    let buffer = &mut vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_seekable(file, buffer).map_err(damaged)?;
    let (mut entries, mut names) = (archive.entries(buffer), HashMap::new());
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        let name = String::from_utf8_lossy(entry.file_path().as_bytes()).replace('\\', "/");
        let facts = (entry.wayfinder(), entry.compression_method(), entry.crc32());
        names.insert(name, facts);
    }
    let root = (names
        .keys()
        .filter_map(|name| name.strip_suffix("data.pkl")))
    .filter(|root| root.is_empty() || root.ends_with('/'))
    .min_by_key(|root| (root.len(), *root))
    .ok_or_else(|| {
        io::Error::other(
            "this zip archive is not from `torch.save`; if the weights are in it, unpack it",
        )
    })?;
    let extent = |name: &str| {
        let Some(&(entry, method, crc32)) = names.get(&format!("{root}{name}")) else {
            return Ok(None);
        };
        let (start, end) = (archive.get_entry(entry).map_err(damaged)?).compressed_data_range();
        let len = entry.uncompressed_size_hint();
        let is_deflated = match method {
            CompressionMethod::STORE if len == end - start => false,
            CompressionMethod::DEFLATE => true,
            method => return Err(damaged(format_args!("a storage is packed as {method}"))),
        };
        Ok(Some(Extent {
            start,
            len,
            // PyTorch writes 0 where it was told to compute none.
            crc32: Some(crc32).filter(|&crc32| crc32 != 0),
            is_deflated,
        }))
    };
    let mut whole = |name| {
        let Some(extent) = extent(name)? else {
            return Ok(None);
        };
        file.seek(SeekFrom::Start(extent.start)).map_err(damaged)?;
        let input: &mut dyn Read = match extent.is_deflated {
            true => &mut DeflateDecoder::new(file),
            false => &mut file,
        };
        let mut bytes = Vec::new();
        (input.take(extent.len).read_to_end(&mut bytes)).map_err(damaged)?;
        match extent.crc32 {
            Some(crc32) if crc32 != crc32fast::hash(&bytes) => Err(damaged("a checksum is wrong")),
            _ => Ok(Some(bytes)),
        }
    };
    if whole("byteorder")?.is_some_and(|order| order.starts_with(b"big")) {
        return Err(big_endian());
    }
    let pickle = Pickle::read(&mut &whole("data.pkl")?.unwrap_or_default()[..])?;
    let places = naming::tensors(&pickle, &|id| place::find(&pickle, id))?;
    let mut extents = HashMap::new();
    for Place { storage, .. } in places.values() {
        let extent = needed(extent(&format!("data/{storage}"))?)?;
        extents.insert(storage.clone(), extent);
    }
    Ok(Contents { places, extents })
}

/// Five pickles: a magic number, a version, the system, the contents and the storages' keys.
fn of_legacy(mut input: Input) -> io::Result<Contents> {
    let magic = Pickle::read(&mut input)?;
    if magic.compound(magic.root).is_some() {
        return Err(io::Error::other(
            "this pickle is not from `torch.save`, and has no tensors that can be read",
        ));
    }
    let version = Pickle::read(&mut input)?;
    if version.size(version.root) != Some(LEGACY_VERSION) {
        return Err(damaged("its version is unknown"));
    }
    check_byte_order(&mut input)?;
    let (pickle, keys) = (Pickle::read(&mut input)?, Pickle::read(&mut input)?);
    let storages = (0..pickle.len()).filter_map(|id| Storage::at(&pickle, id));
    let sizes: HashMap<_, _> = storages.map(|it| (it.key, it.element_size)).collect();
    let mut extents = HashMap::new();
    for &key in needed(keys.items(keys.root))? {
        let key = needed(keys.key(key))?;
        let extent = pass_storage(&mut input, *needed(sizes.get(&key))?);
        extents.insert(key, needed(extent)?);
    }
    let places = naming::tensors(&pickle, &|id| place::find(&pickle, id))?;
    Ok(Contents { places, extents })
}

/// The first format, in which torchvision's ResNets were long published.
fn of_tar(mut input: Input) -> io::Result<Contents> {
    let mut starts = HashMap::new();
    for entry in tar::Archive::new(&mut input)
        .entries_with_seek()
        .map_err(damaged)?
    {
        let entry = entry.map_err(damaged)?;
        starts.insert(entry.path_bytes().into_owned(), entry.raw_file_position());
    }
    let go_to = |input: &mut Input, name: &str| match starts.get(name.as_bytes()) {
        Some(&start) => input.seek(SeekFrom::Start(start)),
        None => Err(io::Error::other(
            "this tar archive is cut short or not from `torch.save`; if the weights are in it, unpack it",
        )),
    };
    if go_to(&mut input, "sys_info").is_ok() {
        check_byte_order(&mut input)?;
    }
    let mut extents = HashMap::new();
    go_to(&mut input, "storages")?;
    let storages = needed(storages_in_tar(&mut input, &mut extents))?;
    go_to(&mut input, "tensors")?;
    let tensors = needed(tensors_in_tar(&mut input, &storages))?;
    go_to(&mut input, "pickle")?;
    let pickle = Pickle::read(&mut input)?;
    let tensor = |id| tensors.get(&pickle.key(pickle.persistent(id)?)?);
    // A parameter's state starts with its tensor.
    let parameter = |id| {
        let object = pickle.compound(id)?;
        pickle
            .global(object.call?[0])?
            .ends_with(".Parameter")
            .then_some(())?;
        tensor(*pickle.items(object.state?)?.first()?)
    };
    let places = naming::tensors(&pickle, &|id| {
        (tensor(id).or_else(|| parameter(id)).cloned()).map_or(Found::Nothing, Found::Tensor)
    })?;
    Ok(Contents { places, extents })
}

fn storages_in_tar(
    input: &mut Input,
    extents: &mut HashMap<String, Extent>,
) -> Option<HashMap<String, Storage>> {
    let mut storages = HashMap::new();
    for _ in 0..count(input)? {
        let (pickle, [key, _, class]) = record(input)?;
        let storage = Storage::new(pickle.key(key)?, pickle.global(class)?)?;
        extents.insert(
            storage.key.clone(),
            pass_storage(input, storage.element_size)?,
        );
        storages.insert(storage.key.clone(), storage);
    }
    let views = Pickle::read(input).ok()?;
    for &view in views.items(views.root)? {
        let &[key, whole, offset] = views.items(view)?.first_chunk()?;
        let mut storage = storages.get(&views.key(whole)?)?.clone();
        storage.offset = storage.offset.checked_add(views.size(offset)?)?;
        storages.insert(views.key(key)?, storage);
    }
    Some(storages)
}

fn tensors_in_tar(
    input: &mut Input,
    storages: &HashMap<String, Storage>,
) -> Option<HashMap<String, Place>> {
    let mut tensors = HashMap::new();
    for _ in 0..count(input)? {
        let (pickle, [key, storage, _]) = record(input)?;
        let mut size = || number(input, 8).map(|size| size as usize);
        // Its upper half is padding.
        let rank = size()? as u32;
        let mut sizes = || (0..rank).map(|_| size()).collect::<Option<_>>();
        let (shape, strides) = (sizes()?, sizes()?);
        let storage = storages.get(&pickle.key(storage)?)?.clone();
        tensors.insert(pickle.key(key)?, storage.place(size()?, shape, strides)?);
    }
    Some(tensors)
}

fn count(input: &mut Input) -> Option<usize> {
    let pickle = Pickle::read(input).ok()?;
    pickle.size(pickle.root)
}

fn record(input: &mut Input) -> Option<(Pickle, [Id; 3])> {
    let pickle = Pickle::read(input).ok()?;
    let fields = *pickle.items(pickle.root)?.first_chunk()?;
    Some((pickle, fields))
}

/// A storage follows its count of elements.
fn pass_storage(input: &mut Input, element_size: usize) -> Option<Extent> {
    let len = number(input, 8)?.checked_mul(element_size as u64)?;
    let start = input.stream_position().ok()?;
    input.seek_relative(len.try_into().ok()?).ok()?;
    Some(Extent {
        start,
        len,
        crc32: None,
        is_deflated: false,
    })
}

fn check_byte_order(input: &mut Input) -> io::Result<()> {
    let system = Pickle::read(input)?;
    match needed(
        system
            .entry(system.root, "little_endian")
            .and_then(|it| system.size(it)),
    )? {
        0 => Err(big_endian()),
        _ => Ok(()),
    }
}

fn big_endian() -> io::Error {
    io::Error::other(
        "it was saved on a big-endian machine; load and save it with PyTorch on another",
    )
}

fn needed<T>(part: Option<T>) -> io::Result<T> {
    part.ok_or_else(|| damaged("a storage is missing"))
}
