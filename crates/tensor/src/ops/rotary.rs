//! Turning pairs of a head's elements through angles that follow the token's position.

use std::ops::Range;

use plimsoll_cpu::Rotate;

use crate::tensor::Call;
use crate::{
    Axes, CpuLaunch, CudaLaunch, Device, Error, Index, Indices, Layout, Linear, Op, Order, Plan,
    Result, Tensor,
};

/// The angles by which `nn::Rotary` turns the tokens at some positions.
#[derive(Clone, Debug)]
pub struct Rotation {
    /// For each position its cosines, and then its sines.
    table: Tensor,
}

impl Rotation {
    #[doc(hidden)]
    pub fn new(frequencies: &[f32], positions: Range<usize>, device: &Device) -> Result<Self> {
        let places = Tensor::counting(positions.start as i64, 1, positions.len(), device)?;
        let angles =
            (places.unsqueeze(1)? * Tensor::from_slice(frequencies, &[frequencies.len()], device))?;
        Ok(Self {
            table: Tensor::concat(&[angles.cos()?, angles.sin()?], 1)?,
        })
    }

    /// Turns queries or keys, `[batch, heads, length, width]`.
    pub fn apply(&self, heads: &Tensor) -> Result<Tensor> {
        if !matches!(heads.shape(), [_, _, rest @ ..] if rest == self.table.shape()) {
            let [len, width] = self.table.dims()?;
            return Err(Error::Shape(format!(
                "rotary: expected [batch, heads, {len}, {width}], but got {:?}",
                heads.shape()
            )));
        }
        self.clone().turn(heads, false)
    }

    fn turn(self, heads: &Tensor, is_inverse: bool) -> Result<Tensor> {
        let call = Call::new("rotary", &[heads, &self.table], &is_inverse, |shapes| {
            Axes::along(shapes, &[3]).linear(Linear::InOneOf(1))
        });
        let tokens = heads
            .raw()
            .permute(&HEADS_JOINED)?
            .dense_in(&Order::row_major(4))?;
        let table = self.table.raw().dense_in(&Order::row_major(2))?;
        let [turned] = heads
            .device()
            .apply(Turn { is_inverse }, &[&tokens, &table])?;
        call.gives_one(turned.permute(&HEADS_JOINED)?, move |g, _| {
            self.turn(&g, !is_inverse)
        })
    }
}

/// Heads lie so when they come from a `Linear`, and when attention makes their gradients.
const HEADS_JOINED: [usize; 4] = [0, 2, 1, 3];

/// Its inputs are `[batch, length, heads, width]` and the table.
#[derive(Debug)]
struct Turn {
    is_inverse: bool,
}

impl Turn {
    fn geometry(&self, layouts: &[Layout]) -> Rotate {
        Rotate {
            shape: std::array::from_fn(|axis| layouts[0].shape()[axis]),
            is_inverse: self.is_inverse,
        }
    }
}

impl Op for Turn {
    fn name(&self) -> &'static str {
        "rotary"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let output = Layout::row_major(layouts[0].dtype(), layouts[0].shape())?;
        Ok(Plan::new([output]).flops([3, layouts[0].count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let along = |axis| Index::independent(layouts[0].shape()[axis]).along([0, 2], axis);
        Indices::over(layouts)
            .with(along(0))
            .with(along(1).along([1], 0))
            .with(along(2))
    }

    fn needs_f32(&self, place: usize, is_on_gpu: bool) -> bool {
        place == 1 && !is_on_gpu
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], heads) = (launch.typed_outputs(), launch.input(0).floats());
        (launch.cpu).rotate(
            &self.geometry(launch.layouts),
            heads,
            launch.inputs[1],
            out.floats(),
        );
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, inputs) = (launch.gpu, launch.inputs);
        Ok(gpu.rotate(
            &self.geometry(launch.layouts),
            inputs[0],
            inputs[1],
            launch.outputs[0],
        )?)
    }
}
