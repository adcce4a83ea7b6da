//! What a program of a user's own gets from `plimsoll::program` without asking.

use std::cell::Cell;
use std::fs;
use std::path::Path;

use plimsoll::data::{Dataset, Image, Loader, Random};
use plimsoll::program::{Course, Gallery, RunArgs};
use plimsoll::{DeviceKind, Error, Result, nn};

use crate::support::message;

struct Numbers;

impl Dataset for Numbers {
    type Sample = i64;

    fn len(&self) -> usize {
        1
    }

    fn sample(&self, _: usize, _: &mut Random) -> Result<i64> {
        Ok(0)
    }
}

fn args() -> RunArgs {
    let mut args = RunArgs::default();
    (args.device, args.threads) = (DeviceKind::Cpu, Some(1));
    args
}

#[test]
fn a_course_locks_its_folder_and_keeps_a_checkpoint_that_it_did_not_resume() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, file) = (folder.path(), |name| folder.path().join(name));
    let save_twice = |resumes: bool, meanwhile: &dyn Fn()| {
        args().run(|run| {
            let (model, mut trainer) = (nn::Linear::new(2, 2, run.device())?, run.trainer()?);
            let mut course = Course::new(Loader::new(Numbers, 1)?, run, folder, &())?;
            if resumes {
                course = course.resume(&file("saved"), &mut trainer, &model)?;
            }
            meanwhile();
            (0..2).try_for_each(|_| course.save(&file("saved"), &trainer, &model))
        })
    };
    fs::write(file("saved"), "earlier")?;
    save_twice(false, &|| {
        assert!(message(save_twice(false, &|| {})).contains("another run is writing here"));
    })?;
    save_twice(true, &|| {})?;
    assert_eq!(fs::read(file("saved.earlier-1"))?, b"earlier");
    assert_eq!(fs::read_dir(folder)?.count(), 2);
    Ok(())
}

/// Nobody, not even root, can open a running program for writing.
#[test]
#[cfg(target_os = "linux")]
fn a_lock_file_that_cannot_be_written_as_another_users_stops_no_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let lock = folder.path().join(".plimsoll.lock");
    std::os::unix::fs::symlink(std::env::current_exe()?, &lock)?;
    let args = args().writing_in([folder.path()]);
    args.run(|_| {
        assert!(message(args.run(|_| Ok(()))).contains("another run is writing here"));
        Ok(())
    })
}

#[test]
fn only_the_failure_of_a_files_last_save_ends_the_run_with_an_error() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("weights");
    let run_with = |saves: [bool; 2]| {
        let tries = Cell::new(0);
        let outcome = args().writing([&path]).run(|run| {
            let second = args().writing([&path]).run(|_| Ok(()));
            assert!(message(second).contains("another run is writing here"));
            for succeeds in saves {
                run.save(&path, |_: &Path| {
                    tries.set(tries.get() + 1);
                    succeeds.then_some(()).ok_or(Error::other("no room"))
                });
            }
            Ok(())
        });
        assert_eq!(tries.get(), 3);
        outcome
    };
    assert_eq!(message(run_with([true, false])), "no room");
    run_with([false, true])
}

#[test]
fn a_gallery_numbers_repeated_stems_and_replaces_a_row_in_its_place() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut gallery = Gallery::new(folder.path(), "");
    let names = ["a", "a-3", "A", "a", "a-2", "a"].map(|stem| gallery.claim_name(stem));
    assert_eq!(names, ["a", "a-3", "A-2", "a-4", "a-2-2", "a-5"]);
    let pictures = [("x", Image::from_pixels(1, 1, 1, vec![0])?)];
    gallery.add("a", "old", &pictures)?;
    gallery.add("b", "second", &pictures)?;
    gallery.save()?;
    let mut gallery = Gallery::reopen(folder.path(), "");
    gallery.add("a", "new", &pictures)?;
    let page = fs::read_to_string(gallery.save()?)?;
    let headings = Vec::from_iter(page.lines().filter(|line| line.starts_with("<h2>")));
    assert_eq!(headings, ["<h2>new</h2>", "<h2>second</h2>"]);
    Ok(())
}

#[test]
fn a_page_leads_with_the_newest_pictures_and_what_memory_did() -> Result<()> {
    let (folder, mut args) = (tempfile::tempdir()?, args());
    args.micro_batch = 2.try_into().ok();
    args.run(|run| {
        let (model, mut trainer) = (nn::Linear::new(1, 1, run.device())?, run.trainer()?);
        let sgd = trainer.optimizer(plimsoll::Sgd::new(0.1), &model)?;
        let learn = |step: &plimsoll::Step<_>, _: &_| {
            step.minimize(&sgd, [("loss", model.weight.tensor())])
        };
        run.step(|| trainer.step(&vec![0_i64; 6], learn))?;
        let mut gallery = Gallery::new(folder.path(), "title").newest_first();
        for name in ["older", "newer"] {
            gallery.add(
                name,
                name,
                &[("dot", Image::from_pixels(1, 1, 1, vec![0])?)],
            )?;
        }
        gallery.show_curves(run);
        let page = fs::read_to_string(gallery.save()?)?;
        let places = ["newer_dot", "a batch of 6 ran 2 at a time", "older_dot"]
            .map(|part| page.find(part).unwrap());
        assert!(places.is_sorted(), "{page}");
        Ok(())
    })
}
