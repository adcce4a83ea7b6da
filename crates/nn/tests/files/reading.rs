use std::path::PathBuf;
use std::{env, fs};

use plimsoll_nn::WeightFile;

use crate::{counting, fixture};

#[track_caller]
fn assert_holds(file: &WeightFile, name: &str, shape: &[usize], values: &[f32]) {
    assert_eq!(file.shape(name), Some(shape), "{name} in {file:?}");
    assert_eq!(file.read(name).unwrap(), values, "{name} in {file:?}");
}

#[test]
fn every_element_type_converts_in_every_format() {
    for name in [
        "tensors_zip.pth",
        "tensors_legacy.pth",
        "python.safetensors",
    ] {
        let file = WeightFile::open(fixture(name)).unwrap();
        for float in ["f64", "f32", "f16", "bf16"] {
            assert_holds(&file, float, &[3], &[-1.5, 0.25, 96.0]);
        }
        for integer in ["i64", "i32", "i16", "i8"] {
            assert_holds(&file, integer, &[3], &[-3.0, 0.0, 100.0]);
        }
        assert_holds(&file, "u8", &[3], &[3.0, 0.0, 200.0]);
        assert_holds(&file, "bool", &[3], &[1.0, 0.0, 1.0]);
        assert_holds(&file, "scalar", &[], &[7.0]);
        assert_holds(&file, "empty", &[0, 3], &[]);
        file.verify().unwrap();
    }
}

#[test]
fn pytorch_views_come_out_in_row_major_order() {
    for name in ["tensors_zip.pth", "tensors_legacy.pth"] {
        let file = WeightFile::open(fixture(name)).unwrap();
        assert_holds(&file, "channels_last", &[2, 3, 2, 2], &counting(24));
        assert_holds(&file, "transposed", &[3, 2], &[0., 3., 1., 4., 2., 5.]);
        assert_holds(&file, "offset", &[4], &[20., 21., 22., 23.]);
        assert_holds(&file, "every_fifth", &[5], &[1., 6., 11., 16., 21.]);
        assert_holds(&file, "broadcast", &[2, 2], &[2., 3., 2., 3.]);
    }
}

#[test]
fn a_call_in_the_pickle_is_left_out_and_the_weights_beside_it_load() {
    for name in ["calls_print_zip.pth", "calls_print_legacy.pth"] {
        let file = WeightFile::open(fixture(name)).unwrap();
        assert_eq!(Vec::from_iter(file.names()), ["model.bias", "model.weight"]);
        assert_holds(&file, "model.weight", &[1, 2], &[0.5, 0.5]);
    }
}

#[test]
fn the_format_is_told_by_content() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights.pth");
    fs::copy(fixture("python.safetensors"), &path).unwrap();
    let file = WeightFile::open(&path).unwrap();
    assert_eq!(file.metadata("author"), Some("python"));
    assert_eq!(file.metadata("absent"), None);
}

#[test]
fn a_missing_tensor_is_named() {
    let file = WeightFile::open(fixture("tensors_zip.pth")).unwrap();
    assert_eq!(file.shape("conv.weight"), None);
    let message = file.read("conv.weight").unwrap_err().to_string();
    assert!(message.ends_with(r#"tensors_zip.pth: there is no tensor called "conv.weight""#));
}

/// Each expected CRC-32 is of the sorted names, each followed by its values, from `torch.load`.
#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn published_weights_have_the_values_that_pytorch_reads() {
    let folder = PathBuf::from(env::var_os("PLIMSOLL_TEST_DATA").unwrap()).join("weights");
    let device = plimsoll::Device::cpu().unwrap();
    for (name, count, expected) in [
        ("cyclegan-emoji/D_X.pkl", 16, 0xbabb5d8a),
        ("cyclegan-emoji/D_Y.pkl", 16, 0x419a9900),
        ("cyclegan-emoji/G_XtoY.pkl", 21, 0xb2379450),
        ("cyclegan-emoji/G_YtoX.pkl", 21, 0xd4658e65),
        ("legacy/lpips_alex.pth", 5, 0xa7cfc9fb),
        ("legacy/mtcnn_pnet.pt", 13, 0x70794db1),
        ("zip/sci_medium.pt", 83, 0x2a659628),
    ] {
        let file = WeightFile::open(folder.join(name)).unwrap();
        let mut crc = crc32fast::Hasher::new();
        for tensor in file.names() {
            crc.update(tensor.as_bytes());
            for value in file
                .tensor(tensor, &device)
                .unwrap()
                .to_vec::<f32>()
                .unwrap()
            {
                crc.update(&value.to_le_bytes());
            }
        }
        let found = (file.names().count(), crc.finalize());
        assert_eq!(found, (count, expected), "{name}");
    }
}
