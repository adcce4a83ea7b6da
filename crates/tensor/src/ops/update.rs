use crate::{
    CpuLaunch, CudaLaunch, Descent, ElementsMut, Error, Indices, Layout, Op, Plan, RawTensor,
    Result, Staging,
};

impl RawTensor {
    /// One update of several parameters on one device. For each gradient, `targets` has a weight
    /// and its state, all dense in the gradient's order. It needs no memory where the targets are
    /// exclusive, and `staging` was made for them.
    pub fn descend(
        descent: Descent,
        gradients: &[&Self],
        targets: &mut [&mut Self],
        staging: &mut Staging,
    ) -> Result<()> {
        assert_eq!(gradients.len() * descent.targets(), targets.len());
        let Some(device) = gradients.first().map(|first| first.device()) else {
            return Ok(());
        };
        if !staging.serves(device) {
            return device.update(Update(descent), gradients, targets);
        }
        let mut parameters = gradients.iter().zip(targets.chunks_mut(descent.targets()));
        parameters.try_for_each(|(&gradient, targets)| {
            staging.update(Update(descent), &[gradient], targets)
        })
    }
}

#[derive(Debug)]
struct Update(Descent);

impl Op for Update {
    fn name(&self) -> &'static str {
        "the optimizer's update"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let (gradients, targets) = layouts.split_at(layouts.len() / (1 + self.0.targets()));
        for (gradient, targets) in gradients.iter().zip(targets.chunks(self.0.targets())) {
            let (shape, order) = (targets[0].shape(), targets[0].order());
            let lies_alike =
                |layout: &Layout| layout.shape() == shape && layout.is_dense_in(&order);
            if !(lies_alike(gradient) && targets.iter().all(lies_alike)) {
                return Err(Error::Shape(format!(
                    "the gradient and state must lie as the weight {shape:?} does"
                )));
            }
        }
        Ok(Plan::new([]).flops([4, targets.iter().map(Layout::count).sum()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        match layouts.len() == 1 + self.0.targets() {
            true => Indices::over_arrays(layouts, |_| [layouts[0].count()]).along_all(0),
            // Several parameters share a launch only when all are in memory.
            false => Indices::over(layouts),
        }
    }

    fn launch_cpu(&self, launch: CpuLaunch<'_>) {
        let mut targets: Vec<_> = launch.outputs.into_iter().map(ElementsMut::of).collect();
        for (gradient, targets) in launch
            .inputs
            .iter()
            .zip(targets.chunks_mut(self.0.targets()))
        {
            launch.cpu.descend(&self.0, gradient, targets);
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        Ok(launch.gpu.descend(&self.0, launch.inputs, launch.outputs)?)
    }
}
