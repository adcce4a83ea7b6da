//! The one tensor that users hold.

pub mod accumulation;
mod axis;
mod backward;
mod call;
mod display;
mod grad;
mod graph;
mod operand;
mod origin;
mod size;

use std::fmt;
use std::sync::Arc;

pub(crate) use axis::index_range;
pub use axis::{Axis, Position};
pub use backward::Gradients;
pub(crate) use call::{Call, shapes_of};
pub use grad::{GradOptions, grad};
pub(crate) use graph::{Flow, Node, Note, is_composing, through_twin};
pub use operand::Operand;
pub(crate) use operand::Placed;
use origin::Origin;
pub use origin::check_teaches;
pub use size::{Sides, Size2d, Size3d};

use crate::follow::{self, Contents, Mark, Signature};
use crate::{DType, Device, Element, Error, RawTensor, Result};

/// An immutable array of numbers on a device. Cloning is cheap, and views share storage.
///
/// Shapes read as in PyTorch: images are `[samples, channels, height, width]`. A tensor that was
/// computed from [`Parameter`](crate::Parameter)s remembers how, for [`backward`](Self::backward).
#[derive(Clone)]
pub struct Tensor {
    raw: RawTensor,
    node: Option<Arc<Node>>,
    mark: Mark,
    origin: Origin,
}

#[crate::locate_errors]
impl Tensor {
    /// A tensor of row-major values.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize], device: &Device) -> Result<Self> {
        let contents = Contents::Elements(bytemuck::cast_slice(values));
        let call = Call::of("from_slice", &[], &(), || {
            Signature::Upload(shape, contents)
        });
        call.gives_constant(RawTensor::from_slice(device, shape, values)?)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.raw.shape()
    }

    /// The lengths of exactly `N` axes, as in `let [n, c, h, w] = images.dims()?`.
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        self.raw.layout().dims()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.raw.layout().count()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.raw.dtype()
    }

    /// The device that holds the elements.
    pub fn device(&self) -> &Device {
        self.raw.device()
    }

    /// A copy of the values on the host, in row-major order. Any tensor can be read as `f32`,
    /// and a boolean one as `i64`. Reading that would drop more than precision is an error.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        follow::read("to_vec", self)?.to_vec()
    }

    /// The value of a tensor with one element.
    pub fn item(&self) -> Result<f64> {
        if self.raw.layout().count() != 1 {
            return Err(Error::Shape(format!(
                "expected one number, but the shape is {:?}",
                self.shape()
            )));
        }
        let raw = follow::read("item", self)?;
        Ok(match self.dtype() {
            DType::I64 => raw.to_vec::<i64>()?[0] as f64,
            _ => raw.to_vec::<f32>()?[0].into(),
        })
    }

    /// The same values, with no memory of how they were made.
    #[must_use]
    pub fn detach(&self) -> Self {
        Self::from_raw(self.raw.clone())
            .marked(self.mark)
            .with_origin(self.origin.min(Origin::Data))
    }

    /// A tensor with no history. One that is made inside a trainer's closure keeps the batch whole.
    #[doc(hidden)]
    pub fn from_raw(raw: RawTensor) -> Self {
        Self {
            raw,
            node: None,
            mark: Mark::default(),
            origin: Origin::Data,
        }
    }

    #[doc(hidden)]
    pub fn raw(&self) -> &RawTensor {
        &self.raw
    }

    pub(crate) fn into_raw(self) -> RawTensor {
        self.raw
    }

    pub(crate) fn node(&self) -> Option<&Arc<Node>> {
        self.node.as_ref()
    }

    /// The value that a node stands for. A rule keeps its own result without the node, which would be a cycle.
    pub(crate) fn at(node: &Arc<Node>, raw: RawTensor) -> Self {
        Self {
            node: Some(Arc::clone(node)),
            mark: node.note.mark,
            ..Self::from_raw(raw)
        }
    }

    /// This tensor, with the same values in another layout.
    pub(crate) fn lying_as(&self, raw: RawTensor) -> Self {
        let node = self.node.clone();
        Self { raw, node, ..*self }
    }

    /// The same tensor in the standard order, so that an op and its rule share one copy.
    pub(crate) fn standard(&self) -> Result<Self> {
        Ok(self.lying_as(self.raw.standard()?))
    }

    pub(crate) fn mark(&self) -> Mark {
        self.mark
    }

    pub(crate) fn marked(self, mark: Mark) -> Self {
        Self { mark, ..self }
    }

    /// Names an op on this tensor in any error.
    pub(crate) fn doing<T>(&self, op: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        follow::named(op, work)
            .map_err(|error| error.context(format_args!("{op} of {:?}", self.shape())))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Tensor({:?})", self.raw)
    }
}
