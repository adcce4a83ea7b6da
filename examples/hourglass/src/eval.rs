//! `hourglass eval`, and the pass over people that training's validation shares.

use std::path::Path;
use std::sync::Arc;

use plimsoll::data::{Dataset, Image, Loader, Random};
use plimsoll::program::{Gallery, Run, write_atomically};
use plimsoll::{Result, StepReport};
use serde_json::json;
use tracing::info;

use crate::args::EvalArgs;
use crate::draw;
use crate::keypoints::{Keypoint, KeypointFile};
use crate::model::Model;
use crate::people::People;
use crate::score::Score;
use crate::weights::Weights;

const DRAWN_PEOPLE: usize = 50;
const COCO_RESULTS: &str = "coco_results.json";

/// A person's place among the people, and the joints found, in the picture's pixels.
pub type Found = (usize, Vec<Keypoint>);
type Crop = (usize, Image);

pub fn eval(args: &EvalArgs) -> Result<()> {
    let weights = Weights::open(&args.model.weights)?;
    let people = Arc::new(weights.matched(People::open(
        &args.annotations,
        &args.images,
        args.model.pixel_range,
    )?)?);
    let is_coco = |_: &_| people.all()[0].instance.is_some();
    let results = args
        .out
        .as_ref()
        .filter(is_coco)
        .map(|out| out.join(COCO_RESULTS));
    let run_args = (args.run.clone())
        .reading([&args.model.weights, &args.annotations])
        .writing_in(&args.out)
        .writing(args.out.as_deref().map(KeypointFile::path_in))
        .writing(&results);
    run_args.run(|run| {
        let mut model = Model::load(run, &args.model, &weights, people.skeleton())?;
        if args.run.dry_run {
            return model.play_estimates(run, args.model.batch_size);
        }
        let batches = crops(
            &people,
            people.len(),
            model.input_size,
            args.model.batch_size,
        )?;
        run.expect_steps(people.len().div_ceil(args.model.batch_size) as u64);
        let (mut score, mut everyone) = (Score::new(&people, args.threshold), Vec::new());
        for batch in batches {
            if run.should_stop() {
                break;
            }
            run.step(|| {
                let (found, report) = find(&mut model, &people, batch?)?;
                everyone.extend(found);
                Ok(report)
            })?;
        }
        people.count_unreadable();
        if everyone.is_empty() && !run.should_stop() {
            return Err(people.bad("none of its pictures could be read"));
        }
        for (index, keypoints) in &everyone {
            score.add(&people.all()[*index], keypoints);
        }
        run.print(&score);
        score.summarise(run)?;
        if let Some(path) = &results {
            run.save(path, |path| {
                write_atomically(path, |out| {
                    Ok(serde_json::to_writer(out, &score.detections)?)
                })
            });
        }
        args.out
            .as_ref()
            .map_or(Ok(()), |out| write_results(run, out, &people, &everyone))
    })
}

/// Scores everyone in the middle of a training run. Ctrl-C gives `None`.
pub fn validate<'a>(
    run: &Run,
    model: &mut Model,
    people: &'a Arc<People>,
    batch_size: usize,
) -> Result<Option<Score<'a>>> {
    let mut score = Score::new(people, None);
    for batch in crops(people, people.len(), model.input_size, batch_size)? {
        if run.is_interrupted() {
            return Ok(None);
        }
        for (index, keypoints) in find(model, people, batch?)?.0 {
            score.add(&people.all()[index], &keypoints);
        }
    }
    Ok(Some(score))
}

/// The first `count` people as the network sees them. Broken pictures are left out, and no batch is empty.
pub fn crops(
    people: &Arc<People>,
    count: usize,
    input_size: usize,
    batch_size: usize,
) -> Result<impl Iterator<Item = Result<Vec<Crop>>> + use<>> {
    let crops = Crops {
        people: Arc::clone(people),
        count,
        input_size,
    };
    let batches = Loader::new(crops, batch_size)?.epoch(0, 0)?;
    let batches = batches.map(|batch| Ok(Vec::from_iter(batch?.into_iter().flatten())));
    Ok(batches.filter(|batch| !batch.as_ref().is_ok_and(Vec::is_empty)))
}

pub fn find(
    model: &mut Model,
    people: &People,
    batch: Vec<Crop>,
) -> Result<(Vec<Found>, StepReport)> {
    let (indices, pictures): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let (estimates, report) = model.estimate(pictures)?;
    let found = indices.into_iter().zip(estimates).map(|(index, estimate)| {
        let view = people.all()[index].view();
        (
            index,
            estimate
                .keypoints
                .iter()
                .map(|keypoint| keypoint.in_picture(&view))
                .collect(),
        )
    });
    Ok((found.collect(), report))
}

/// The person's crop with these keypoints, or else with the labels.
pub fn drawing(people: &People, index: usize, keypoints: Option<&[Keypoint]>) -> Result<Image> {
    let (person, picture) = people.this_or_next(index)?;
    let joints = keypoints.map_or_else(
        || person.joints.clone(),
        |found| draw::confident(found, f32::MIN),
    );
    draw::crop(&picture, &person.view(), people.skeleton(), &joints)
}

struct Crops {
    people: Arc<People>,
    count: usize,
    input_size: usize,
}

impl Dataset for Crops {
    type Sample = Option<Crop>;

    fn len(&self) -> usize {
        self.count.min(self.people.len())
    }

    fn sample(&self, index: usize, _: &mut Random) -> Result<Self::Sample> {
        let view = self.people.all()[index].view();
        let crop = |picture| Ok((index, view.cut(&picture, self.input_size)?));
        self.people.picture(index)?.map(crop).transpose()
    }
}

fn write_results(run: &mut Run, folder: &Path, people: &People, everyone: &[Found]) -> Result<()> {
    let mut file = KeypointFile::default();
    let mut gallery = Gallery::new(folder, people.path().to_string_lossy());
    for (place, (index, keypoints)) in everyone.iter().enumerate() {
        let person = &people.all()[*index];
        file.add(
            json!({"image": person.image, "entry": person.entry}),
            keypoints,
        );
        if place < DRAWN_PEOPLE {
            let pictures = [
                ("found", drawing(people, *index, Some(keypoints))?),
                ("labelled", drawing(people, *index, None)?),
            ];
            gallery.add(&format!("person{place:02}"), &person.entry, &pictures)?;
        }
    }
    file.save(run, folder, people.skeleton());
    info!("skeletons: {}", gallery.save()?.display());
    Ok(())
}
