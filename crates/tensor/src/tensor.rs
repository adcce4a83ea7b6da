mod call;
mod origin;

use std::fmt;
use std::sync::Arc;

use crate::{DType, Device, Distribution, Element, Error, Order, RawTensor, Result};

use crate::context::{is_recording, next_draw};
use crate::follow::{self, Contents, Mark, Signature};
use crate::graph::{Edge, Node, Rule};

pub(crate) use call::{Call, shapes_of};
pub(crate) use origin::Origin;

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

impl Tensor {
    /// A tensor of row-major values.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize], device: &Device) -> Result<Self> {
        let contents = Contents::Elements(bytemuck::cast_slice(values));
        let call = Call::of("from_slice", &[], &(), || {
            Signature::Upload(shape, contents)
        });
        call.gives(RawTensor::from_slice(device, shape, values)?, [])
    }

    /// A tensor with one value everywhere.
    pub fn full(value: f64, shape: &[usize], device: &Device) -> Result<Self> {
        let call = Call::of("full", &[], &(), || Signature::Broadcast(shape)).literal();
        let (order, value) = (Order::standard(shape.len()), call.number(value) as f32);
        call.gives(RawTensor::full(device, shape, &order, value)?, [])
    }

    /// A tensor of zeros.
    pub fn zeros(shape: &[usize], device: &Device) -> Result<Self> {
        Self::full(0.0, shape, device)
    }

    /// A tensor of ones.
    pub fn ones(shape: &[usize], device: &Device) -> Result<Self> {
        Self::full(1.0, shape, device)
    }

    /// Normal random numbers.
    ///
    /// Inside a trainer's step they are the same however the batch is split, and however often it
    /// is tried.
    pub fn normal(mean: f64, std: f64, shape: &[usize], device: &Device) -> Result<Self> {
        Self::random(
            Distribution::Normal {
                mean: mean as f32,
                std: std as f32,
            },
            shape,
            device,
        )
    }

    /// Random numbers spread evenly from `low` up to `high`, keyed as for [`normal`](Self::normal).
    pub fn uniform(low: f64, high: f64, shape: &[usize], device: &Device) -> Result<Self> {
        Self::random(
            Distribution::Uniform {
                low: low as f32,
                high: high as f32,
            },
            shape,
            device,
        )
    }

    fn random(distribution: Distribution, shape: &[usize], device: &Device) -> Result<Self> {
        let draw = next_draw(shape);
        let call = Call::of("random", &[], &(distribution, draw.key), || {
            Signature::Random(shape)
        });
        let draw = call.locate(draw, shape);
        call.gives(RawTensor::random(device, shape, distribution, draw)?, [])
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

    pub(crate) fn of_parameter(raw: RawTensor, node: &Arc<Node>) -> Self {
        Self {
            node: Some(Arc::clone(node)),
            ..Self::from_raw(raw)
        }
    }

    pub(crate) fn mark(&self) -> Mark {
        self.mark
    }

    pub(crate) fn marked(self, mark: Mark) -> Self {
        Self { mark, ..self }
    }

    /// How a result's gradient becomes this input's. Where the input needs no gradient the rule is
    /// dropped at once, and with it the values that it saved.
    pub(crate) fn rule(
        &self,
        rule: impl FnOnce(&RawTensor) -> Result<RawTensor> + Send + 'static,
    ) -> Option<Edge> {
        self.spending_rule(move |g| rule(&g))
    }

    /// A rule that is given the gradient to keep. An op's last rule can take over its buffer.
    pub(crate) fn spending_rule(
        &self,
        rule: impl FnOnce(RawTensor) -> Result<RawTensor> + Send + 'static,
    ) -> Option<Edge> {
        let input = self.node.as_ref().filter(|_| is_recording())?;
        Some(Edge {
            input: Arc::clone(input),
            rule: Rule::Share(Box::new(rule)),
        })
    }

    /// A [`Rule::Adding`].
    pub(crate) fn adding_rule(
        &self,
        rule: impl FnOnce(RawTensor, Option<RawTensor>) -> Result<RawTensor> + Send + 'static,
    ) -> Option<Edge> {
        let input = self.node.as_ref().filter(|_| is_recording())?;
        Some(Edge {
            input: Arc::clone(input),
            rule: Rule::Adding(Box::new(rule)),
        })
    }

    /// A rule written with this type's own ops, on detached tensors. The op may have broadcast the input.
    pub(crate) fn composed_rule(
        &self,
        rule: impl FnOnce(Self) -> Result<Self> + Send + 'static,
    ) -> Option<Edge> {
        self.broadcast_rule(move |g| rule(Self::from_raw(g)).map(Self::into_raw))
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
