//! Tensors go between files and devices in pieces.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use plimsoll::{Device, Module, Parameter, Tensor};
use plimsoll_nn::WeightFile;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::{counting, fixture};

const WIDTH: usize = 896;

#[derive(Module)]
struct Table {
    weight: Parameter,
}

/// Whole numbers under 251 are exact in bf16.
fn row_in_bf16(row: usize) -> Vec<u8> {
    ((((row % 251) as f32).to_bits() >> 16) as u16)
        .to_le_bytes()
        .repeat(WIDTH)
}

/// As `torch.save({"weight": table})` would write it. A transposed table has the rows as its columns.
fn save_as_pytorch(path: &Path, rows: usize, is_transposed: bool) {
    let number = |number: usize| [&b"J"[..], &(number as u32).to_le_bytes()].concat();
    let pair = |mut pair: [usize; 2]| {
        pair.rotate_left(is_transposed.into());
        [pair.map(number).concat(), vec![0x86]].concat()
    };
    let pickle = [
        &b"\x80\x02}U\x06weightctorch._utils\n_rebuild_tensor_v2\n"[..],
        b"((U\x07storagectorch\nBFloat16Storage\nU\x010U\x03cpu",
        &number(rows * WIDTH),
        b"tQK\x00",
        &pair([rows, WIDTH]),
        &pair([WIDTH, 1]),
        b"\x89ccollections\nOrderedDict\n)RtRs.",
    ];
    let mut zip = ZipWriter::new(File::create(path).unwrap());
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    zip.start_file("table/data.pkl", stored).unwrap();
    zip.write_all(&pickle.concat()).unwrap();
    zip.start_file("table/data/0", stored).unwrap();
    (0..rows).for_each(|row| zip.write_all(&row_in_bf16(row)).unwrap());
    zip.finish().unwrap();
}

/// With `PLIMSOLL_TEST_FULL_SIZE` set, the table is a language model's.
#[cfg(target_os = "linux")]
#[test]
fn a_table_that_nearly_fills_the_limit_loads_and_saves_with_no_copy_beside_it() {
    use std::{env, process, thread};

    use plimsoll_test_support::memory::{MIB, peak_resident, resident};

    const FILE: &str = "PLIMSOLL_TEST_TABLE";
    let (rows, limit) = match env::var_os("PLIMSOLL_TEST_FULL_SIZE") {
        Some(_) => (151_936, 600 * MIB),
        None => (9000, 32 * MIB),
    };
    if let Some(path) = env::var_os(FILE) {
        let weight = Tensor::zeros(&[rows, WIDTH], &Device::cpu().unwrap()).unwrap();
        let table = Table {
            weight: Parameter::new(&weight).unwrap(),
        };
        drop(weight);
        let [_, before] = resident(process::id());
        table.load_weights(&path).unwrap();
        table
            .save_weights(Path::new(&path).with_extension("saved"))
            .unwrap();
        let [_, after] = resident(process::id());
        assert!(after < before + 8 * MIB, "from {before} to {after}");
        let column = table
            .weight
            .tensor()
            .select(1, -1)
            .unwrap()
            .to_vec::<f32>()
            .unwrap();
        return assert!((0..rows).map(|row| (row % 251) as f32).eq(column));
    }

    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    save_as_pytorch(&path("a.pth"), rows, false);
    let header = format!(
        r#"{{"weight":{{"dtype":"BF16","shape":[{rows},{WIDTH}],"data_offsets":[0,{}]}}}}"#,
        2 * rows * WIDTH
    );
    let mut file = File::create(path("b.safetensors")).unwrap();
    let start = [header.len().to_le_bytes().into(), header.into_bytes()];
    (start.into_iter().chain((0..rows).map(row_in_bf16)))
        .for_each(|bytes| file.write_all(&bytes).unwrap());
    for name in ["a.pth", "b.safetensors"] {
        let mut child = process::Command::new(env::current_exe().unwrap());
        child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        child
            .env(FILE, path(name))
            .env("PLIMSOLL_MEMORY_LIMIT", limit.to_string());
        let peak = peak_resident(&mut child);
        println!("{name}: {} MiB", peak / MIB);
        assert!(peak < limit + 96 * MIB);
    }
    assert!(fs::read(path("a.saved")).unwrap() == fs::read(path("b.saved")).unwrap());
}

#[test]
fn every_view_and_type_arrives_on_a_device_as_it_is_read() {
    let (folder, device) = (tempfile::tempdir().unwrap(), Device::cpu().unwrap());
    let transposed = folder.path().join("transposed.pth");
    save_as_pytorch(&transposed, 400, true);
    let fixtures = [
        "tensors_zip.pth",
        "tensors_legacy.pth",
        "calls_print_zip.pth",
        "python.safetensors",
    ];
    for path in fixtures.map(fixture).iter().chain([&transposed]) {
        let file = WeightFile::open(path).unwrap();
        for name in file.names() {
            let tensor = file.tensor(name, &device).unwrap();
            assert_eq!(Some(tensor.shape()), file.shape(name));
            assert!(
                tensor.to_vec::<f32>().unwrap() == file.read(name).unwrap(),
                "{name} in {file:?}"
            );
            // One that had been read whole would be row-major.
            assert!(name != "transposed" || tensor.raw().layout().strides() == [1, 3]);
        }
    }
}

#[test]
fn a_flipped_bit_in_a_pytorch_tensor_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("table.pth");
    save_as_pytorch(&path, 400, false);
    let mut bytes = fs::read(&path).unwrap();
    bytes[300_000] ^= 1;
    fs::write(&path, bytes).unwrap();
    let error = WeightFile::open(&path)
        .unwrap()
        .tensor("weight", &Device::cpu().unwrap())
        .unwrap_err();
    assert!(
        error.exit_status() == 2 && error.to_string().contains("checksum"),
        "{error}"
    );
}

#[test]
fn a_large_tensor_that_lies_channels_last_is_saved_row_major() {
    let (folder, shape) = (tempfile::tempdir().unwrap(), [2, 3, 331, 307]);
    let values = counting(shape.iter().product());
    let weight = Tensor::from_slice(&values, &shape, &Device::cpu().unwrap()).unwrap();
    let (weight, path) = (
        Parameter::new(&weight).unwrap(),
        folder.path().join("saved"),
    );
    Table { weight }.save_weights(&path).unwrap();
    assert!(WeightFile::open(&path).unwrap().read("weight").unwrap() == values);
}
