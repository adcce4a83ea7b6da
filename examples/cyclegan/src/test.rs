//! `cyclegan test`.

use plimsoll::data::Random;
use plimsoll::program::{Gallery, Run};
use plimsoll::{Device, Error, Result, Tensor, WeightFile, train_mode};
use tracing::info;

use crate::args::{ModelKind, TestArgs};
use crate::files::{Experiment, load_weights};
use crate::model::{CAPTIONS, translate};
use crate::networks::{GeneratorShape, Network};
use crate::pictures::Side;
use crate::preprocess::Preprocess;

const LARGE_PICTURE: usize = 1 << 20;

/// A side's pictures, the generators that they pass through, and a caption for each stage.
struct Route<'a> {
    side: Side,
    generators: Vec<&'a Network>,
    captions: &'a [&'a str],
}

pub fn test(args: &TestArgs) -> Result<()> {
    let common = &args.common;
    let phase = common.phase.as_deref().unwrap_or("test");
    common.run_args(&args.run).run(|run| match common.model {
        ModelKind::OneGenerator => {
            let (generator, preprocess) =
                load_generator(args, &format!("G{}", args.model_suffix), run.device())?;
            let side = Side::single(common, phase, preprocess)?;
            translate_all(
                args,
                phase,
                run,
                &[Route {
                    side,
                    generators: vec![&generator],
                    captions: &["real", "fake"],
                }],
            )
        }
        ModelKind::CycleGan => {
            let (g_a, preprocess_a) = load_generator(args, "G_A", run.device())?;
            let (g_b, preprocess_b) = load_generator(args, "G_B", run.device())?;
            let [a, b] = Side::both(common, phase, [preprocess_a, preprocess_b])?;
            let routes = [
                Route {
                    side: a,
                    generators: vec![&g_a, &g_b],
                    captions: &CAPTIONS[0],
                },
                Route {
                    side: b,
                    generators: vec![&g_b, &g_a],
                    captions: &CAPTIONS[1],
                },
            ];
            translate_all(args, phase, run, &routes)
        }
    })
}

fn load_generator(args: &TestArgs, name: &str, device: &Device) -> Result<(Network, Preprocess)> {
    let path = Experiment::new(&args.common).find_weights(&args.common.epoch, name)?;
    let shape = GeneratorShape::from_weights(&WeightFile::open(&path)?)?;
    let generator = shape.build(device)?;
    load_weights(&generator, &path)?;
    Ok((
        generator,
        Preprocess::for_testing(&args.common.data, shape.inputs)?,
    ))
}

/// Each row of the page has the next picture of every route, and is named after the first.
fn translate_all(args: &TestArgs, phase: &str, run: &mut Run, routes: &[Route<'_>]) -> Result<()> {
    let (name, epoch) = (&args.common.name, &args.common.epoch);
    let folder = args.results_dir.join(name).join(format!("{phase}_{epoch}"));
    let mut gallery = Gallery::new(folder, format!("{name}, {phase}, epoch {epoch}"));
    let rows = routes
        .iter()
        .map(|route| route.side.len())
        .max()
        .unwrap_or(0)
        .min(args.num_test);
    run.expect_steps(
        routes
            .iter()
            .map(|route| route.side.len().min(rows) as u64)
            .sum(),
    );

    let mut trainer = run.trainer()?;
    let (mut translated, mut most_pixels) = (0, 0);
    for index in 0..rows {
        let (mut stem, mut pictures) = (None, Vec::new());
        for route in routes.iter().filter(|route| index < route.side.len()) {
            if run.should_stop() {
                break;
            }
            let Some(picture) = route.side.picture(index, &mut Random::new(index as u64))? else {
                continue;
            };
            let stem = stem.get_or_insert_with(|| route.side.stem(index));
            let batch = vec![picture];
            let body = |picture: &Tensor| {
                let forward = || translate(picture, &route.generators);
                // As in the reference, dropout stays on without --eval.
                if args.eval {
                    forward()
                } else {
                    train_mode(forward)
                }
            };
            // A photo at full size takes minutes, so a limit that cannot hold it is found first.
            let pixels = batch[0].width() * batch[0].height();
            if pixels > most_pixels {
                most_pixels = pixels;
                let needs = trainer.dry_run_inference(&batch, body)?;
                if run.device().is_dry_run() {
                    run.print(&format_args!(
                        "{stem}, {}×{}: {needs}",
                        batch[0].width(),
                        batch[0].height()
                    ));
                }
                needs.check().map_err(|error| error.context(&stem))?;
            }
            let step = run.step(|| {
                let (stages, report) = trainer.infer(&batch, body)?;
                let stages = batch.into_iter().chain(stages.into_iter().flatten());
                pictures.extend(route.captions.iter().copied().zip(stages));
                Ok(report)
            });
            step.map_err(|error| error.context(stem))?;
            translated += 1;
        }
        if let Some(stem) = stem.filter(|_| !run.device().is_dry_run()) {
            // Encoding a large picture takes memory outside the limit, which the cache can spare.
            if most_pixels > LARGE_PICTURE {
                run.device().allocator().release_cache();
            }
            let name = gallery.claim_name(&stem);
            gallery.add(&name, &name, &pictures)?;
        }
    }
    routes.iter().for_each(|route| route.side.count_skipped());
    if translated == 0 && rows > 0 && !run.should_stop() {
        return Err(Error::Input("none of the pictures could be read".into()));
    }
    if !run.device().is_dry_run() {
        info!(
            "translated {translated} pictures: {}",
            gallery.save()?.display()
        );
    }
    Ok(())
}
