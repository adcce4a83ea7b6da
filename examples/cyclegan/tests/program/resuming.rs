use std::fs;

use crate::support::{CHECKPOINT, Workplace};

/// Three steps an epoch, a rate that falls, dropout and a full pool.
const RECIPE: &str =
    "--batch_size 2 --n_epochs 1 --n_epochs_decay 5 --dropout --pool_size 3 --seed 9";

#[test]
fn five_and_five_steps_equal_ten_bit_for_bit() {
    let [straight, resumed] = [(); 2].map(|()| Workplace::with_pictures(5));
    straight.train(&format!("{RECIPE} --steps 10")).succeeds();
    resumed.train(&format!("{RECIPE} --steps 5")).succeeds();
    resumed
        .train(&format!(
            "{RECIPE} --steps 5 --continue_train --num_threads 0 --threads 1"
        ))
        .succeeds();
    assert_eq!(resumed.saved(|_| true), straight.saved(|_| true));
    let page =
        fs::read_to_string(resumed.path("checkpoints/experiment_name/web/index.html")).unwrap();
    assert!(page.find("epoch 4, step 10").unwrap() < page.find("epoch 2, step 5").unwrap());
}

#[test]
fn epochs_follow_the_schedule_and_are_saved_by_number() {
    let place = Workplace::with_pictures(2);
    place
        .train("--n_epochs 2 --n_epochs_decay 3 --save_epoch_freq 2 --lr 0.5e-3")
        .succeeds();
    assert_eq!(place.summary()["steps"].as_array().unwrap().len(), 10);
    for (epoch, rate) in [("2", 0.5e-3), ("4", 0.25e-3), ("latest", 0.125e-3)] {
        let saved = |name: &str| {
            plimsoll::WeightFile::open(place.path(&format!(
                "checkpoints/experiment_name/{epoch}_{name}.safetensors"
            )))
            .unwrap()
        };
        let trainer: serde_json::Value =
            serde_json::from_str(saved("checkpoint").metadata("trainer").unwrap()).unwrap();
        assert_eq!(trainer["optimizers"][1]["learning_rate"], rate);
        assert_eq!(
            saved("net_G_B").shape("model.11.conv_block.5.weight"),
            Some(&[16, 16, 3, 3][..])
        );
    }
    let text = place
        .train("--continue_train --epoch 2 --steps 1")
        .succeeds();
    assert!(
        text.contains("in epochs 3 to 200")
            && text.contains("--lr is now 0.0002; the checkpoint was trained with 0.0005"),
        "{text}"
    );
}

#[test]
fn a_damaged_or_unfitting_checkpoint_is_named_and_left_alone() {
    let place = Workplace::with_pictures(1);
    place
        .train("--continue_train")
        .fails(2, "has no latest_net_G_A.safetensors or .pth");
    place.train("--steps 1").succeeds();
    place
        .train("--continue_train --ngf 8")
        .fails(2, "does not fit this model");
    let mut bytes = fs::read(place.path(CHECKPOINT)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(place.path(CHECKPOINT), &bytes).unwrap();
    place
        .train("--continue_train")
        .fails(2, "latest_checkpoint.safetensors");
    assert_eq!(fs::read(place.path(CHECKPOINT)).unwrap(), bytes);
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint() {
    let place = Workplace::with_pictures(1);
    place.train("--steps 1").succeeds();
    let good = fs::read(place.path(CHECKPOINT)).unwrap();
    place
        .train("--continue_train --lr 1e30 --steps 4")
        .fails(1, "so the step was not applied");
    assert_eq!(fs::read(place.path(CHECKPOINT)).unwrap(), good);
}

#[cfg(unix)]
mod unix {
    use plimsoll_test_support::Running;

    use super::{CHECKPOINT, RECIPE, Workplace, fs};
    use crate::support::{Ending, training};

    #[test]
    fn ctrl_c_saves_a_checkpoint_that_equals_a_planned_stop() {
        let [stopped, planned] = [(); 2].map(|()| Workplace::with_pictures(5));
        let flags = format!("{RECIPE} --n_epochs 100000 --print_freq 1 --save_epoch_freq 0");
        let mut running = Running::start(stopped.command(&training(&flags)));
        (0..2).for_each(|_| running.wait_for("cycle_A"));
        running.signal("INT");
        running.finish().fails(1, "interrupted");
        planned
            .train(&format!(
                "{flags} --steps {}",
                stopped.summary()["steps"].as_array().unwrap().len()
            ))
            .succeeds();
        assert_eq!(stopped.saved(|_| true), planned.saved(|_| true));
    }

    #[test]
    fn a_disk_that_takes_no_more_is_named_and_the_checkpoint_survives() {
        let place = Workplace::with_pictures(1);
        place.train("--steps 1").succeeds();
        let files = || {
            fs::read_dir(place.path(CHECKPOINT).parent().unwrap())
                .unwrap()
                .count()
        };
        let before = (fs::read(place.path(CHECKPOINT)).unwrap(), files());
        let mut command = place.command_after(
            "trap '' XFSZ; ulimit -f 100",
            &training("--continue_train --steps 1"),
        );
        Ending::from(command.output().unwrap()).fails(
            1,
            "cannot write ./checkpoints/experiment_name/latest_checkpoint",
        );
        assert_eq!((fs::read(place.path(CHECKPOINT)).unwrap(), files()), before);
    }
}

#[test]
fn curves_go_on_from_the_checkpoint_without_duplicates() {
    let place = Workplace::with_pictures(2);
    place.train("--steps 3 --save_epoch_freq 1").succeeds();
    place
        .train("--steps 2 --continue_train --epoch 1")
        .succeeds();
    let read = |name| fs::read_to_string(place.path("checkpoints/experiment_name").join(name));
    let table = read("log/scalars.csv").unwrap();
    let steps = Vec::from_iter(table.lines().filter_map(|row| row.split(',').next()));
    assert_eq!(steps, ["step", "1", "2", "3", "4"]);
    // Eight losses, memory and the micro-batch.
    assert_eq!(read("web/index.html").unwrap().matches("<svg").count(), 10);
}

#[test]
fn resuming_a_finished_run_says_how_to_go_on() {
    let place = Workplace::with_pictures(1);
    let flags = "--n_epochs 1 --n_epochs_decay 1";
    place.train(flags).succeeds();
    let text = place.train(&format!("{flags} --continue_train")).succeeds();
    assert!(text.contains("all 2 epochs are done"), "{text}");
}
