//! A curve of any length in bounded memory.

/// Even, so that they join in pairs.
const MOST_STRETCHES: usize = 400;

/// A curve's points, gathered into stretches of equal count. When there are too many, neighbours
/// join, so a spike stays in sight however long the run.
#[derive(Debug)]
pub(super) struct Curve {
    pub(super) name: String,
    pub(super) stretches: Vec<Stretch>,
    points_per_stretch: u64,
    pub(super) latest: Option<f64>,
    /// The points that cannot be drawn.
    pub(super) not_finite: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    /// The mean of its steps.
    pub(super) step: f64,
    pub(super) least: f64,
    pub(super) mean: f64,
    pub(super) most: f64,
    points: u64,
}

impl Curve {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            stretches: Vec::new(),
            points_per_stretch: 1,
            latest: None,
            not_finite: 0,
        }
    }

    pub(super) fn add(&mut self, step: u64, value: f64) {
        self.latest = Some(value);
        if !value.is_finite() {
            self.not_finite += 1;
            return;
        }
        let point = Stretch {
            step: step as f64,
            least: value,
            mean: value,
            most: value,
            points: 1,
        };
        match self.stretches.last_mut() {
            Some(last) if last.points < self.points_per_stretch => *last = last.joined(point),
            _ => {
                if self.stretches.len() == MOST_STRETCHES {
                    let pairs = self.stretches.as_chunks().0.iter();
                    self.stretches = pairs.map(|&[first, second]| first.joined(second)).collect();
                    self.points_per_stretch *= 2;
                }
                self.stretches.push(point);
            }
        }
    }
}

impl Stretch {
    fn joined(self, next: Self) -> Self {
        let points = self.points + next.points;
        let fraction = next.points as f64 / points as f64;
        let blend = |own: f64, other: f64| own * (1.0 - fraction) + other * fraction;
        Self {
            step: blend(self.step, next.step),
            least: self.least.min(next.least),
            mean: blend(self.mean, next.mean),
            most: self.most.max(next.most),
            points,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_points_take_bounded_room_and_keep_their_spike() {
        let mut curve = Curve::new("loss".into());
        for step in 1..=1_000_000 {
            curve.add(step, if step == 654_321 { 50.0 } else { 1.0 });
        }
        assert!((MOST_STRETCHES / 2..=MOST_STRETCHES).contains(&curve.stretches.len()));
        let spikes = Vec::from_iter(curve.stretches.iter().filter(|part| part.most == 50.0));
        assert_eq!(spikes.len(), 1);
        assert!((spikes[0].step - 654_321.0).abs() < 4096.0 && spikes[0].mean < 1.02);
    }
}
