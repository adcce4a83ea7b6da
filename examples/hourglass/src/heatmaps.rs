//! Joints as heatmaps, and back.

use plimsoll::data::Sample;
use plimsoll::{Device, Result, Tensor};

use crate::keypoints::Keypoint;
use crate::skeleton::Skeleton;
use crate::view::Point;

/// Sigma is one cell at this side. It grows with larger heatmaps, and smaller ones keep a cell.
const PUBLISHED_SIDE: f32 = 64.0;

/// What the network should give for one person. It becomes heatmaps only for the micro-batch in hand.
#[derive(Clone, Debug)]
pub struct Targets {
    pub side: usize,
    /// In the view.
    pub joints: Vec<Option<Point>>,
}

impl Sample for Targets {
    type Stacked = Tensor;

    fn stack(samples: &[&Self], device: &Device) -> Result<Tensor> {
        let (side, joints) = samples
            .first()
            .map_or((0, 0), |first| (first.side, first.joints.len()));
        let values: Vec<_> = samples
            .iter()
            .flat_map(|targets| targets.render())
            .collect();
        Tensor::from_slice(&values, &[samples.len(), side, side, joints], device)?
            .permute(&[0, 3, 1, 2])
    }
}

impl Targets {
    /// By row, column and joint, as the network's output lies in memory. The map is zero for a
    /// joint that is missing or out of view.
    fn render(&self) -> Vec<f32> {
        let (side, joints) = (self.side, self.joints.len());
        let sigma = (side as f32 / PUBLISHED_SIDE).max(1.0);
        let bell = |centre: f32| {
            let sigmas =
                move |cell: usize| (cell, (cell as f32 + 0.5 - centre * side as f32) / sigma);
            ((0..side)
                .map(sigmas)
                .filter(|(_, sigmas)| sigmas.abs() <= 4.0))
            .map(|(cell, sigmas)| (cell, (-0.5 * sigmas * sigmas).exp()))
        };
        let is_in_view = |point: &Point| point.iter().all(|place| (0.0..=1.0).contains(place));
        let mut values = vec![0.0; side * side * joints];
        for (joint, point) in self.joints.iter().enumerate() {
            let Some([x, y]) = point.filter(is_in_view) else {
                continue;
            };
            for (row, height) in bell(y) {
                for (column, share) in bell(x) {
                    values[(row * side + column) * joints + joint] = height * share;
                }
            }
        }
        values
    }
}

/// The network's output for one picture, on the host.
#[derive(Clone, Debug)]
pub struct Heatmaps {
    side: usize,
    /// By joint, row and column.
    pub values: Vec<f32>,
}

impl Heatmaps {
    pub fn unstack(heatmaps: &Tensor) -> Result<Vec<Self>> {
        let [_, joints, side, _] = heatmaps.dims()?;
        let values = heatmaps.to_vec::<f32>()?;
        let each = values.chunks(joints * side * side);
        Ok(each
            .map(|values| Self {
                side,
                values: values.into(),
            })
            .collect())
    }

    /// The mean of these and of the mirrored picture's, turned back.
    pub fn averaged_with(&self, mirrored: &Self, skeleton: &Skeleton) -> Self {
        let mut maps: Vec<_> = mirrored.maps().collect();
        skeleton.swap_sides(&mut maps);
        let rows = maps.into_iter().flat_map(|map| map.chunks(self.side));
        let turned_back = rows.flat_map(|row| row.iter().rev());
        let means = self
            .values
            .iter()
            .zip(turned_back)
            .map(|(a, b)| (a + b) / 2.0);
        Self {
            side: self.side,
            values: means.collect(),
        }
    }

    /// Each map's maximum, moved a quarter of a cell toward its higher neighbours, in the view.
    pub fn peaks(&self) -> Vec<Keypoint> {
        let side = self.side;
        let peak = |map: &[f32]| {
            let best = (0..map.len()).fold(
                0,
                |best, cell| if map[cell] > map[best] { cell } else { best },
            );
            let point = [(best % side, 1), (best / side, side)].map(|(cell, stride)| {
                let has_neighbours = cell > 0 && cell + 1 < side;
                let slope = if has_neighbours {
                    map[best + stride] - map[best - stride]
                } else {
                    0.0
                };
                let shift = if slope == 0.0 {
                    0.0
                } else {
                    0.25_f32.copysign(slope)
                };
                (cell as f32 + 0.5 + shift) / side as f32
            });
            Keypoint {
                point,
                score: map[best],
            }
        };
        self.maps().map(peak).collect()
    }

    fn maps(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks(self.side * self.side)
    }
}

#[cfg(test)]
mod tests {
    use plimsoll::data::Random;
    use plimsoll::{DeviceKind, DeviceOptions};

    use super::*;

    fn perfect(joints: Vec<Option<Point>>) -> Heatmaps {
        let device = Device::open(&DeviceOptions::new(DeviceKind::Cpu).threads(1)).unwrap();
        let stacked = Targets::stack(&[&Targets { side: 32, joints }], &device).unwrap();
        Heatmaps::unstack(&stacked).unwrap().remove(0)
    }

    #[test]
    fn a_target_is_a_gaussian_of_peak_one_and_zero_where_there_is_no_joint() {
        let heatmaps = perfect(vec![
            Some([10.5 / 32.0, 4.5 / 32.0]),
            None,
            Some([1.01, 0.5]),
        ]);
        let maps: Vec<_> = heatmaps.maps().collect();
        assert_eq!(maps[0][4 * 32 + 10], 1.0);
        assert!((maps[0][5 * 32 + 11] - (-1.0_f32).exp()).abs() < 1e-6);
        assert!(maps[1..].concat().iter().all(|&value| value == 0.0));
    }

    #[test]
    fn perfect_heatmaps_decode_to_a_quarter_cell_with_and_without_the_mirror() {
        let (skeleton, mut random) = (Skeleton::mpii(), Random::new(1));
        let joints: Vec<Point> = (0..16)
            .map(|_| [(); 2].map(|()| random.between(0.05, 0.95)))
            .collect();
        let mut mirrored: Vec<_> = joints.iter().map(|&[x, y]| Some([1.0 - x, y])).collect();
        skeleton.swap_sides(&mut mirrored);
        let plain = perfect(joints.iter().copied().map(Some).collect());
        for heatmaps in [plain.averaged_with(&perfect(mirrored), &skeleton), plain] {
            for (found, joint) in heatmaps.peaks().iter().zip(&joints) {
                assert!((0..2).all(|axis| (found.point[axis] - joint[axis]).abs() * 32.0 < 0.251));
                assert!(found.score > 0.77);
            }
        }
    }
}
