//! Dropout.

use super::create::{drawn_in, drawn_indices};
use crate::random_stream::next_draw;
use crate::tensor::Call;
use crate::{CpuLaunch, CudaLaunch, Draw, Error, Indices, Layout, Op, Plan, Result, Tensor, Tile};

#[crate::locate_errors]
impl Tensor {
    /// Zeroes each element with this probability and scales the rest to keep the mean, in any mode.
    /// The numbers are keyed as for [`normal`](Self::normal), so no mask is stored.
    pub fn dropout(&self, probability: f64) -> Result<Self> {
        self.dropped(probability, next_draw(self.shape()), false)
    }

    /// With `is_repeat`, the numbers are those of an earlier call, as in a rule.
    pub(super) fn dropped(&self, probability: f64, earlier: Draw, is_repeat: bool) -> Result<Self> {
        let call = Call::elementwise("dropout", &[self], &(probability, earlier.key));
        let draw = call.locate(earlier, self.shape());
        if is_repeat && draw != earlier {
            call.couple();
        }
        let op = Dropout {
            probability: probability as f32,
            draw,
        };
        let [kept] = self.device().apply(op, &[&self.raw().standard()?])?;
        call.gives_one(kept, move |g, _| g.dropped(probability, draw, true))
    }
}

#[derive(Debug)]
struct Dropout {
    probability: f32,
    draw: Draw,
}

impl Op for Dropout {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        if !(0.0..=1.0).contains(&self.probability) {
            return Err(Error::Input(format!(
                "the probability must be from 0 to 1, not {}",
                self.probability
            )));
        }
        Ok(Plan::new([Layout::standard(
            layouts[0].dtype(),
            layouts[0].shape(),
        )?]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        drawn_indices(layouts, self.draw)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            draw: drawn_in(tile, self.draw),
            ..*self
        }))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.typed_outputs();
        let (x, out) = (launch.input(0).floats(), out.floats());
        launch.cpu.dropout(self.probability, self.draw, x, out);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (x, out) = (launch.inputs[0], launch.outputs[0]);
        Ok(launch.gpu.dropout(self.probability, self.draw, x, out)?)
    }
}
