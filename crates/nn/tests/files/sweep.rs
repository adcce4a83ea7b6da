//! Files as people save them, from `tools/make_weight_sweep.py`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use plimsoll::{Device, Result};
use plimsoll_nn::WeightFile;

use crate::fixture;

type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

#[test]
fn every_file_gives_the_tensors_that_were_saved_in_it() {
    let folder =
        env::var_os("PLIMSOLL_WEIGHT_SWEEP").map_or_else(|| fixture("sweep"), PathBuf::from);
    let expected = fs::read(folder.join("expected.json")).unwrap();
    let expected: BTreeMap<String, Tensors> = serde_json::from_slice(&expected).unwrap();
    let device = Device::cpu().unwrap();
    let read = |name: &str| -> Result<Tensors> {
        let file = WeightFile::open(folder.join(name))?;
        let tensor = |name: &str| {
            let (tensor, values) = (file.tensor(name, &device)?, file.read(name)?);
            assert_eq!(tensor.to_vec::<f32>()?, values, "{name} in {file:?}");
            Ok((name.into(), (tensor.shape().into(), values)))
        };
        file.names().map(tensor).collect()
    };
    let wrong = Vec::from_iter(
        expected
            .iter()
            .filter_map(|(name, tensors)| match read(name) {
                Ok(found) if found == *tensors => None,
                Ok(found) => Some(format!("{name} gives {found:?}")),
                Err(error) => Some(error.to_string()),
            }),
    );
    assert!(expected.len() >= 18);
    assert!(
        wrong.is_empty(),
        "{} of {}:\n{}",
        wrong.len(),
        expected.len(),
        wrong.join("\n")
    );
}
