use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::census::Census;
use crate::follow::Mark;
use crate::tensor::{Node, Note};
use crate::{DType, Error, Label, Order, RawTensor, Result, Tensor, Transaction, Usage, lock};

/// A shared cell that holds a trainable tensor. Clones are the same parameter, which ties weights.
#[derive(Clone)]
pub struct Parameter(Arc<Cell>);

static CELLS: Census<Cell> = Census::new();

struct Cell {
    value: Mutex<RawTensor>,
    node: Arc<Node>,
    label: Label,
    uses: AtomicU64,
    is_frozen: AtomicBool,
}

impl Parameter {
    /// A parameter that starts from this value. It is held in `f32`.
    pub fn new(value: &Tensor) -> Result<Self> {
        let value = kept(value.raw())?;
        Ok(Self(CELLS.add(Cell {
            node: Node::leaf(Note::of_parameter(&value)),
            value: Mutex::new(value),
            label: Label::default(),
            uses: AtomicU64::new(0),
            is_frozen: AtomicBool::new(false),
        })))
    }

    /// The present value, through which gradients reach this parameter unless it is frozen. Later
    /// updates leave the returned tensor as it is.
    pub fn tensor(&self) -> Tensor {
        self.0.uses.fetch_add(1, Ordering::Relaxed);
        let name = format!("parameter {}", self.0.label.path());
        let value = self.value().named(name.trim_end());
        let tensor = match self.is_frozen() {
            true => Tensor::from_raw(value),
            false => Tensor::at(&self.0.node, value),
        };
        tensor.marked(Mark::WEIGHT)
    }

    /// Whether `Module::freeze` has taken this parameter out of training.
    pub fn is_frozen(&self) -> bool {
        self.0.is_frozen.load(Ordering::Relaxed)
    }

    #[doc(hidden)]
    pub fn set_frozen(&self, is_frozen: bool) {
        self.0.is_frozen.store(is_frozen, Ordering::Relaxed);
    }

    /// The length of each axis.
    pub fn shape(&self) -> Vec<usize> {
        lock(&self.0.value).shape().to_vec()
    }

    /// Replaces the value with one of the same shape on the same device. Inside a trainer's closure
    /// this is an error.
    pub fn set(&self, value: &Tensor) -> Result<()> {
        Transaction::forbid("set a parameter")?;
        let mut present = lock(&self.0.value);
        let (path, new) = (self.0.label.path(), value.raw());
        let mismatch = || format!("cannot set parameter {path}, {:?}, to {new:?}", *present);
        if new.shape() != present.shape() {
            return Err(Error::Shape(mismatch()));
        }
        if new.device() != present.device() {
            return Err(Error::Device(mismatch()));
        }
        *present = kept(new)?;
        Ok(())
    }

    /// With several ranks: every parameter and buffer in the process, oldest first.
    #[doc(hidden)]
    pub fn alive() -> Vec<Self> {
        CELLS.alive().into_iter().map(Self).collect()
    }

    /// Tells parameters apart; clones have the same one.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.0.node.id
    }

    #[doc(hidden)]
    pub fn label(&self) -> &Label {
        &self.0.label
    }

    /// How often [`tensor`](Self::tensor) has been called.
    #[doc(hidden)]
    pub fn uses(&self) -> u64 {
        self.0.uses.load(Ordering::Relaxed)
    }

    /// The present value, without counting as a use.
    #[doc(hidden)]
    pub fn value(&self) -> RawTensor {
        lock(&self.0.value).clone()
    }

    /// The cell's own handle, which is dense in the standard order, for optimizers to update.
    #[doc(hidden)]
    pub fn lock_value(&self) -> MutexGuard<'_, RawTensor> {
        lock(&self.0.value)
    }
}

fn kept(value: &RawTensor) -> Result<RawTensor> {
    if !value.dtype().is_float() {
        return Err(Error::Input(format!(
            "a parameter or buffer must be floating-point, not {value:?}; convert it with to_dtype"
        )));
    }
    let order = Order::standard(value.shape().len());
    value.to_dtype(DType::F32)?.kept_as(Usage::Weights, &order)
}

impl fmt::Debug for Parameter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Parameter({:?})", *lock(&self.0.value))
    }
}
