//! Cross-entropy of logits and classes.

use plimsoll_cpu::{Cpu, CrossEntropy};

use crate::tensor::{Call, is_composing, through_twin};
use crate::{
    Axes, CpuLaunch, CudaLaunch, DType, Error, Indices, Layout, Op, Order, Plan, RawTensor, Result,
    Tensor, Tile,
};

const NAME: &str = "cross-entropy";

/// The loss of each row of logits, `[.., classes]`, given its class.
pub fn cross_entropy(
    logits: &Tensor,
    classes: &Tensor,
    smoothing: f64,
    ignored: Option<i64>,
) -> Result<Tensor> {
    let call = Call::new(NAME, &[logits, classes], &(smoothing, ignored), |shapes| {
        (0..shapes[1].len()).fold(Axes::whole(), |axes, axis| {
            axes.independent(&[Some(axis); 2], axis)
        })
    });
    let len = match logits.shape().split_last() {
        Some((&len, items)) if items == classes.shape() && len > 0 => len,
        _ => {
            return Err(Error::Shape(format!(
                "{NAME}: expected logits [.., classes] and a class for each of their rows, but got {:?} and {:?}",
                logits.shape(),
                classes.shape()
            )));
        }
    };
    let logits = in_rows(logits)?;
    classes.raw().check_indices(len, ignored).map_err(|error| {
        // PyTorch ignores -100 unasked, so its users meet this first.
        match matches!(error, Error::Input(_)) && classes.dtype() == DType::I64 && ignored.is_none()
        {
            true => error.context(NAME).advise(
                "fix",
                "to leave out padding, use CrossEntropy::new().ignore(class)",
            ),
            false => error.context(NAME),
        }
    })?;
    let (classes, shape) = (in_rows(classes)?, [classes.numel(), len]);
    let loss = CrossEntropy {
        shape,
        smoothing: smoothing as f32,
        ignored,
    };
    let [losses, log_sums] = logits
        .device()
        .apply(Losses(loss), &[classes.raw(), logits.raw()])?;
    call.gives(losses, move |g, to| {
        if is_composing() {
            return through_twin(g, to, &[&logits], &|logits| {
                twin(&logits[0], &classes, smoothing, ignored)
            });
        }
        let found = gradient(
            loss,
            logits.into_raw(),
            [classes.raw(), &log_sums, in_rows(&g)?.raw()],
        );
        to.give(0, |_| found.map(Tensor::from_raw))
    })
}

fn in_rows(tensor: &Tensor) -> Result<Tensor> {
    Ok(tensor.lying_as(
        tensor
            .raw()
            .dense_in(&Order::row_major(tensor.shape().len()))?,
    ))
}

fn twin(logits: &Tensor, classes: &Tensor, smoothing: f64, ignored: Option<i64>) -> Result<Tensor> {
    let (axis, is_ignored) = (classes.shape().len(), classes.eq(ignored.unwrap_or(-1))?);
    // An ignored row may hold anything.
    let logs = match ignored {
        Some(_) => logits
            .masked_fill(&is_ignored.unsqueeze(axis)?, 0)?
            .log_softmax(axis)?,
        None => logits.log_softmax(axis)?,
    };
    let mut likelihood =
        logs.picked(axis, &classes.masked_fill(&is_ignored, 0)?.unsqueeze(axis)?)?;
    if smoothing > 0.0 {
        likelihood = ((likelihood * (1.0 - smoothing))? + logs.mean_of(&[axis])? * smoothing)?;
    }
    (-likelihood.reshape(classes.shape())?)?.masked_fill(&is_ignored, 0)
}

/// In the logits' place, if nothing else holds them.
fn gradient(
    loss: CrossEntropy,
    mut logits: RawTensor,
    [classes, log_sums, dy]: [&RawTensor; 3],
) -> Result<RawTensor> {
    let (device, in_place, layout) = (dy.device(), logits.is_exclusive(), logits.layout().clone());
    let op = Gradient { loss, in_place };
    if !in_place {
        return device
            .apply(op, &[classes, log_sums, dy, &logits])
            .map(|[result]| result);
    }
    device.update(op, &[classes, log_sums, dy], &mut [&mut logits])?;
    Ok(logits.with_layout(layout))
}

/// The rows, of which a tensor that is not like the logits has one number each.
fn row_indices(
    layouts: &[Layout],
    loss: CrossEntropy,
    is_like_logits: fn(usize) -> bool,
) -> Indices {
    let [rows, len] = loss.shape;
    Indices::over_arrays(layouts, |place| {
        [rows, if is_like_logits(place) { len } else { 1 }]
    })
    .along_all(0)
}

#[derive(Debug)]
struct Losses(CrossEntropy);

impl Op for Losses {
    fn name(&self) -> &'static str {
        NAME
    }

    fn takes(&self, place: usize, dtype: DType) -> bool {
        place == 0 || dtype.is_float()
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        if !(0.0..=1.0).contains(&self.0.smoothing) {
            return Err(Error::Input(format!(
                "label smoothing must be from 0 to 1, not {}",
                self.0.smoothing
            )));
        }
        let each = Layout::row_major(DType::F32, layouts[0].shape())?;
        Ok(Plan::new([each.clone(), each]).flops([12, layouts[1].count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        row_indices(layouts, self.0, |place| place == 1)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self(CrossEntropy {
            shape: tile.dims(1),
            ..self.0
        })))
    }

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        cpu.rows_scratch(self.0.shape, layouts[1].dtype().is_half())
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (classes, logits) = (launch.input(0).of(), launch.input(1).floats());
        let (outputs, cpu) = (launch.outputs(), launch.cpu);
        cpu.cross_entropy(&self.0, logits, classes, outputs, launch.scratch);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, losses) = (launch.gpu, launch.outputs[0]);
        let spans = [launch.inputs[1], launch.inputs[0], launch.outputs[1]];
        Ok(gpu.cross_entropy(&self.0, spans, None, losses)?)
    }
}

/// The logits come fourth, as an input or as the tensor to update.
#[derive(Debug)]
struct Gradient {
    loss: CrossEntropy,
    in_place: bool,
}

impl Op for Gradient {
    fn name(&self) -> &'static str {
        "cross-entropy gradient"
    }

    fn takes(&self, _: usize, _: DType) -> bool {
        true
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let output = Layout::row_major(layouts[3].dtype(), layouts[3].shape())?;
        Ok(Plan::one(output, self.in_place).flops([12, layouts[3].count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        row_indices(layouts, self.loss, |place| place >= 3)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let loss = CrossEntropy {
            shape: tile.dims(3),
            ..self.loss
        };
        Some(Box::new(Self { loss, ..*self }))
    }

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        cpu.rows_scratch(self.loss.shape, layouts[3].dtype().is_half())
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let logits = (!self.in_place).then(|| launch.input(3).floats());
        let (classes, each) = (launch.input(0).of(), [launch.inputs[1], launch.inputs[2]]);
        let ([out], cpu) = (launch.typed_outputs(), launch.cpu);
        let out = out.floats();
        cpu.cross_entropy_gradient(&self.loss, logits, classes, each, out, launch.scratch);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, inputs, out) = (launch.gpu, launch.inputs, launch.outputs[0]);
        let spans = [*inputs.get(3).unwrap_or(&out), inputs[0], inputs[1]];
        Ok(gpu.cross_entropy(&self.loss, spans, Some(inputs[2]), out)?)
    }
}
