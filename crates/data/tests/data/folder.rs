use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, Once};
use std::time::Duration;
use std::{fmt, fs, thread};

use plimsoll_data::{Image, ImageFolder};
use tempfile::TempDir;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, field::Field};

use crate::{fixture, size};

static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Log;

impl tracing::Subscriber for Log {
    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, text: &dyn fmt::Debug| {
            LOGGED.lock().unwrap().push(format!("{text:?}"));
        });
    }
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// What has been logged about files under `folder`, with their paths shortened.
fn warnings(folder: &TempDir) -> Vec<String> {
    let root = folder.path().join("");
    let root = root.to_str().unwrap();
    let logged = LOGGED.lock().unwrap();
    let own = logged.iter().filter(|line| line.contains(root));
    own.map(|line| line.replace(root, "")).collect()
}

/// A new folder, whose name begins with a dot.
fn folder_of(files: &[(&str, &[u8])]) -> TempDir {
    static LISTEN: Once = Once::new();
    LISTEN.call_once(|| tracing::subscriber::set_global_default(Log).unwrap());
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn bytes(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

#[track_caller]
fn assert_lists(folder: &ImageFolder, expected: &[&str]) {
    let relative = |index| folder.path(index).strip_prefix(folder.root()).unwrap();
    let expected = Vec::from_iter(expected.iter().map(Path::new));
    assert_eq!(Vec::from_iter((0..folder.len()).map(relative)), expected);
}

#[test]
fn pictures_are_listed_in_order_whatever_their_names_and_strays_are_not() {
    let jpeg = &bytes("grey.jpg");
    let pictures = ["B.JPG", "a/z.jfif", "a.png", "bare", "c.txt", "é 1.JpEg"];
    let hidden = ["._x.jpg", ".cache/x.jpg", "__MACOSX/x.jpg", "a/Thumbs.db"];
    let names = pictures.iter().rev().chain(&hidden);
    let mut files = Vec::from_iter(names.map(|name| (*name, &jpeg[..])));
    files.push((".DS_Store", b"\0\0\0\x01Bud1"));
    files.push(("notes.txt", b"BMW photos are in the other folder"));
    files.push(("empty.csv", b""));
    files.push(("folder.jpg/notes", b"P1 to P3"));
    let directory = folder_of(&files);

    let mut folder = ImageFolder::open(&directory).unwrap();
    assert_lists(&folder, &pictures);
    assert!(warnings(&directory).is_empty());
    folder.truncate(2);
    assert_lists(&folder, &pictures[..2]);
    assert!(folder.load_or_next(2, Ok).is_err());
}

#[cfg(unix)]
#[test]
fn links_are_followed_without_looping_and_a_dead_one_is_skipped() {
    use std::os::unix::fs::symlink;

    let jpeg = &bytes("grey.jpg");
    let directory = folder_of(&[("root/a.jpg", jpeg), ("elsewhere/b.jpg", jpeg)]);
    let root = directory.path().join("root");
    symlink("../elsewhere", root.join("linked")).unwrap();
    symlink(".", root.join("loop")).unwrap();
    symlink("gone", root.join("dead.jpg")).unwrap();
    let folder = ImageFolder::open(root).unwrap();
    assert_lists(&folder, &["a.jpg", "dead.jpg", "linked/b.jpg"]);
    assert_eq!(folder.load(1, Ok).unwrap(), None);
}

#[test]
fn a_folder_that_is_missing_or_has_nothing_readable_is_an_error() {
    let directory = folder_of(&[("text/notes.txt", b"none"), ("broken/a.jpg", b"")]);
    for (name, cause) in [
        ("missing", "missing: cannot open this folder"),
        ("text/notes.txt", "notes.txt: cannot open this folder"),
        ("text", "text: no pictures"),
        ("broken", "broken: no picture in this folder can be read"),
    ] {
        let folder = ImageFolder::open(directory.path().join(name));
        let error = folder.and_then(|folder| folder.load_or_next(0, Ok));
        let error = error.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.exit_status(), 2);
    }
}

#[test]
fn a_broken_picture_is_named_once_counted_and_replaced_by_the_next() {
    let jpeg = bytes("quarters/baseline.jpg");
    let directory = folder_of(&[
        ("0.png", &bytes("noise.png")),
        ("1.jpg", &jpeg[..jpeg.len() - 50]),
        ("2.jpg", &jpeg),
        ("3.png", b""),
        ("4.NEF", &bytes("quarters/lzw.tif")),
    ]);
    let folder = ImageFolder::open(&directory).unwrap();
    let width = |index| folder.load_or_next(index, |image| Ok(image.width()));
    for _ in 0..2 {
        let widths = [0, 1, 2, 3, 4].map(|index| width(index).unwrap());
        assert_eq!(widths, [23, 48, 48, 23, 23]);
    }
    assert_eq!(folder.skipped(), 3);
    let expected = [
        "skipping 1.jpg: damaged or cut short (the JPEG data ends early)",
        "skipping 3.png: the file is empty",
        "skipping 4.NEF: this kind of picture is not supported (camera raw)",
    ];
    assert_eq!(warnings(&directory), expected);
}

#[test]
fn a_picture_that_cannot_be_read_for_a_while_is_waited_for() {
    let directory = folder_of(&[("0.png", &bytes("noise.png"))]);
    let folder = ImageFolder::open(&directory).unwrap();
    // A folder opens as a file does on Unix, and then fails to be read.
    fs::remove_file(folder.path(0)).unwrap();
    fs::create_dir(folder.path(0)).unwrap();
    thread::scope(|scope| {
        let loading = scope.spawn(|| folder.load(0, |image| Ok(image.width())));
        while warnings(&directory).is_empty() {
            thread::sleep(Duration::from_millis(1));
        }
        fs::write(directory.path().join("back"), bytes("noise.png")).unwrap();
        fs::remove_dir(folder.path(0)).unwrap();
        fs::rename(directory.path().join("back"), folder.path(0)).unwrap();
        assert_eq!(loading.join().unwrap().unwrap(), Some(23));
    });
    assert_eq!(folder.skipped(), 0);
}

#[test]
fn an_error_in_shrinking_names_the_picture_and_does_not_skip_it() {
    let directory = folder_of(&[("small.png", &bytes("noise.png"))]);
    let folder = ImageFolder::open(&directory).unwrap();
    let error = folder.load_or_next(0, |image| image.crop(0, 0, 64, 64));
    let message = error.unwrap_err().to_string();
    assert!(message.contains("small.png: cannot crop"), "{message}");
    assert_eq!(folder.skipped(), 0);
}

#[test]
fn large_pictures_are_decoded_one_at_a_time_and_small_ones_together() {
    let directory = folder_of(&[("small.png", &bytes("noise.png"))]);
    let large = Image::from_pixels(3000, 3000, 1, vec![0; 9_000_000]).unwrap();
    large.save(directory.path().join("large.png")).unwrap();
    let folder = ImageFolder::open(&directory).unwrap();
    let (held, together) = (AtomicUsize::new(0), Barrier::new(3));
    let load_both = || {
        let alone = folder.load(0, |_| {
            let others = held.fetch_add(1, SeqCst);
            thread::sleep(Duration::from_millis(50));
            held.fetch_sub(1, SeqCst);
            Ok(others == 0)
        });
        together.wait();
        folder.load(1, |_| Ok(together.wait())).unwrap();
        assert_eq!(alone.unwrap(), Some(true));
    };
    thread::scope(|scope| [(); 3].map(|()| drop(scope.spawn(load_both))));

    let nested = folder.load(0, |_| folder.load(0, |image| Ok(size(&image))));
    assert_eq!(nested.unwrap(), Some(Some((3000, 3000))));
}
