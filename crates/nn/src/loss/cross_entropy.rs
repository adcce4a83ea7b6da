use plimsoll_tensor::{Axis, DType, Error, Result, Tensor, follow, locate_errors, ops};

use super::WeightedCrossEntropy;
use crate::math;

/// The mean cross-entropy between `logits`, `[.., classes]`, and `I64` `classes`, `[..]`, or
/// probabilities of the logits' shape.
///
/// The classes run along the **last** axis, where PyTorch has them on axis 1. [`CrossEntropy`] can
/// name another axis, ignore or weight classes and smooth the labels. Logits that could be read either way
/// are an error, unless they have three axes and lie as a `Linear` leaves them.
#[locate_errors]
pub fn cross_entropy(logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
    CrossEntropy::new().mean(logits, classes)
}

/// [`cross_entropy`] with settings. It saves the logits and one number a row, and the gradient
/// takes over the logits' memory unless you still hold them.
///
/// ```
/// use plimsoll::nn::Linear;
/// use plimsoll::{Adam, Device, Layer, Tensor, Trainer, TrainerOptions, loss};
///
/// # fn main() -> plimsoll::Result<()> {
/// # let device = Device::open(&plimsoll::DeviceOptions::new(plimsoll::DeviceKind::Cpu))?;
/// let model = Linear::new(8, 5, &device)?;
/// let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
/// let adam = trainer.optimizer(Adam::new(0.01), &model)?;
/// let x = Tensor::normal(0.0, 1.0, &[2, 3, 8], &device)?;
/// let y = Tensor::from_slice(&[4_i64, 0, -100, 2, -100, -100], &[2, 3], &device)?;
///
/// let ce = loss::CrossEntropy::new().ignore(-100).label_smoothing(0.1);
/// trainer.step(&(x, y), |step, (x, y)| {
///     let losses = ce.each(&model.forward(x)?, y)?;
///     step.minimize(&adam, [("loss", step.masked_mean(&losses, |(_, y)| ce.mask(y))?)])
/// })?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CrossEntropy {
    pub(super) ignored: Option<i64>,
    pub(super) smoothing: f64,
    axis: Option<isize>,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self::new()
    }
}

#[locate_errors]
impl CrossEntropy {
    /// Over the last axis, with no smoothing. No class is ignored, not even PyTorch's -100.
    pub const fn new() -> Self {
        Self {
            ignored: None,
            smoothing: 0.0,
            axis: None,
        }
    }

    /// Items of this class, such as padding, count for nothing.
    #[must_use]
    pub const fn ignore(self, class: i64) -> Self {
        Self {
            ignored: Some(class),
            ..self
        }
    }

    /// Spreads this share of each target, from 0 to 1, evenly over all classes.
    #[must_use]
    pub const fn label_smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// The axis of the logits along which the classes run: 1 for images, as in PyTorch.
    #[must_use]
    pub fn axis(self, axis: impl Axis) -> Self {
        let axis = Some(axis.widened().try_into().unwrap_or(isize::MAX));
        Self { axis, ..self }
    }

    /// Gives each class a weight, from a tensor `[classes]`.
    pub fn weights(self, weights: &Tensor) -> WeightedCrossEntropy {
        let weights = weights.clone();
        WeightedCrossEntropy {
            plain: self,
            weights,
        }
    }

    /// The mean over the items that count, or 0 if all are ignored.
    ///
    /// With an ignored class it divides by a count over the batch, so a trainer keeps the batch
    /// whole. `Step::masked_mean`, as in the example above, lets it be split.
    pub fn mean(&self, logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
        if self.ignored.is_none() {
            return self.each(logits, classes)?.mean();
        }
        let total = self.each(logits, classes)?.sum()?;
        follow::named("cross-entropy's mean over the classes that count", || {
            total / self.mask(classes)?.sum()?.maximum(1.0)
        })
    }

    /// The loss of each item, in the shape of `classes`. It is 0 where the class is ignored.
    pub fn each(&self, logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
        if is_soft(logits, classes) {
            return self.of_probabilities(logits, classes, None);
        }
        let logits = self.classes_last(logits, classes.shape())?;
        ops::cross_entropy(&logits, classes, self.smoothing, self.ignored)
    }

    /// `items` is the shape of the losses.
    pub(super) fn classes_last(&self, logits: &Tensor, items: &[usize]) -> Result<Tensor> {
        let shape = logits.shape();
        if self.axis.is_none() {
            check_reading(logits, items)?;
        }
        let axis = place_of(self.axis.unwrap_or(-1), shape.len())
            .map_err(|error| error.context(format_args!("cross-entropy of logits {shape:?}")))?;
        let mut axes = Vec::from_iter(0..shape.len());
        axes[axis..].rotate_left(1);
        logits.permute(&axes)
    }

    pub(super) fn of_probabilities(
        &self,
        logits: &Tensor,
        target: &Tensor,
        weights: Option<&Tensor>,
    ) -> Result<Tensor> {
        if self.ignored.is_some() || !(0.0..=1.0).contains(&self.smoothing) {
            return Err(Error::Input(format!(
                "cross-entropy with probabilities can ignore no class, and needs label smoothing from 0 to 1, not {self:?}"
            )));
        }
        // Such targets suit any axis.
        if self.axis.is_none() && logits.shape().len() > 2 {
            return Err(misread(logits, target.shape(), EITHER_AXIS));
        }
        let named = Self {
            axis: self.axis.or(Some(-1)),
            ..*self
        };
        let [logits, target] = [
            named.classes_last(logits, &[])?,
            named.classes_last(target, &[])?,
        ];
        let classes = logits.shape()[logits.shape().len() - 1];
        let target =
            math!(target.to_dtype(DType::F32) * (1.0 - self.smoothing) + self.smoothing / classes)?;
        let target = weights.map_or(Ok(target.clone()), |weights| {
            target * checked(weights, classes)
        })?;
        math!(-(target * logits.to_dtype(DType::F32).log_softmax(-1)).sum_axes(&[-1]))
    }

    /// As [`each`](Self::each) of `hidden.linear(weight, None)`, without ever holding all those logits.
    /// `hidden` is `[.., width]`, and `weight`, the output layer's, is `[classes, width]`.
    pub fn each_of_linear(
        &self,
        hidden: &Tensor,
        weight: &Tensor,
        classes: &Tensor,
    ) -> Result<Tensor> {
        if self.axis.is_some_and(|axis| axis != -1) || !(0.0..=1.0).contains(&self.smoothing) {
            return Err(Error::Input(format!(
                "each_of_linear needs the last axis, and label smoothing from 0 to 1, not {self:?}"
            )));
        }
        let losses = ops::linear_cross_entropy(hidden, weight, classes, self.ignored)?;
        if self.smoothing == 0.0 {
            return Ok(losses);
        }
        // Smoothing moves a share of the target from the class's logit to the mean of all.
        let counts = self.mask(classes)?;
        let own = weight.index_select(0, &counts.ne(0)?.if_else(classes, 0)?)?;
        let gap = ((own - weight.mean_over(&[0])?.squeeze(0))? * hidden)?.sum_axes(&[-1])?;
        losses + counts.ne(0)?.if_else((gap * self.smoothing)?, 0.0)
    }

    /// 1 for each item that counts, and 0 for each that is ignored.
    pub fn mask(&self, classes: &Tensor) -> Result<Tensor> {
        let Some(ignored) = self.ignored else {
            return Tensor::ones(classes.shape(), classes.device());
        };
        classes.ne(ignored)?.to_dtype(DType::F32)
    }
}

/// Scores whose classes run along axis 1 or the last, whichever suits the `targets`' shape, with them last.
pub fn with_classes_last(scores: &Tensor, targets: &[usize]) -> Result<Tensor> {
    let axis = match suited_axes(scores.shape(), targets) {
        [true, false] => 1,
        [_, true] if !is_ambiguous(scores, targets) => -1,
        _ => {
            return Err(Error::Shape(format!(
                "the classes of {:?} for targets {targets:?} must run along just one of axis 1 and the last; flatten the items",
                scores.shape()
            )));
        }
    };
    CrossEntropy::new().axis(axis).classes_last(scores, targets)
}

pub(super) fn checked(weights: &Tensor, classes: usize) -> Result<Tensor> {
    match weights.shape() {
        shape if shape == [classes] => Ok(weights.clone()),
        shape => Err(Error::Shape(format!(
            "cross-entropy: there are {classes} classes, but the weights are {shape:?}"
        ))),
    }
}

pub(super) fn is_soft(logits: &Tensor, target: &Tensor) -> bool {
    target.dtype().is_float() && target.shape() == logits.shape()
}

fn place_of(axis: impl Axis, axes: usize) -> Result<usize> {
    axis.among(axes)
}

const EITHER_AXIS: &str =
    "could run along axis 1 or the last; say which with CrossEntropy::new().axis(1) or .axis(-1)";

/// Refuses logits whose classes may run along axis 1, as in PyTorch, when no axis was named.
fn check_reading(logits: &Tensor, classes: &[usize]) -> Result<()> {
    if is_ambiguous(logits, classes) {
        return Err(misread(logits, classes, EITHER_AXIS));
    }
    match suited_axes(logits.shape(), classes) {
        [true, false] => Err(misread(
            logits,
            classes,
            "seem to run along axis 1, but the default is the last; use CrossEntropy::new().axis(1)",
        )),
        _ => Ok(()),
    }
}

pub(super) fn is_ambiguous(logits: &Tensor, classes: &[usize]) -> bool {
    suited_axes(logits.shape(), classes) == [true; 2] && may_be_channels(logits)
}

/// Whether targets of this shape suit classes along axis 1, and along the last.
fn suited_axes(logits: &[usize], classes: &[usize]) -> [bool; 2] {
    match logits {
        [samples, _, rest @ ..] => [
            classes.split_first() == Some((samples, rest)),
            logits[..logits.len() - 1] == *classes,
        ],
        _ => [false; 2],
    }
}

/// Logits of three axes may be a language model's, whose length can equal its vocabulary. Those have the
/// last axis innermost, unlike what a convolution or a transpose for PyTorch's sake gives.
fn may_be_channels(logits: &Tensor) -> bool {
    logits.shape().len() >= 4 || matches!(logits.raw().layout().strides(), [_, 1, (2..)])
}

fn misread(logits: &Tensor, classes: &[usize], problem: &str) -> Error {
    Error::Shape(format!(
        "cross-entropy: the classes of logits {:?} for targets {classes:?} {problem}",
        logits.shape()
    ))
}
