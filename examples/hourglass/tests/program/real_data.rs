//! Samples of the real data sets, as they come.

use std::env;
use std::path::Path;

use crate::support::{Ending, TINY, Workplace};

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn coco_mpii_and_lsp_train_and_score_as_they_are() {
    let data = env::var_os("PLIMSOLL_TEST_DATA").unwrap();
    for (folder, file, metric, words) in [
        (
            "coco-sample",
            "test_coco.json",
            "PCK@0.2",
            "12 people with 17 joints and 8 left-right pairs; skipped 2 with no",
        ),
        (
            "mpii-sample",
            "test_mpii.json",
            "PCKh@0.5",
            "5 people with 16 joints and 6 left-right pairs\n",
        ),
        (
            "mpii-sample",
            "valid.h5",
            "PCKh@0.5",
            "5 people with 16 joints and 6 left-right pairs; skipped 2953 whose",
        ),
        (
            "lsp",
            "annotations/person_keypoints_val.json",
            "PCK@0.2",
            "1000 people with 14 joints and 6 left-right pairs\n",
        ),
    ] {
        let (place, folder) = (Workplace::new(), Path::new(&data).join(folder));
        for command in [
            format!("train --out out {TINY}"),
            "eval --weights out/model.safetensors".into(),
        ] {
            let mut command = place.command(&format!("{command} --steps 2"));
            command.arg("--annotations").arg(folder.join(file));
            command.arg("--images").arg(folder.join("images"));
            let text = Ending::from(command.output().unwrap()).succeeds();
            assert!(
                text.contains(words) && !text.contains("misplaced"),
                "{text}"
            );
        }
        assert_eq!(place.summary()["metric"], metric);
        assert!((0.0..=1.0).contains(&place.summary()["pck"].as_f64().unwrap()));
    }
}
