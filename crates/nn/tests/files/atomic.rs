use std::path::Path;
use std::{fs, io};

use plimsoll_nn::write_atomically;

use crate::names_in;

fn write(path: &Path, text: &str) -> plimsoll_tensor::Result<()> {
    write_atomically(path, |output| output.write_all(text.as_bytes()))
}

#[test]
fn a_full_disk_leaves_only_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report");
    write(&path, "old").unwrap();
    let error = write_atomically(&path, |output| {
        output.write_all(&[0; 100_000])?;
        Err(io::ErrorKind::StorageFull.into())
    });
    let expected = format!("cannot write {}: no storage space", path.display());
    assert_eq!(error.unwrap_err().to_string(), expected);
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(names_in(folder.path()), ["report"]);
}

#[test]
fn drafts_of_dead_writers_are_removed_and_those_of_live_ones_are_not() {
    let folder = tempfile::tempdir().unwrap();
    let mut draft = String::new();
    write_atomically(&folder.path().join("outer"), |output| {
        draft = names_in(folder.path()).remove(0);
        write(&folder.path().join("inner"), "inner").unwrap();
        output.write_all(b"outer")
    })
    .unwrap();
    assert_eq!(fs::read(folder.path().join("outer")).unwrap(), b"outer");

    fs::write(folder.path().join(draft), "left by a killed process").unwrap();
    write(&folder.path().join("inner"), "again").unwrap();
    assert_eq!(names_in(folder.path()), ["inner", "outer"]);
}

#[test]
fn a_folder_in_the_way_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let error = write(folder.path(), "text").unwrap_err();
    assert!(error.to_string().starts_with("cannot write"));
    assert!(folder.path().is_dir());
}

#[cfg(unix)]
#[test]
fn a_link_and_the_permissions_behind_it_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [real, link] = ["real", "link"].map(|name| folder.path().join(name));
    fs::write(&real, "old").unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, &link).unwrap();
    write(&link, "new").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&real).unwrap(), b"new");
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[cfg(unix)]
#[test]
fn a_pipe_is_written_directly() {
    use std::os::fd::AsRawFd;

    let (reader, writer) = io::pipe().unwrap();
    let path = format!("/dev/fd/{}", writer.as_raw_fd());
    write(path.as_ref(), "report").unwrap();
    drop(writer);
    assert_eq!(io::read_to_string(reader).unwrap(), "report");
}

#[cfg(unix)]
#[test]
fn a_log_that_standard_output_is_redirected_to_is_added_to() {
    const CHILD: &str = "PLIMSOLL_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return write("/dev/stdout".as_ref(), "the report").unwrap();
    }
    let log = tempfile::NamedTempFile::new().unwrap();
    std::process::Command::new(std::env::current_exe().unwrap())
        .arg("standard_output_is_redirected")
        .env(CHILD, "1")
        .stdout(log.reopen().unwrap())
        .status()
        .unwrap();
    let text = fs::read_to_string(log.path()).unwrap();
    let (before, after) = text.split_once("the report").unwrap();
    assert!(before.contains("running 1 test") && after.contains("1 passed"));
}
