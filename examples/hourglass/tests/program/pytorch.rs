//! Against PyTorch's float64 results, from `tools/make_hourglass_fixtures.py`.

use std::collections::BTreeMap;

use plimsoll::WeightFile;

use crate::support::{Workplace, fixtures, relative_error};

const PREFIX: &str = "state_dict.model.module.";
const PREDICT: &str = "predict --input-size 128 --out poses --heatmaps heatmaps.safetensors trainA/000.png trainB/000.png";

#[track_caller]
fn assert_near_pytorchs(name: &str, values: &[f32], tolerance: f32) {
    let expected = WeightFile::open(fixtures().join("expected.safetensors")).unwrap();
    let error = relative_error(values, &expected.read(name).unwrap());
    assert!(error < tolerance, "{name}: {error}");
}

/// The first values of each tensor whose name ends so.
fn gather(file: &WeightFile, ending: &str, most: usize) -> Vec<f32> {
    let names = file.names().filter(|name| name.ends_with(ending));
    names
        .flat_map(|name| file.read(name).unwrap().into_iter().take(most))
        .collect()
}

#[test]
fn heatmaps_from_the_references_checkpoint_equal_pytorchs() {
    let place = Workplace::with_fixtures();
    let text = place
        .run(&format!("{PREDICT} --weights checkpoint.pt"))
        .succeeds();
    assert!(text.contains("does not name its 3 joints"), "{text}");
    let file = place.tensors("heatmaps.safetensors");
    assert_eq!(file.shape("heatmaps").unwrap(), [2, 3, 32, 32]);
    assert_near_pytorchs("heatmaps", &file.read("heatmaps").unwrap(), 1e-4);
}

#[test]
fn a_steps_loss_statistics_and_gradients_equal_pytorchs_and_are_saved_under_its_keys() {
    let place = Workplace::with_fixtures();
    let text = place
        .run("train --weights checkpoint.pt --annotations people.json --images . --out out --no-html \
              --input-size 128 --batch-size 2 --steps 1 --rotation 0 --scale-jitter 0 --colour-jitter 0")
        .succeeds();
    assert!(
        text.contains("never mirrored") && !text.contains("skip_layer"),
        "{text}"
    );
    let loss = place.summary()["steps"][0]["losses"]["heatmap"]
        .as_f64()
        .unwrap();
    assert_near_pytorchs("loss", &[loss as f32], 1e-4);
    let ours = place.tensors("out/model.safetensors");
    for name in ["running_mean", "running_var"] {
        assert_near_pytorchs(name, &gather(&ours, name, usize::MAX), 1e-4);
    }
    assert!(
        gather(&ours, "num_batches_tracked", 1)
            .iter()
            .all(|&count| count == 8.0)
    );
    // Adam's first moment is now a tenth of the gradient. The idle skip layers have none.
    let moments = gather(&place.tensors("out/checkpoint.safetensors"), ".mean", 16);
    assert_near_pytorchs(
        "gradients",
        &Vec::from_iter(moments.iter().map(|moment| 10.0 * moment)),
        2e-2,
    );

    let theirs = place.tensors("checkpoint.pt").within(PREFIX);
    assert!(ours.names().eq(theirs.names()));
    assert!(
        ours.names()
            .all(|name| ours.shape(name) == theirs.shape(name))
    );
}

#[test]
fn weights_of_another_shape_are_named_with_the_entry() {
    let place = Workplace::with_fixtures();
    let file = place.tensors("checkpoint.pt").within(PREFIX);
    let shapes = || {
        BTreeMap::from_iter(
            file.names()
                .map(|name| (name.to_owned(), file.shape(name).unwrap().to_vec())),
        )
    };
    for (name, shape, words) in [
        (
            "pre.3.conv2.conv.weight",
            Some(vec![64, 64, 1, 1]),
            "pre.3.conv2.conv.weight is [64, 64, 1, 1]",
        ),
        (
            "features.1.1.bn.running_var",
            None,
            "features.1.1.bn.running_var is missing",
        ),
        (
            "hgs.2.0.up1.bn1.weight",
            Some(vec![8]),
            "no place for hgs.2.0.up1.bn1.weight",
        ),
        (
            "outs.0.conv.weight",
            Some(vec![3]),
            "outs.0.conv.weight is missing or misshapen",
        ),
        (
            "pre.0.conv.weight",
            None,
            "does not hold a stacked hourglass",
        ),
    ] {
        let mut entries = shapes();
        entries.remove(name);
        let entries = Vec::from_iter(
            entries
                .into_iter()
                .chain(shape.map(|shape| (name.into(), shape))),
        );
        let zeros = |index: usize| Ok(vec![0.0; entries[index].1.iter().product()]);
        WeightFile::write(
            &place.path("odd.safetensors"),
            &entries,
            &BTreeMap::new(),
            zeros,
        )
        .unwrap();
        let ending = place.run(&format!("{PREDICT} --weights odd.safetensors"));
        ending.fails(2, "odd.safetensors: ");
        ending.fails(2, words);
    }
    place
        .run("train --weights checkpoint.pt --stacks 8 --out out")
        .fails(2, "checkpoint.pt: has 2 stacks, but --stacks is 8");
}
