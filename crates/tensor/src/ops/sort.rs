//! Sorting along an axis. The kernels find places, and a lookup gives the values their gradient.

use plimsoll_cpu::Fold;
use plimsoll_cuda::Gpu;

use crate::tensor::Call;
use crate::{
    Axes, Axis, CpuLaunch, CudaLaunch, DType, Indices, Layout, Op, Order, Plan, Result, Tensor,
    Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// The `k` greatest elements along `axis`, greatest first, and their places. Equal ones keep
    /// their order. Unless `k` is 1 it takes 8 bytes for each element while it runs, and 16 on a GPU.
    pub fn topk(&self, k: usize, axis: impl Axis) -> Result<(Self, Self)> {
        self.first_sorted("topk", self.axis("topk", axis)?, true, k)
    }

    /// The elements in order along `axis`, and their places. Equal ones keep their order, and NaN
    /// is the greatest.
    #[doc(alias = "argsort")]
    pub fn sort(&self, axis: impl Axis, descending: bool) -> Result<(Self, Self)> {
        let axis = self.axis("sort", axis)?;
        self.first_sorted("sort", axis, descending, self.shape()[axis])
    }

    fn first_sorted(
        &self,
        name: &str,
        axis: usize,
        descending: bool,
        count: usize,
    ) -> Result<(Self, Self)> {
        self.doing(name, || {
            self.raw().narrow(axis, 0, count)?;
            let places = match (count, descending) {
                (1, true) => self.places_of(Fold::ArgMax, axis)?,
                _ => self.sorted_places(axis, descending, count)?,
            };
            Ok((self.picked(axis, &places)?, places))
        })
    }

    fn sorted_places(&self, axis: usize, descending: bool, wanted: usize) -> Result<Self> {
        let call = Call::new("sort", &[self], &(axis, descending), |shapes| {
            Axes::along(shapes, &[axis])
        });
        let others = (0..self.shape().len()).filter(|&other| other != axis);
        let (order, len) = (Order(others.chain([axis]).collect()), self.shape()[axis]);
        let output = Layout::dense(DType::I64, self.shape(), &order)?;
        let extents = output.extents(axis, &order);
        let op = Sort {
            extents,
            descending,
            wanted,
            output,
        };
        let [places] = self.device().apply(op, &[&self.raw().dense_in(&order)?])?;
        let places = places.known_within(0, len as i64 - 1);
        call.gives_constant(match wanted == len {
            true => places,
            // A view would keep the others alive.
            false => places.narrow(axis, 0, wanted)?.copy_in(&order)?,
        })
    }
}

/// Finds the places of at least the first `wanted` elements of each row.
#[derive(Debug)]
struct Sort {
    extents: [usize; 3],
    descending: bool,
    wanted: usize,
    output: Layout,
}

impl Op for Sort {
    fn name(&self) -> &'static str {
        "sort"
    }

    fn takes(&self, _: usize, _: DType) -> bool {
        true
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.output.clone()]).flops([256, self.output.count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        Indices::of_lanes(layouts, self.extents)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            extents: tile.dims(0),
            output: tile.layouts.last()?.clone(),
            ..*self
        }))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (x, [out], [rows, len, _]) = (
            launch.input(0).values(),
            launch.typed_outputs(),
            self.extents,
        );
        launch
            .cpu
            .sorted_places([rows, len], self.descending, self.wanted, x, out.of());
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(gpu.sort_scratch(self.output.count()))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (gpu, x, out) = (launch.gpu, launch.inputs[0], launch.outputs[0]);
        Ok(gpu.sorted_places(self.extents, self.descending, x, out, launch.scratch)?)
    }
}
