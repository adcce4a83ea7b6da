use crate::{AdamStep, CpuLaunch, Error, Layout, Op, Plan, RawTensor, Result};

impl RawTensor {
    /// One Adam update of this weight and its two moments. All four tensors must be dense in the
    /// same order. It needs no memory where the three that change are exclusive.
    pub fn adam(
        &mut self,
        step: AdamStep,
        gradient: &Self,
        [mean, square]: &mut [Self; 2],
    ) -> Result<()> {
        gradient
            .device()
            .update(Adam(step), &[gradient], &mut [self, mean, square])
    }
}

#[derive(Debug)]
struct Adam(AdamStep);

impl Op for Adam {
    fn name(&self) -> &'static str {
        "Adam"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let weight = &layouts[1];
        let order = weight.order();
        if !layouts
            .iter()
            .all(|layout| layout.shape() == weight.shape() && layout.is_dense_in(&order))
        {
            return Err(Error::Shape(format!(
                "the gradient and moments must lie as the weight {:?} does",
                weight.shape()
            )));
        }
        Ok(Plan::new([]).flops([12, weight.count()]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [weight, mean, square] = launch.outputs();
        launch
            .cpu
            .adam(&self.0, launch.inputs[0], weight, mean, square);
    }
}
