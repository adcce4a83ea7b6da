use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::registry::Registry;
use crate::follow::Mark;
use crate::tensor::{Node, Note};
use crate::{
    Buffer, DType, Error, Label, Order, RawTensor, Result, Tensor, Transaction, Usage, lock,
};

/// A shared cell that holds a trainable tensor. Clones are the same parameter, which ties weights.
#[derive(Clone)]
pub struct Parameter(Arc<ParameterCell>);

static CELLS: Registry<ParameterCell> = Registry::new();

/// What modules and optimizers know of a parameter.
pub struct ParameterCell {
    value: Mutex<RawTensor>,
    node: Arc<Node>,
    label: Label,
    uses: AtomicU64,
    is_frozen: AtomicBool,
    known: Mutex<Known>,
}

/// What is known of the value until it changes.
#[derive(Default)]
struct Known {
    is_from_file: bool,
    checksum: Option<u32>,
}

impl Parameter {
    /// A parameter that starts from this value. It is held in `f32`, unless `Module::freeze_as` says otherwise.
    pub fn new(value: &Tensor) -> Result<Self> {
        let value = kept(value.raw(), DType::F32)?;
        Ok(Self(CELLS.add(ParameterCell {
            node: Node::leaf(Note::of_parameter(&value)),
            value: Mutex::new(value),
            label: Label::default(),
            uses: AtomicU64::new(0),
            is_frozen: AtomicBool::new(false),
            known: Mutex::default(),
        })))
    }

    /// The present value, through which gradients reach this parameter unless it is frozen. Later
    /// updates leave the returned tensor as it is.
    pub fn tensor(&self) -> Tensor {
        self.0.uses.fetch_add(1, Ordering::Relaxed);
        let name = format!("parameter {}", self.0.label.path());
        let value = self.0.value().named(name.trim_end());
        let tensor = match self.is_frozen() {
            true => Tensor::from_raw(value),
            false => Tensor::at(&self.0.node, value),
        };
        tensor.marked(Mark::WEIGHT)
    }

    #[doc(hidden)]
    pub fn cell(&self) -> &ParameterCell {
        &self.0
    }

    /// Whether `Module::freeze` has taken this parameter out of training.
    pub fn is_frozen(&self) -> bool {
        self.0.is_frozen.load(Ordering::Relaxed)
    }

    /// The length of each axis.
    pub fn shape(&self) -> Vec<usize> {
        lock(&self.0.value).shape().to_vec()
    }

    /// Replaces the value with one of the same shape on the same device, rounded to the type that it is
    /// held in. Inside a trainer's closure this is an error.
    pub fn set(&self, value: &Tensor) -> Result<()> {
        Transaction::forbid("set a parameter")?;
        let mut present = self.0.lock_value();
        let (path, new) = (self.0.label.path(), value.raw());
        let mismatch = || format!("cannot set parameter {path}, {:?}, to {new:?}", *present);
        if new.shape() != present.shape() {
            return Err(Error::Shape(mismatch()));
        }
        if new.device() != present.device() {
            return Err(Error::Device(mismatch()));
        }
        *present = kept(new, present.dtype())?;
        Ok(())
    }
}

impl ParameterCell {
    /// Every parameter and buffer in the process, oldest first.
    pub fn alive() -> Vec<Parameter> {
        CELLS.alive().into_iter().map(Parameter).collect()
    }

    /// Tells parameters apart; clones have the same one.
    pub fn id(&self) -> u64 {
        self.node.id
    }

    /// Its path in its model.
    pub fn label(&self) -> &Label {
        &self.label
    }

    /// How often [`Parameter::tensor`] has been called.
    pub fn uses(&self) -> u64 {
        self.uses.load(Ordering::Relaxed)
    }

    /// Takes it out of training, or puts it back.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.is_frozen.store(is_frozen, Ordering::Relaxed);
    }

    /// The present value, without counting as a use.
    pub fn value(&self) -> RawTensor {
        lock(&self.value).clone()
    }

    /// The cell's own handle, which is dense in the standard order, for optimizers to update.
    pub fn lock_value(&self) -> MutexGuard<'_, RawTensor> {
        let value = lock(&self.value);
        *lock(&self.known) = Known::default();
        value
    }

    /// Takes its value in another type or place, which is no change to a weight from a file. Only a
    /// frozen parameter may be of 16 bits.
    pub fn hold(&self, value: &RawTensor) -> Result<()> {
        *lock(&self.value) = kept(value, value.dtype())?;
        lock(&self.known).checksum = None;
        Ok(())
    }

    /// Says that the present value was read from a file.
    pub fn mark_from_file(&self) {
        lock(&self.known).is_from_file = true;
    }

    /// Whether it is unchanged since then.
    pub fn is_from_file(&self) -> bool {
        lock(&self.known).is_from_file
    }

    /// The value's [checksum](RawTensor::checksum), which is computed once while that stays the same.
    pub fn checksum(&self) -> Result<u32> {
        let (value, mut known) = (lock(&self.value), lock(&self.known));
        let checksum = known.checksum.map_or_else(|| value.checksum(), Ok)?;
        Ok(*known.checksum.insert(checksum))
    }

    /// The buffer that this parameter is the inside of.
    pub fn into_buffer(parameter: Parameter) -> Buffer {
        Buffer(parameter)
    }
}

fn kept(value: &RawTensor, dtype: DType) -> Result<RawTensor> {
    if !value.dtype().is_float() {
        return Err(Error::Input(format!(
            "a parameter or buffer must be floating-point, not {value:?}; convert it with to_dtype, or keep it as a tensor in a field marked #[module(skip)]"
        )));
    }
    let order = Order::standard(value.shape().len());
    value.to_dtype(dtype)?.kept_as(Usage::Weights, &order)
}

impl fmt::Debug for Parameter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Parameter({:?})", *lock(&self.0.value))
    }
}
