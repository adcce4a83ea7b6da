//! Running totals along an axis: `y[i] = factors[i] * y[i - 1] + terms[i]`. The gradient of one is another.

use crate::tensor::Call;
use crate::{
    Axes, Axis, CpuLaunch, CudaLaunch, DType, Indices, Layout, Linear, Op, Plan, Result, Tensor,
    Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// The running sum along `axis`.
    pub fn cumsum(&self, axis: impl Axis) -> Result<Self> {
        scan(None, Some(self), self.axis("cumsum", axis)?, false)
    }

    /// The running product along `axis`.
    pub fn cumprod(&self, axis: impl Axis) -> Result<Self> {
        scan(Some(self), None, self.axis("cumprod", axis)?, false)
    }

    /// Each element gives way to the one before it, or to the one after it. `edge` comes in.
    fn shifted(&self, axis: usize, takes_next: bool, edge: f64) -> Result<Self> {
        let margins = [!takes_next, takes_next].map(usize::from);
        self.padded_with(axis, margins, edge)?
            .narrow(axis, margins[1], self.shape()[axis])
    }
}

/// It starts from 1 where there are no terms, and otherwise from 0.
fn scan(
    factors: Option<&Tensor>,
    terms: Option<&Tensor>,
    axis: usize,
    from_end: bool,
) -> Result<Tensor> {
    let (inputs, has) = (
        Vec::from_iter(factors.into_iter().chain(terms)),
        [factors.is_some(), terms.is_some()],
    );
    let (x, order) = (inputs[0], inputs[0].raw().layout().order());
    let output = Layout::dense(x.dtype().of_totals(), x.shape(), &order)?;
    let op = Scan {
        extents: output.extents(axis, &order),
        from_end,
        has,
        output,
    };
    let call = Call::new(op.name(), &inputs, &(axis, from_end), |shapes| {
        Axes::along(shapes, &[axis]).linear(if has[0] {
            Linear::Never
        } else {
            Linear::Jointly
        })
    });
    let dense = inputs
        .iter()
        .map(|input| input.raw().dense_in(&order))
        .collect::<Result<Vec<_>>>()?;
    let [totals] = x.device().apply(op, &Vec::from_iter(&dense))?;
    let saved = factors.map(|factors| (factors.clone(), totals.clone()));
    call.gives(totals, move |g, to| {
        let Some((factors, totals)) = saved else {
            return to.give(0, |_| scan(None, Some(&g), axis, !from_end));
        };
        // Nothing is divided, so a factor of zero is no special case.
        let by_totals = scan(
            Some(&factors.shifted(axis, !from_end, 0.0)?),
            Some(&g),
            axis,
            !from_end,
        )?;
        let totals = Tensor::at(to.node(), totals);
        to.give(0, |_| {
            &by_totals * totals.shifted(axis, from_end, f64::from(!has[1]))
        })?;
        to.give(1, |_| Ok(by_totals))
    })
}

/// Runs along the middle one of three dense axes.
#[derive(Debug)]
struct Scan {
    extents: [usize; 3],
    from_end: bool,
    /// Whether it has factors, and terms.
    has: [bool; 2],
    output: Layout,
}

impl Scan {
    fn inputs<T>(&self, input: impl Fn(usize) -> T) -> [Option<T>; 2] {
        [
            self.has[0].then(|| input(0)),
            self.has[1].then(|| input(self.has[0].into())),
        ]
    }
}

impl Op for Scan {
    fn name(&self) -> &'static str {
        if self.has[0] { "cumprod" } else { "cumsum" }
    }

    fn takes(&self, _: usize, _: DType) -> bool {
        true
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([self.output.clone()]))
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
        let (inputs, [out]) = (
            self.inputs(|place| launch.input(place).values()),
            launch.typed_outputs(),
        );
        launch
            .cpu
            .scan(self.extents, self.from_end, inputs, out.values());
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let inputs = self.inputs(|place| launch.inputs[place]);
        Ok(launch
            .gpu
            .scan(self.extents, self.from_end, inputs, launch.outputs[0])?)
    }
}
