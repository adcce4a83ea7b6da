use std::fs;

use plimsoll_data::{ClassFolders, Image};

/// Each picture's width and class.
fn contents(folders: &ClassFolders) -> Vec<(usize, i64)> {
    let load = |index| folders.load(index, |picture| Ok(picture.width())).unwrap();
    (0..folders.len()).map(load).collect()
}

#[test]
fn classes_are_numbered_by_name_and_each_has_its_share_held_out() {
    let root = tempfile::tempdir().unwrap();
    let files = [
        "b/1",
        "b/2",
        "b/3",
        "b/more/4",
        "Z/5",
        "c/6",
        "c/7",
        ".hidden/8",
        "__MACOSX/b/9",
        "10",
    ];
    for (width, name) in (1..).zip(files) {
        let picture = Image::from_pixels(width, 1, 1, vec![0; width]).unwrap();
        picture
            .save(root.path().join(format!("{name}.png")))
            .unwrap();
    }
    // A broken picture is replaced from its own class and part.
    fs::write(root.path().join("b/3.png"), "broken").unwrap();

    let (kept, held_out) = ClassFolders::open(root.path()).unwrap().hold_out(2);
    assert_eq!(held_out.classes(), ["Z", "b", "c"]);
    assert_eq!(contents(&kept), [(5, 0), (1, 1), (1, 1), (6, 2)]);
    assert_eq!(contents(&held_out), [(2, 1), (4, 1), (7, 2)]);
    assert!(held_out.load(3, Ok).is_err());
    assert!(kept.hold_out(0).1.is_empty());
}
