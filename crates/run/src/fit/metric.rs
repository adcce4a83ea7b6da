//! Scores on held-out data. Each is made of totals, so that no batch size, split or rank changes it.

use plimsoll_nn::with_classes_last;
use plimsoll_tensor::{Error, Result, Tensor, follow::read};

type Each<'a> = Box<dyn Fn(&Tensor, &Tensor) -> Result<Tensor> + 'a>;

/// A score of a model's outputs against their targets, over all the held-out data.
///
/// Those for classes take logits with the classes along axis 1 or the last, and `I64` targets. A target
/// that is no class, such as -100 or 255, is left out.
pub struct Metric<'a> {
    pub(super) name: String,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Top(usize),
    Overlap { is_dice: bool, first_class: usize },
    Mean { each: Each<'a>, is_loss: bool },
}

/// What a metric needs of one micro-batch, before it is read.
pub(super) struct Evidence {
    /// The values to average, or for each item its target and then its guesses.
    values: Tensor,
    classes: usize,
}

impl<'a> Metric<'a> {
    /// The share of targets whose class has the highest logit.
    pub fn accuracy() -> Self {
        Self::of("accuracy", Kind::Top(1))
    }

    /// The share whose class is among the `k` highest.
    pub fn top_k(k: usize) -> Self {
        Self::of(format!("top_{k}"), Kind::Top(k))
    }

    /// Intersection over union: the mean over the classes, from `first_class` on, that occur or are predicted.
    /// A `first_class` of 1 leaves out a background.
    pub fn iou(first_class: usize) -> Self {
        Self::of(
            "iou",
            Kind::Overlap {
                is_dice: false,
                first_class,
            },
        )
    }

    /// The Dice coefficient, likewise.
    pub fn dice(first_class: usize) -> Self {
        Self::of(
            "dice",
            Kind::Overlap {
                is_dice: true,
                first_class,
            },
        )
    }

    /// The mean of what `each` gives for outputs and targets, such as `loss::each::mse`. Lower is better.
    pub fn loss(name: &str, each: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + 'a) -> Self {
        Self::of(
            name,
            Kind::Mean {
                each: Box::new(each),
                is_loss: true,
            },
        )
    }

    /// The same, where higher is better.
    pub fn score(name: &str, each: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + 'a) -> Self {
        Self::of(
            name,
            Kind::Mean {
                each: Box::new(each),
                is_loss: false,
            },
        )
    }

    fn of(name: impl Into<String>, kind: Kind<'a>) -> Self {
        Self {
            name: name.into(),
            kind,
        }
    }

    pub(super) fn is_better(&self, value: f64, than: f64) -> bool {
        match self.kind {
            Kind::Mean { is_loss: true, .. } => value < than,
            _ => value > than,
        }
    }

    pub(super) fn in_words(&self, value: f64) -> String {
        match self.kind {
            Kind::Top(1) => format!("{:.2}% right", 100.0 * value),
            Kind::Top(k) => format!("{:.2}% in the top {k}", 100.0 * value),
            _ => format!("{} {value:.4}", self.name),
        }
    }

    pub(super) fn evidence(&self, outputs: &Tensor, targets: &Tensor) -> Result<Evidence> {
        let guesses = match &self.kind {
            Kind::Top(k) => *k,
            Kind::Overlap { .. } => 1,
            Kind::Mean { each, .. } => {
                let values = each(outputs, targets)?;
                if values.shape().is_empty() || values.shape().first() != outputs.shape().first() {
                    return Err(Error::Shape(format!(
                        "it needs values for each sample, not {:?}; take no mean",
                        values.shape()
                    )));
                }
                return Ok(Evidence { values, classes: 0 });
            }
        };
        let logits = with_classes_last(outputs, targets.shape())?;
        let classes = logits.shape()[targets.shape().len()];
        if classes < 2 || guesses == 0 || targets.dtype().is_float() {
            return Err(Error::Input("it needs a logit for each of at least 2 classes, whole numbers as targets, and at least one guess".into()));
        }
        let guesses = match guesses {
            1 => logits.argmax(-1)?.unsqueeze(-1)?,
            _ => logits.topk(guesses.min(classes), -1)?.1,
        };
        Ok(Evidence {
            values: Tensor::concat(&[targets.unsqueeze(-1)?, guesses], -1)?,
            classes,
        })
    }

    /// A sum and its count, or for each class the hits, and the guesses and targets together.
    pub(super) fn totals(
        &self,
        &Evidence {
            ref values,
            classes,
        }: &Evidence,
    ) -> Result<Vec<f64>> {
        let (values, is_by_class) = (
            read("a metric", values)?,
            matches!(self.kind, Kind::Overlap { .. }),
        );
        let mut totals = vec![[0.0; 2]; if is_by_class { classes } else { 1 }];
        if let Kind::Mean { .. } = self.kind {
            values.in_pieces(&mut |values: &[f32]| {
                totals[0][0] += values.iter().copied().map(f64::from).sum::<f64>();
                totals[0][1] += values.len() as f64;
                Ok(())
            })?;
            return Ok(totals.into_flattened());
        }
        let width = values.shape()[values.shape().len() - 1];
        values.in_pieces(&mut |items: &[i64]| {
            for item in items
                .chunks(width)
                .filter(|item| (0..classes as i64).contains(&item[0]))
            {
                let own = if is_by_class { item[0] as usize } else { 0 };
                totals[own][0] += f64::from(u8::from(item[1..].contains(&item[0])));
                totals[own][1] += 1.0;
                if is_by_class {
                    totals[item[1] as usize][1] += 1.0;
                }
            }
            Ok(())
        })?;
        Ok(totals.into_flattened())
    }

    /// NaN if nothing counted.
    pub(super) fn value(&self, totals: &[f64]) -> f64 {
        let pairs = totals.as_chunks().0;
        let Kind::Overlap {
            is_dice,
            first_class,
        } = self.kind
        else {
            return pairs.first().map_or(f64::NAN, |[sum, count]| sum / count);
        };
        let present = pairs
            .iter()
            .skip(first_class)
            .filter(|[_, both]| *both > 0.0);
        let shares = Vec::from_iter(present.map(|&[hits, both]| {
            if is_dice {
                2.0 * hits / both
            } else {
                hits / (both - hits)
            }
        }));
        shares.iter().sum::<f64>() / shares.len() as f64
    }
}
