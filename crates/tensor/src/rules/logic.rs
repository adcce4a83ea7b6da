//! Comparisons, boolean logic, and choosing by a mask.

use crate::operand::Placed;
use crate::{DType, Error, Formula, Operand, Result, Tensor};

impl Tensor {
    /// Whether each element equals the other's, as a `Bool` tensor.
    ///
    /// ```
    /// # use plimsoll::{Device, DeviceKind, DeviceOptions, Tensor};
    /// # let device = Device::open(&DeviceOptions::new(DeviceKind::Cpu))?;
    /// let logits = Tensor::from_slice(&[0.1, 0.9, 0.8, 0.2], &[2, 2], &device)?;
    /// let labels = Tensor::from_slice(&[1, 1], &[2], &device)?;
    /// let accuracy = logits.argmax(-1)?.eq(&labels)?.mean()?.item()?;
    /// assert_eq!(accuracy, 0.5);
    /// # Ok::<(), plimsoll::Error>(())
    /// ```
    pub fn eq(&self, other: impl Operand) -> Result<Self> {
        self.test("eq", Formula::Eq, &other)
    }

    /// Whether each element differs from the other's. NaN differs from everything.
    pub fn ne(&self, other: impl Operand) -> Result<Self> {
        self.test("ne", Formula::Ne, &other)
    }

    /// Whether each element is less than the other's.
    pub fn lt(&self, other: impl Operand) -> Result<Self> {
        self.test("lt", Formula::Lt, &other)
    }

    /// Whether each element is at most the other's.
    pub fn le(&self, other: impl Operand) -> Result<Self> {
        self.test("le", Formula::Le, &other)
    }

    /// Whether each element is greater than the other's.
    pub fn gt(&self, other: impl Operand) -> Result<Self> {
        other.placed(self.device())?.test("gt", Formula::Lt, self)
    }

    /// Whether each element is at least the other's.
    pub fn ge(&self, other: impl Operand) -> Result<Self> {
        other.placed(self.device())?.test("ge", Formula::Le, self)
    }

    /// Whether each element is NaN.
    pub fn is_nan(&self) -> Result<Self> {
        self.ne(self)
    }

    /// Whether each element is infinite.
    pub fn is_infinite(&self) -> Result<Self> {
        self.detach().abs()?.eq(f64::INFINITY)
    }

    /// Whether each element is neither infinite nor NaN.
    pub fn is_finite(&self) -> Result<Self> {
        self.detach().abs()?.lt(f64::INFINITY)
    }

    /// Whether each element is false, or zero.
    pub fn logical_not(&self) -> Result<Self> {
        self.test("logical_not", Formula::Eq, &false)
    }

    /// Whether both of each pair are true, or not zero.
    pub fn logical_and(&self, other: impl Operand) -> Result<Self> {
        self.test("logical_and", Formula::And, &other)
    }

    /// Whether either of each pair is true, or not zero.
    pub fn logical_or(&self, other: impl Operand) -> Result<Self> {
        self.test("logical_or", Formula::Or, &other)
    }

    /// Whether just one of each pair is true, or not zero.
    pub fn logical_xor(&self, other: impl Operand) -> Result<Self> {
        self.test("logical_xor", Formula::Xor, &other)
    }

    /// `yes` where this `Bool` tensor is true, and `no` elsewhere. PyTorch calls it `where`.
    #[doc(alias = "where")]
    pub fn if_else(&self, yes: impl Operand, no: impl Operand) -> Result<Self> {
        let choices = [&yes.placed(self.device())?, &no.placed(self.device())?];
        self.choose("if_else", choices, Self::common_dtype(&choices))
    }

    /// This tensor with `value` wherever a `Bool` mask, which broadcasts to it, is true.
    pub fn masked_fill(&self, mask: &Self, value: impl Operand) -> Result<Self> {
        let fit = |x: &Self| self.doing("masked_fill", || x.broadcast_to(self.shape()));
        // In this tensor's type first, so that no whole number goes through `f32`.
        let value = match (value.placed(self.device())?, value.number()) {
            (placed, Some(number)) if placed.dtype().is_float() => self.filled_like(number, &[])?,
            (placed, _) => placed.to_dtype(self.dtype())?,
        };
        fit(mask)?.choose("masked_fill", [&fit(&value)?, self], self.dtype())
    }

    fn choose(&self, name: &'static str, [yes, no]: [&Self; 2], dtype: DType) -> Result<Self> {
        if self.dtype() != DType::Bool {
            return Err(Error::Input(format!(
                "{name}: a mask must be Bool, not {:?}",
                self.raw()
            )));
        }
        let (for_yes, for_no) = (self.clone(), self.clone());
        let rules = [
            yes.composed_rule(move |g| for_yes.if_else(g, 0)),
            no.composed_rule(move |g| for_no.if_else(0, g)),
        ];
        Self::evaluate(name, Formula::Choose, dtype, &[self, yes, no], rules)
    }

    fn test(&self, name: &'static str, formula: Formula, other: &dyn Placed) -> Result<Self> {
        let other = other.placed(self.device())?;
        // A number is rounded as the tensor's elements were, or 0.1 in 16 bits would not equal 0.1.
        let common = Self::common_dtype(&[self, &other]);
        let rounded = |x: &Self| match x.shape() {
            [] if common.is_float() && common != DType::F32 => x.detach().to_dtype(common),
            _ => Ok(x.clone()),
        };
        Self::evaluate(
            name,
            formula,
            DType::Bool,
            &[&rounded(self)?, &rounded(&other)?],
            [],
        )
    }
}
