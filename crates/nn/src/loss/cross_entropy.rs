use plimsoll_tensor::{Axis, DType, Error, Result, Tensor, follow, ops};

/// The mean cross-entropy between `logits`, `[.., classes]`, and `I64` `classes`, `[..]`.
///
/// The classes run along the **last** axis, where PyTorch has them on axis 1. [`CrossEntropy`] can
/// name another axis, ignore a class and smooth the labels. Logits that could be read either way
/// are an error, unless they have three axes and lie as a `Linear` leaves them.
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
    ignored: Option<i64>,
    smoothing: f64,
    axis: Option<isize>,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self::new()
    }
}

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
        let shape = logits.shape();
        if self.axis.is_none() {
            check_reading(logits, classes.shape())?;
        }
        let axis = place_of(self.axis.unwrap_or(-1), shape.len())
            .map_err(|error| error.context(format_args!("cross-entropy of logits {shape:?}")))?;
        let mut axes = Vec::from_iter(0..shape.len());
        axes[axis..].rotate_left(1);
        ops::cross_entropy(
            &logits.permute(&axes)?,
            classes,
            self.smoothing,
            self.ignored,
        )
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

fn place_of(axis: impl Axis, axes: usize) -> Result<usize> {
    axis.among(axes)
}

/// Refuses logits whose classes may run along axis 1, as in PyTorch, when no axis was named. With three
/// axes that both suit, they may be a language model's, whose length can equal its vocabulary. Those have
/// the last axis innermost, unlike what a convolution or a transpose for PyTorch's sake gives.
fn check_reading(tensor: &Tensor, classes: &[usize]) -> Result<()> {
    let (logits, strides) = (tensor.shape(), tensor.raw().layout().strides());
    let [samples, _, rest @ ..] = logits else {
        return Ok(());
    };
    let suits_last = logits[..logits.len() - 1] == *classes;
    let problem = match (classes.split_first() == Some((samples, rest)), suits_last) {
        (true, true) if logits.len() >= 4 || matches!(strides, [_, 1, (2..)]) => {
            "could run along axis 1 or the last; say which with CrossEntropy::new().axis(1) or .axis(-1)"
        }
        (true, false) => {
            "seem to run along axis 1, but the default is the last; use CrossEntropy::new().axis(1)"
        }
        _ => return Ok(()),
    };
    Err(Error::Shape(format!(
        "cross-entropy: the classes of logits {logits:?} for targets {classes:?} {problem}"
    )))
}
