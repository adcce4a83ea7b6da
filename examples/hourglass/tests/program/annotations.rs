use std::fs;

use serde_json::{Value, json};

use crate::support::{Workplace, coco, fixtures, mpii};

/// The loss of a first step, which depends on every crop and joint.
fn first_loss(place: &Workplace, file: impl AsRef<[u8]>) -> Value {
    place.write("people.json", file);
    place.train("--steps 1").succeeds();
    place.summary()["steps"][0]["losses"]["heatmap"].clone()
}

#[test]
fn a_byte_order_mark_line_ends_and_key_order_change_nothing() {
    let (place, people) = (Workplace::new(), coco(2));
    let expected = first_loss(&place, people.to_string());
    let pretty = format!("{people:#}");
    let [annotations, categories, images] =
        ["annotations", "categories", "images"].map(|key| &people[key]);
    let utf_16 = format!("\u{feff}{pretty}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let files: [Vec<u8>; 4] = [
        format!("\u{feff}{}", pretty.replace('\n', "\r\n")).into(),
        pretty.replace('\n', "\r").into(),
        format!(r#"{{"images": {images}, "info": [{{}}], "categories": {categories}, "annotations": {annotations}}}"#).into(),
        utf_16,
    ];
    for file in files {
        assert_eq!(first_loss(&place, file), expected);
    }
    assert_ne!(
        first_loss(&place, people.to_string().replace("52,24", "52,44")),
        expected
    );
}

#[test]
fn paths_and_missing_joints_may_be_spelt_as_tools_and_python_spell_them() {
    let (place, mut people) = (Workplace::new(), coco(2));
    people["info"] = json!("NaN \" Infinity \\");
    let clean = people.to_string().replace("52,24,2", "0,0,0");
    let expected = first_loss(&place, &clean);
    for joint in [
        "NaN,NaN,0",
        "null,null,0",
        "-Infinity,Infinity,0.0",
        "NaN,NaN,NaN",
    ] {
        assert_eq!(first_loss(&place, clean.replace("0,0,0", joint)), expected);
    }
    for start in [r"images\\", "../images/", r"C:\\NaN\\", "/gone/away/", "./"] {
        let file = clean.replace(r#"name":""#, &format!(r#"name":"{start}"#));
        assert_eq!(first_loss(&place, file), expected);
    }
    for (file, words) in [
        (clean.replace("0,0,0", "NaN,3,2"), "has NaN as a coordinate"),
        (clean.replace("0,0,0", "Nan,3,0"), "expected value"),
        (
            clean
                .replace("0.png", "a/0.png")
                .replace("1.png", "b/0.png"),
            "is missing",
        ),
    ] {
        place.write("people.json", file);
        place.train("--steps 1").fails(2, words);
    }
}

#[test]
fn labels_that_are_not_in_pixels_are_refused_and_empty_crops_counted() {
    let place = Workplace::with_weights_for(&coco(2));
    let changed = |people: usize, key: &str, value: Value| {
        let mut file = coco(2);
        (0..people).for_each(|person| file["annotations"][person][key] = value.clone());
        place.eval_on(&file)
    };
    changed(1, "bbox", json!([0.2, 0.2, 0.5, 0.5]))
        .fails(2, "(id 100) has a box within the first pixel");
    changed(2, "keypoints", json!([0.5, 1.02, 2.0].repeat(5))).fails(2, "between 0 and 1");
    changed(2, "keypoints", json!([400, 300, 2].repeat(5)))
        .fails(2, "no joint within their picture");
    changed(2, "bbox", json!([-4000, -4000, 8080, 8072])).fails(2, "a hundredth of their crop");
    changed(2, "bbox", json!([70, 60, 8, 8])).fails(2, "no joint in its crop, nor has anyone");
    let text = changed(1, "bbox", json!([70, 60, 8, 8])).succeeds();
    assert!(text.contains("no joint in their crop: 1"), "{text}");
}

#[test]
fn mpii_as_json_and_as_hdf5_give_the_same_crops_joints_and_score() {
    let place = Workplace::new();
    let files = [
        mpii().to_string().into(),
        fs::read(fixtures().join("people.h5")).unwrap(),
    ];
    let [from_json, from_hdf5] = files.map(|file| {
        let loss = first_loss(&place, file);
        place.eval("--threshold 3").succeeds();
        assert_eq!(place.summary()["metric"], "PCKh@3");
        (loss, place.summary()["pck_by_joint"].clone())
    });
    assert_eq!(from_json, from_hdf5);
    assert!(from_json.1["head_top"].is_number());
}

#[test]
fn crowds_unlabelled_people_and_bad_pictures_are_skipped_and_counted() {
    let (place, mut people) = (Workplace::with_weights_for(&coco(5)), coco(6));
    people["annotations"][0]["iscrowd"] = json!(1);
    people["annotations"][1]["keypoints"] = json!(vec![0; 15]);
    place.write("images/2.png", "not a picture");
    place.add_picture("images/3.png", [40, 36], 3);
    let text = place.eval_on(&people).succeeds();
    for words in [
        "people.json: annotations[5] (id 105): images",
        "5.png is missing",
        "people.json: annotations[2] (id 102) is skipped",
        "annotations[3] (id 103) was labelled at 80×72, but 3.png is 40×36",
        "skipped 1 with no labelled joint; skipped 1 marked as a crowd",
    ] {
        assert!(text.contains(words), "{words} in {text}");
    }
    let skipped =
        json!({"crowds": 1, "unlabelled": 1, "missing_images": 1, "unreadable_images": 1});
    assert_eq!(
        (&place.summary()["people"], &place.summary()["skipped"]),
        (&json!(2), &skipped)
    );
    assert!(
        place
            .train("--steps 2")
            .succeeds()
            .contains("skipped 1 whose picture cannot be read")
    );
    place
        .eval("--images out")
        .fails(2, "is missing, and so is every other picture");
}

#[test]
fn a_bad_entry_is_named() {
    let place = Workplace::with_weights_for(&coco(3));
    let cases = [
        (
            coco(3),
            "/annotations/0/keypoints",
            json!([1, 2, 2]),
            "annotations[0] (id 100) has 1 joints, where this file's people have 5",
        ),
        (
            coco(3),
            "/annotations/1/keypoints",
            json!([1, 2]),
            "annotations[1] (id 101) has 2 numbers",
        ),
        (
            coco(3),
            "/annotations/1/keypoints/0",
            json!("x"),
            "annotations[1]: invalid type",
        ),
        (
            coco(3),
            "/annotations/1/keypoints/0",
            json!(1e30),
            "annotations[1] (id 101) has 1000000",
        ),
        (
            coco(3),
            "/annotations/2/image_id",
            json!(9),
            "annotations[2] (id 102) has image_id 9",
        ),
        (
            coco(3),
            "/annotations/2/bbox",
            json!([1, 2]),
            "annotations[2] (id 102) has a bbox",
        ),
        (
            coco(3),
            "/images/2/id",
            json!(0),
            "images[2] has the same id, 0, as 0.png",
        ),
        (
            coco(3),
            "/annotations",
            json!([]),
            "has no person with a labelled joint",
        ),
        (
            coco(3),
            "",
            json!({"images": []}),
            "missing field `annotations`",
        ),
        (
            mpii(),
            "/1/joints",
            json!([[1, 2]]),
            "entry 1 (1.png) has 1 joints but 16 joints_vis",
        ),
        (mpii(), "/1/scale", json!(0), "entry 1 (1.png) has a scale"),
        (
            mpii(),
            "/1/scale",
            json!(1),
            "entry 0 (0.png) and the rest have 16 joints, but out",
        ),
    ];
    for (mut people, pointer, value, words) in cases {
        *people.pointer_mut(pointer).unwrap() = value;
        place
            .eval_on(&people)
            .fails(2, &format!("people.json: {words}"));
    }
}

#[test]
fn a_file_that_is_cut_short_is_named() {
    let place = Workplace::with_weights_for(&mpii());
    for file in [
        mpii().to_string().into(),
        fs::read(fixtures().join("people.h5")).unwrap(),
    ] {
        for len in [0, 12, file.len() / 2] {
            place.write("people.json", &file[..len]);
            place.eval("").fails(2, "people.json: ");
        }
    }
}

#[test]
fn an_hdf5_file_that_claims_gigabytes_is_refused_unread() {
    let (place, mut file) = (
        Workplace::new(),
        fs::read(fixtures().join("people.h5")).unwrap(),
    );
    // The top byte of the length of a name.
    file[863] = 255;
    place.write("people.json", file);
    place.train("").fails(2, "people.json: imgname claims");
}

#[test]
fn joints_in_another_order_are_matched_by_name() {
    let (place, mut people) = (Workplace::with_weights_for(&coco(2)), coco(2));
    place.eval("--threshold 0.9").succeeds();
    let expected = place.summary()["pck_by_joint"].clone();
    assert!(
        expected
            .as_object()
            .unwrap()
            .values()
            .any(|share| *share != expected["nose"])
    );
    for (pointer, shift) in [
        ("/categories/0", 1),
        ("/annotations/0", 3),
        ("/annotations/1", 3),
    ] {
        let list = &mut people.pointer_mut(pointer).unwrap()["keypoints"];
        list.as_array_mut().unwrap().rotate_left(shift);
    }
    place.write("people.json", people.to_string());
    place.eval("--threshold 0.9").succeeds();
    assert_eq!(place.summary()["pck_by_joint"], expected);
}

#[test]
fn pck_is_measured_by_the_torso_or_else_by_the_box() {
    let (place, mut people) = (Workplace::with_weights_for(&coco(3)), coco(3));
    // The first has no right hip, which leaves the other diagonal. The second has neither hip.
    for pointer in ["/0/keypoints/14", "/1/keypoints/11", "/1/keypoints/14"] {
        *people["annotations"].pointer_mut(pointer).unwrap() = json!(0);
    }
    place.eval_on(&people).succeeds();
    let facts = |summary: Value| {
        json!([
            summary["metric"],
            summary["people"],
            summary["people_without_torso"]
        ])
    };
    assert_eq!(facts(place.summary()), json!(["PCK@0.2", 2, 1]));
    people["categories"][0]["keypoints"] = json!(["a", "b", "c", "d", "e"]);
    assert!(
        place
            .eval_on(&people)
            .succeeds()
            .contains("matched by position")
    );
    assert_eq!(facts(place.summary()), json!(["PCK@0.2 (box)", 3, 0]));
}

/// The program waits for its list of pictures on a pipe, after 60 MB of outlines have gone by.
#[cfg(target_os = "linux")]
#[test]
fn a_large_file_takes_memory_only_for_what_is_kept() {
    use std::io::Write;
    use std::process::Stdio;

    let (place, people) = (Workplace::with_weights_for(&coco(1)), coco(1));
    let mut command = place.command(
        "eval --weights out/model.safetensors --images images --annotations /dev/stdin --steps 1",
    );
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut pipe, mut person) = (
        child.stdin.take().unwrap(),
        people["annotations"][0].clone(),
    );
    person["segmentation"] = json!([vec![123.45; 1500]]);
    let entry = format!("{person},");
    pipe.write_all(br#"{"annotations": ["#).unwrap();
    (0..60_000_000 / entry.len()).for_each(|_| pipe.write_all(entry.as_bytes()).unwrap());
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:")
        .nth(1);
    write!(
        pipe,
        r#"{person}], "images": {}, "categories": {}}}"#,
        people["images"], people["categories"]
    )
    .unwrap();
    drop(pipe);
    crate::support::Ending::from(child.wait_with_output().unwrap()).succeeds();
    assert!(
        peak.unwrap().parse::<usize>().unwrap() < 30_000,
        "{peak:?} KiB"
    );
}
