//! Training samples: people turned, scaled, mirrored and recoloured at random.

use std::sync::Arc;

use plimsoll::Result;
use plimsoll::data::transforms::ColourJitter;
use plimsoll::data::{Dataset, Image, Random};

use crate::annotations::Person;
use crate::args::Augmentation;
use crate::heatmaps::Targets;
use crate::network::STRIDE;
use crate::people::People;
use crate::skeleton::Skeleton;
use crate::view::View;

pub struct Augmented {
    pub people: Arc<People>,
    pub augmentation: Augmentation,
    pub input_size: usize,
    pub batch_size: usize,
}

impl Dataset for Augmented {
    type Sample = (Image, Targets);

    /// Batch norm learns little from a short last batch, so people drawn at random fill it.
    fn len(&self) -> usize {
        self.people.len().next_multiple_of(self.batch_size)
    }

    fn sample(&self, index: usize, random: &mut Random) -> Result<Self::Sample> {
        let count = self.people.len();
        let index = if index < count {
            index
        } else {
            random.below(count)
        };
        let (person, picture) = self.people.this_or_next(index)?;
        (self.augmentation).apply(
            person,
            &picture,
            self.people.skeleton(),
            self.input_size,
            random,
        )
    }
}

impl Augmentation {
    fn apply(
        &self,
        person: &Person,
        picture: &Image,
        skeleton: &Skeleton,
        input_size: usize,
        random: &mut Random,
    ) -> Result<(Image, Targets)> {
        let view = View {
            centre: person.centre,
            side: person.side * (1.0 + either_way(self.scale_jitter, random)),
            angle: either_way(self.rotation, random),
            is_mirrored: random.chance(self.flip_chance as f32) && skeleton.can_mirror(),
        };
        let in_view = person
            .joints
            .iter()
            .map(|joint| joint.map(|point| view.in_view(point)));
        let mut targets = Targets {
            side: input_size / STRIDE,
            joints: in_view.collect(),
        };
        if view.is_mirrored {
            skeleton.swap_sides(&mut targets.joints);
        }
        let most = self.colour_jitter as f32;
        let jitter = ColourJitter {
            brightness: most,
            contrast: most,
            saturation: most,
            hue: 0.0,
        };
        Ok((
            jitter.apply(&view.cut(picture, input_size)?, random)?,
            targets,
        ))
    }
}

fn either_way(most: f64, random: &mut Random) -> f32 {
    random.between(-most as f32, most as f32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draw::Canvas;

    /// Each joint is a dot of its own colour, which must lie under its target however the view falls.
    #[test]
    fn targets_follow_the_picture_and_sides_swap_in_a_mirror() {
        let skeleton = Skeleton::new(
            ["left_eye", "right_eye", "nose"].map(String::from).into(),
            Vec::new(),
        );
        let joints = [[130.0, 60.0], [70.0, 60.0], [100.0, 110.0]];
        let mut canvas = Canvas::of(&Image::from_pixels(200, 150, 3, vec![0; 90_000]).unwrap());
        for (joint, colour) in joints
            .into_iter()
            .zip([[255, 0, 0], [0, 255, 0], [0, 0, 255]])
        {
            canvas.stroke([joint; 2], 4.0, colour);
        }
        let picture = canvas.finish().unwrap();
        let person = Person {
            centre: [100.0, 80.0],
            side: 150.0,
            joints: joints.map(Some).into(),
            ..Person::default()
        };
        let augmentation = Augmentation {
            rotation: 30.0,
            scale_jitter: 0.25,
            flip_chance: 0.5,
            colour_jitter: 0.2,
        };
        let mut mirrored = 0;
        for key in 0..40 {
            let (seen, targets) = augmentation
                .apply(&person, &picture, &skeleton, 128, &mut Random::new(key))
                .unwrap();
            let points: Vec<_> = targets.joints.into_iter().flatten().collect();
            let channels = Vec::from_iter(points.iter().map(|&[x, y]| {
                let pixel =
                    &seen.pixels()[3 * ((y * 128.0) as usize * 128 + (x * 128.0) as usize)..][..3];
                pixel.iter().position(|&value| value > 120).unwrap()
            }));
            assert!(
                channels == [0, 1, 2] || channels == [1, 0, 2],
                "{channels:?}"
            );
            assert!(
                points[0][0] > points[1][0],
                "the left eye stays on the viewer's right"
            );
            mirrored += channels[0];
        }
        assert!((10..30).contains(&mirrored));
    }
}
