//! `cyclegan test`.

use std::path::Path;

use plimsoll::data::{Image, Random};
use plimsoll::program::{Gallery, Run};
use plimsoll::{Error, Module, Result, Tensor, WeightFile, train_mode};
use tracing::{info, warn};

use crate::args::{ModelKind, TestArgs};
use crate::files::{Experiment, load_network};
use crate::learner::translate;
use crate::networks::{GeneratorShape, Network, Sides};
use crate::pictures::Side;
use crate::preprocess::Preprocess;
use crate::{cycle_gan, pix2pix};

const LARGE_PICTURE: usize = 1 << 20;

/// A side's pictures, the generators that they pass through, and a caption for each stage.
struct Route<'a> {
    side: Side,
    generators: Vec<&'a Network>,
    captions: &'a [&'a str],
}

impl<'a> Route<'a> {
    fn new(side: Side, generators: Vec<&'a Network>, captions: &'a [&'a str]) -> Self {
        Self {
            side,
            generators,
            captions,
        }
    }
}

pub fn test(args: &TestArgs) -> Result<()> {
    let common = &args.common;
    let phase = common.phase.as_deref().unwrap_or("test");
    let (name, mut epoch) = (&common.name, common.epoch.clone());
    if common.load_iter > 0 {
        epoch += &format!("_iter{}", common.load_iter);
    }
    let folder = args.results_dir.join(name).join(format!("{phase}_{epoch}"));
    let gallery = Gallery::new(&folder, format!("{name}, {phase}, epoch {epoch}"));

    common.run_args(&args.run).writing_in([&folder]).run(|run| {
        let first = match common.model {
            ModelKind::CycleGan => "G_A".into(),
            ModelKind::Pix2Pix => "G".into(),
            ModelKind::OneGenerator => format!("G{}", args.model_suffix),
        };
        let (forth, [input, output]) = load_generator(args, &first, run)?;
        let back;
        let routes = match common.model {
            ModelKind::OneGenerator => {
                vec![Route::new(
                    Side::single(common, phase, input)?,
                    vec![&forth],
                    &["real", "fake"],
                )]
            }
            ModelKind::Pix2Pix => {
                let [a, b] = Side::both(common, phase, [input, output])?;
                let (of_a, of_b) = pix2pix::CAPTIONS.split_at(2);
                vec![
                    Route::new(a, vec![&forth], of_a),
                    Route::new(b, Vec::new(), of_b),
                ]
            }
            ModelKind::CycleGan => {
                let (generator, [input_b, _]) = load_generator(args, "G_B", run)?;
                back = generator;
                let [a, b] = Side::both(common, phase, [input, input_b])?;
                let [of_a, of_b] = &cycle_gan::CAPTIONS;
                vec![
                    Route::new(a, vec![&forth, &back], of_a),
                    Route::new(b, vec![&back, &forth], of_b),
                ]
            }
        };
        check_apart(&folder.join("images"), &routes)?;
        translate_all(args, gallery, run, &routes)
    })
}

/// Earlier results that are among the pictures would be read, and overwritten too.
fn check_apart(results: &Path, routes: &[Route<'_>]) -> Result<()> {
    let Ok(target) = results.canonicalize() else {
        return Ok(());
    };
    let mut folders = routes.iter().filter_map(|route| route.side.folder());
    if folders
        .any(|folder| (folder.root().canonicalize()).is_ok_and(|root| target.starts_with(root)))
    {
        let cause =
            "is among the inputs, so it cannot be an output too; give another --results-dir";
        return Err(Error::bad_file(results, cause));
    }
    Ok(())
}

/// A generator, and how to prepare the pictures that go into it and those to compare with its results.
fn load_generator(args: &TestArgs, name: &str, run: &Run) -> Result<(Network, [Preprocess; 2])> {
    let common = &args.common;
    let path = Experiment::new(common).find_weights(&common.saved_as(), name)?;
    let file = WeightFile::open(&path)?.model_with(&["model.model.0.weight", "model.1.weight"])?;
    let mut shape = GeneratorShape::from_weights(&file, &common.networks)?;
    let channels = match (common.model, name) {
        (ModelKind::CycleGan, "G_B") => ["output_nc", "input_nc"],
        _ => ["input_nc", "output_nc"],
    };
    for flag in shape.obey(&common.networks, &args.given, channels) {
        warn!(
            "{} holds another generator than {flag} says, and the weights decide",
            path.display()
        );
    }
    let generator = shape.build(run.device())?;
    load_network(&generator, &file)?;
    for (name, parameter) in generator.parameters() {
        if !parameter.tensor().detach().sum()?.item()?.is_finite() {
            return Err(Error::bad_file(
                &path,
                format_args!("{name} has values that are not finite"),
            ));
        }
    }
    if common.verbose {
        run.print(&format_args!("{name}\n{}", generator.summary()));
    }
    let preprocess =
        |channels| Preprocess::for_testing(&common.data, channels, Sides::of_generator(shape.kind));
    Ok((
        generator,
        [preprocess(shape.inputs)?, preprocess(shape.outputs)?],
    ))
}

/// Lengthens one side, so that no detail is lost.
fn stretch(picture: &mut Image, aspect_ratio: f64) -> Result<()> {
    if aspect_ratio != 1.0 {
        let width = picture.width() as f64 / aspect_ratio.min(1.0);
        let height = picture.height() as f64 * aspect_ratio.max(1.0);
        *picture = picture.resize(width as usize, height as usize)?;
    }
    Ok(())
}

/// Each row of the page has the next picture of every route, and is named after the first.
fn translate_all(
    args: &TestArgs,
    mut gallery: Gallery,
    run: &mut Run,
    routes: &[Route<'_>],
) -> Result<()> {
    let available = routes
        .iter()
        .map(|route| route.side.len())
        .max()
        .unwrap_or(0);
    let rows = available.min(args.num_test);
    if rows < available {
        info!(
            "taking the first {rows} of {available} pictures; --num-test {available} takes them all"
        );
    }
    run.expect_steps(
        routes
            .iter()
            .filter(|route| !route.generators.is_empty())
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
            if route.generators.is_empty() {
                pictures.push((route.captions[0], picture));
                continue;
            }
            let batch = vec![picture];
            let body = |picture: &Tensor| {
                let forward = || translate(picture, &route.generators);
                // As in the reference, layers stay in training mode without --eval.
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
            for (_, picture) in &mut pictures {
                stretch(picture, args.aspect_ratio)?;
            }
            let name = gallery.claim_name(&stem);
            gallery.add(&name, &name, &pictures)?;
        }
    }
    Side::count_skipped(routes.iter().map(|route| &route.side));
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
