//! The names that PyTorch's wrappers give are seen through.

use std::collections::BTreeMap;

use plimsoll::nn::Linear;
use plimsoll::{Device, Module, Parameter, Tensor};
use plimsoll_nn::{TensorFile, WeightFile};

use crate::{counting, fixture};

#[derive(Module)]
struct Inner {
    weight: Parameter,
}

#[derive(Module)]
struct Outer {
    weight: Parameter,
    module: Inner,
}

#[derive(Module)]
struct Holder {
    module: Inner,
}

fn zero() -> Parameter {
    let zero = Tensor::from_slice(&[0.0_f32], &[1], &Device::cpu().unwrap()).unwrap();
    Parameter::new(&zero).unwrap()
}

fn value(parameter: &Parameter) -> Vec<f32> {
    parameter.tensor().to_vec().unwrap()
}

/// Each tensor is its place among `names`, from 1.
fn file_of(folder: &tempfile::TempDir, names: &[&str]) -> WeightFile {
    let path = folder.path().join(names.join("+"));
    let entries = Vec::from_iter(names.iter().map(|name| (name.to_string(), vec![1])));
    WeightFile::write(&path, &entries, &BTreeMap::new(), |at| {
        Ok(vec![at as f32 + 1.0])
    })
    .unwrap();
    WeightFile::open(path).unwrap()
}

#[test]
fn what_pytorch_saved_from_a_wrapped_model_loads_into_a_bare_one() {
    for wrapper in ["parallel.", "compiled.", "nested.", "averaged.", "whole."] {
        let file = WeightFile::open(fixture("sweep/wrapped.pth"))
            .unwrap()
            .within(wrapper);
        assert_eq!(file.shape("weight"), Some(&[2, 3][..]), "{wrapper}");
        let linear = Linear::new(3, 2, &Device::cpu().unwrap()).unwrap();
        let report = linear.load_weights_from(&file).unwrap();
        assert!(report.unused.is_empty(), "{wrapper} {report}");
        assert_eq!(value(&linear.weight), counting(6), "{wrapper}");
    }
}

#[test]
fn a_field_called_module_keeps_its_own_tensors() {
    let folder = tempfile::tempdir().unwrap();
    let inner = || Inner { weight: zero() };
    for names in [
        ["weight", "module.weight"],
        ["module.weight", "module.module.weight"],
    ] {
        let model = Outer {
            weight: zero(),
            module: inner(),
        };
        model.load_weights_from(&file_of(&folder, &names)).unwrap();
        assert_eq!(
            [value(&model.weight), value(&model.module.weight)],
            [[1.0], [2.0]]
        );
        // One tensor never stands for two.
        assert!(
            model
                .load_weights_from(&file_of(&folder, &names[1..]))
                .is_err()
        );
    }
    for name in [
        "module.weight",
        "module.module.weight",
        "_orig_mod.module._orig_mod.weight",
    ] {
        let model = Holder { module: inner() };
        model.load_weights_from(&file_of(&folder, &[name])).unwrap();
        assert_eq!(value(&model.module.weight), [1.0]);
    }
}

#[test]
fn a_name_finds_one_wrapped_tensor_and_never_guesses_between_two() {
    let folder = tempfile::tempdir().unwrap();
    let names = [
        "module.net._orig_mod.a",
        "module.b",
        "_orig_mod.b",
        "submodule.c",
    ];
    let file = file_of(&folder, &names);
    assert_eq!(file.read("net.a").unwrap(), [1.0]);
    assert_eq!(file.read("_orig_mod.b").unwrap(), [3.0]);
    assert_eq!(
        [file.shape("b"), file.shape("c"), file.shape("subc")],
        [None; 3]
    );
    assert_eq!(file.within("net.").read("a").unwrap(), [1.0]);
    let checkpoint = WeightFile::open_exact(file_of(&folder, &names).path()).unwrap();
    assert_eq!(checkpoint.shape("net.a"), None);
}

#[test]
fn a_model_is_found_within_a_checkpoint_unless_there_are_several_and_must_hold_no_nan()
-> plimsoll::Result<()> {
    let folder = tempfile::tempdir()?;
    let layer = plimsoll::nn::Linear::new(1, 1, &plimsoll::Device::cpu()?)?.with_bias(false);
    let load = |names: &[&str], value: f32| {
        let path = folder.path().join("weights");
        let entries = Vec::from_iter(names.iter().map(|&name| (name.into(), vec![1, 1])));
        plimsoll::WeightFile::write(&path, &entries, &Default::default(), |_| Ok(vec![value]))?;
        layer.load_weights_from(&plimsoll::WeightFile::open(path)?.model_with(&["weight"])?)?;
        layer.weight.tensor().item()
    };
    assert_eq!(load(&["weight"], 2.0)?, 2.0);
    assert_eq!(
        load(&["model.module.weight", "optimizer.moment"], 3.0)?,
        3.0
    );
    assert!(
        load(&["model.weight", "ema.weight"], 1.0)
            .unwrap_err()
            .to_string()
            .contains("several models")
    );
    assert!(
        load(&["weight"], f32::NAN)
            .unwrap_err()
            .to_string()
            .contains("not finite")
    );
    Ok(())
}
