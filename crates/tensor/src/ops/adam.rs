use plimsoll_cuda::AdamState;

use crate::{
    AdamStep, CpuLaunch, CudaLaunch, ElementsMut, Error, Layout, Op, Plan, RawTensor, Result,
    Staging,
};

impl RawTensor {
    /// One Adam update of several parameters on one device. For each gradient, `states` has a
    /// weight and its two moments, and the four must be dense in the same order. It needs no memory
    /// where those that change are exclusive, and `staging` was made for them.
    pub fn adam(
        step: AdamStep,
        gradients: &[&Self],
        states: &mut [[&mut Self; 3]],
        staging: &mut Staging,
    ) -> Result<()> {
        assert_eq!(gradients.len(), states.len(), "each gradient needs a state");
        let Some(device) = gradients.first().map(|first| first.device()) else {
            return Ok(());
        };
        if !staging.serves(device) {
            return device.update(Adam(step), gradients, states.as_flattened_mut());
        }
        let mut parameters = gradients.iter().zip(states);
        parameters.try_for_each(|(&gradient, state)| staging.update(Adam(step), &[gradient], state))
    }
}

#[derive(Debug)]
struct Adam(AdamStep);

impl Op for Adam {
    fn name(&self) -> &'static str {
        "Adam"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let (gradients, states) = layouts.split_at(layouts.len() / 4);
        for (gradient, state) in gradients.iter().zip(states.chunks(3)) {
            let (shape, order) = (state[0].shape(), state[0].order());
            let lies_alike =
                |layout: &Layout| layout.shape() == shape && layout.is_dense_in(&order);
            if !(lies_alike(gradient) && state.iter().all(lies_alike)) {
                return Err(Error::Shape(format!(
                    "the gradient and moments must lie as the weight {shape:?} does"
                )));
            }
        }
        Ok(Plan::new([]).flops([12, gradients.iter().map(Layout::count).sum()]))
    }

    fn launch_cpu(&self, launch: CpuLaunch<'_>) {
        let mut states: Vec<_> = launch.outputs.into_iter().map(ElementsMut::of).collect();
        for (gradient, [weight, mean, square]) in launch.inputs.iter().zip(states.as_chunks_mut().0)
        {
            launch.cpu.adam(&self.0, gradient, weight, mean, square);
        }
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let parameters: Vec<_> = (launch.inputs.iter().zip(launch.outputs.as_chunks().0))
            .map(|(&gradient, &[weight, mean, square])| AdamState {
                gradient,
                weight,
                mean,
                square,
            })
            .collect();
        Ok(launch.gpu.adam(&self.0, &parameters)?)
    }
}
