use crate::launch::Site;

#[test]
fn ranks_share_the_scoring_and_resume_to_the_figures_of_one_process() {
    let summary = |ranks, stretches: &[&str]| {
        let site = Site::new();
        // The last held-out batch has a single digit, so one rank scores nothing of it.
        for flags in stretches {
            let line = format!(
                "digits --device cpu --threads 1 --epochs 2 --batch-size 499 --out out --summary summary.json {flags}"
            );
            site.run(&vec![line; ranks]).succeeds();
        }
        site.summary()
    };
    let (alone, shared) = (summary(1, &[""]), summary(2, &["--steps 7", "--resume"]));
    assert!(alone["accuracy"].as_f64() > Some(0.2), "{alone}");
    for key in ["accuracy", "best_epoch"] {
        assert!((alone[key].as_f64().unwrap() - shared[key].as_f64().unwrap()).abs() < 0.005);
    }
}
