use plimsoll::data::Image;
use serde_json::json;

use crate::support::{Ending, JOINTS, Workplace, coco};

fn predict(place: &Workplace, words: &str) -> Ending {
    place.run(&format!(
        "predict --weights out/model.safetensors --out poses --heatmaps maps.safetensors {words}"
    ))
}

#[test]
fn pictures_of_any_shape_and_equal_names_each_get_a_skeleton() {
    let place = Workplace::with_weights_for(&coco(2));
    let pictures = [
        ("a/x.png", [300, 40]),
        ("b/X.png", [30, 90]),
        ("c/x.png", [1, 1]),
    ];
    for (name, size) in pictures {
        place.add_picture(name, size, 0);
    }
    predict(&place, "a/x.png b c/x.png").succeeds();
    let results = place.json("poses/keypoints.json");
    assert_eq!(
        (&results["joints"], &results["bones"]),
        (&json!(JOINTS), &json!([[1, 2], [1, 3], [2, 4]]))
    );
    for (number, (stem, (_, size))) in ["x", "X-2", "x-3"].into_iter().zip(pictures).enumerate() {
        let drawing = format!("images/{stem}_pose.png");
        assert_eq!(results["people"][number]["drawing"], drawing);
        let drawn = Image::open(place.path("poses").join(drawing)).unwrap();
        assert_eq!([drawn.width(), drawn.height()], size);
    }
    assert_eq!(
        place.tensors("maps.safetensors").shape("heatmaps").unwrap(),
        [3, 5, 16, 16]
    );
}

#[test]
fn keypoints_are_the_heatmaps_peaks_in_the_pictures_pixels_and_are_drawn_there() {
    let place = Workplace::with_weights_for(&coco(2));
    place.add_picture("wide.png", [640, 600], 0);
    predict(&place, "wide.png --no-flip-test --min-score 0").succeeds();
    let maps = place.tensors("maps.safetensors").read("heatmaps").unwrap();
    let (results, mut drawn_joints) = (place.json("poses/keypoints.json"), 0);
    let drawn = Image::open(place.path("poses/images/wide_pose.png")).unwrap();
    for (joint, map) in maps.chunks(256).enumerate() {
        let [x, y, score] = [0, 1, 2].map(|part| {
            results["people"][0]["keypoints"][joint][part]
                .as_f64()
                .unwrap()
        });
        // A cell is 40 pixels, and 20 are added above the picture to make it square.
        let value = map[((y + 20.5) / 40.0) as usize * 16 + ((x + 0.5) / 40.0) as usize];
        assert!(map.iter().all(|&other| other <= value) && (f64::from(value) - score).abs() < 1e-4);
        if score > 0.0 && (0.0..599.0).contains(&y) {
            let pixel = drawn.crop(x as usize, y as usize, 1, 1).unwrap();
            assert!([&[255; 3][..], &[40, 150, 255], &[255, 140, 0]].contains(&pixel.pixels()));
            drawn_joints += 1;
        }
    }
    assert!(drawn_joints > 0);
}

#[test]
fn with_the_flip_test_a_mirrored_picture_gives_the_mirrored_pose() {
    let place = Workplace::with_weights_for(&coco(2));
    place.add_picture("plain.png", [64, 64], 5);
    let mirrored = Image::open(place.path("plain.png"))
        .unwrap()
        .flip_horizontal();
    mirrored.save(place.path("mirrored.png")).unwrap();
    predict(&place, "plain.png mirrored.png").succeeds();
    let people = &place.json("poses/keypoints.json")["people"];
    for (joint, opposite) in [0, 2, 1, 4, 3].into_iter().enumerate() {
        let found = &people[0]["keypoints"][joint];
        let expected = json!([63.0 - found[0].as_f64().unwrap(), found[1], found[2]]);
        assert_eq!(people[1]["keypoints"][opposite], expected);
    }
}

#[test]
fn a_broken_picture_is_named_and_the_others_keep_their_results() {
    let place = Workplace::with_weights_for(&coco(2));
    predict(&place, "images/0.png absent.png").fails(2, "absent.png");
    assert!(!place.path("poses").exists());
    place.write("images/1.png", "");
    let ending = predict(&place, "images");
    ending.fails(2, "1 of the 5 pictures could not be read");
    assert!(ending.text.contains("1.png: the file is empty"));
    assert_eq!(
        place.json("poses/keypoints.json")["people"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
}

#[test]
fn a_second_run_does_not_read_the_firsts_drawings() {
    let place = Workplace::with_weights_for(&coco(2));
    for _ in 0..2 {
        predict(&place, "images --out images/poses").succeeds();
        assert_eq!(
            place.tensors("maps.safetensors").shape("heatmaps").unwrap()[0],
            5
        );
    }
}

#[test]
fn a_checkpoint_gives_its_input_size_and_bad_numbers_name_the_weights() {
    let mut people = coco(2);
    people["categories"][0]["skeleton"] = json!(null);
    let place = Workplace::with_weights_for(&people);
    predict(&place, "images/0.png --weights out/checkpoint.safetensors").succeeds();
    assert_eq!(
        place.tensors("maps.safetensors").shape("heatmaps").unwrap(),
        [1, 5, 16, 16]
    );

    let file = place.tensors("out/model.safetensors");
    let entries = Vec::from_iter(
        file.names()
            .map(|name| (name.to_owned(), file.shape(name).unwrap().to_vec())),
    );
    let values = |index: usize| match entries[index].0.as_str() {
        "outs.0.conv.bias" => Ok(vec![f32::INFINITY; 5]),
        name => file.read(name),
    };
    plimsoll::WeightFile::write(&place.path("nan"), &entries, &Default::default(), values).unwrap();
    let ending = predict(&place, "images/0.png --weights nan");
    ending.fails(2, "nan: the weights give heatmaps that are not finite");
    assert!(ending.text.contains("taken to be 256"));
}
