use plimsoll_cpu::{Cpu, CrossEntropy};

use crate::{
    CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Order, Plan, RawTensor, Result, rehearsal,
};

/// All that the gradient of a cross-entropy needs.
#[derive(Debug)]
pub struct SavedLogits {
    loss: CrossEntropy,
    logits: RawTensor,
    classes: RawTensor,
    log_sums: RawTensor,
}

impl RawTensor {
    /// The loss of each row of these logits, `[.., classes]`, given its class.
    pub fn cross_entropy(
        &self,
        classes: &Self,
        smoothing: f32,
        ignored: Option<i64>,
    ) -> Result<(Self, SavedLogits)> {
        let len = match self.shape().split_last() {
            Some((&len, items)) if items == classes.shape() && len > 0 => len,
            _ => {
                return Err(Error::Shape(format!(
                    "{NAME}: expected logits [.., classes] and a class for each of their rows, but got {:?} and {:?}",
                    self.shape(),
                    classes.shape()
                )));
            }
        };
        let logits = in_rows(self)?;
        classes.check_indices(len, ignored).map_err(|error| {
            // PyTorch ignores -100 unasked, so its users meet this first.
            match matches!(error, Error::Input(_))
                && classes.dtype() == DType::I64
                && ignored.is_none()
            {
                true => error.context(NAME).advise(
                    "fix",
                    "to leave out padding, use CrossEntropy::new().ignore(class)",
                ),
                false => error.context(NAME),
            }
        })?;
        let classes = in_rows(classes)?;
        let loss = CrossEntropy {
            shape: [classes.layout().count(), len],
            smoothing,
            ignored,
        };
        let [losses, log_sums] = self.device().apply(Losses(loss), &[&classes, &logits])?;
        let saved = SavedLogits {
            loss,
            logits,
            classes,
            log_sums,
        };
        Ok((losses, saved))
    }
}

const NAME: &str = "cross-entropy";

fn in_rows(tensor: &RawTensor) -> Result<RawTensor> {
    tensor.dense_in(&Order::row_major(tensor.shape().len()))
}

impl SavedLogits {
    /// From the gradient of the losses, that of the logits: in their place, if nothing else holds them.
    pub fn into_gradient(mut self, gradient: &RawTensor) -> Result<RawTensor> {
        let (device, in_place) = (gradient.device(), self.logits.is_exclusive());
        let op = Gradient {
            loss: self.loss,
            in_place,
        };
        let [classes, log_sums, dy] = [&self.classes, &self.log_sums, &in_rows(gradient)?];
        if !in_place {
            let [result] = device.apply(op, &[classes, log_sums, dy, &self.logits])?;
            return Ok(result);
        }
        // In a real run a dropped value may be holding the logits, and the result then needs room.
        if let Some(rehearsal) = rehearsal::current() {
            rehearsal.note_op(op.name(), 2 * self.logits.value().bytes());
        }
        device.update(op, &[classes, log_sums, dy], &mut [&mut self.logits])?;
        Ok(self.logits.unnamed())
    }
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

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        cpu.rows_scratch(self.0.shape, layouts[1].dtype().is_half())
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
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
        let outputs = Vec::from_iter((!self.in_place).then_some(output));
        Ok(Plan::new(outputs).flops([12, layouts[3].count()]))
    }

    fn cpu_scratch(&self, cpu: &Cpu, layouts: &[Layout]) -> usize {
        cpu.rows_scratch(self.loss.shape, layouts[3].dtype().is_half())
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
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
