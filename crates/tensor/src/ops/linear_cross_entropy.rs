//! An output layer and its cross-entropy, a block of logits at a time.
//!
//! With `odds` the logarithm of the other classes' probability over the true one's, the loss is
//! `softplus(odds)`. A row's gradient is `sigmoid(odds)` times the others' mean weight less its own, and that
//! mean is gathered as attention gathers values. So a frozen weight is read in the forward pass alone, and
//! nothing cancels where the model is sure.

use std::ops::Range;

use super::{cross_entropy, product_in_f32};
use crate::follow::unfollowed;
use crate::tensor::{Call, is_composing, through_twin};
use crate::{Axes, DType, Error, RawTensor, Result, Tensor, no_grad};

const NAME: &str = "linear cross-entropy";
/// A block's rows and classes. They follow no limit, so neither do the bits.
const BLOCK: [usize; 2] = [1024, 2048];
/// Stands for minus infinity, of which a block with no other class would make NaN.
const HIDDEN: f64 = -1e30;

/// The loss of each row of `hidden`, `[.., width]`, under the logits that `weight`, `[classes, width]`, gives it.
pub fn linear_cross_entropy(
    hidden: &Tensor,
    weight: &Tensor,
    classes: &Tensor,
    ignored: Option<i64>,
) -> Result<Tensor> {
    let call = Call::new(NAME, &[hidden, weight, classes], &ignored, |shapes| {
        (0..shapes[2].len()).fold(Axes::whole(), |axes, axis| {
            axes.independent(&[Some(axis), None, Some(axis)], axis)
        })
    });
    match (hidden.shape().split_last(), weight.shape()) {
        (Some((width, items)), [(1..), same]) if width == same && items == classes.shape() => {}
        _ => {
            let [hidden, weight, classes] = [hidden, weight, classes].map(Tensor::shape);
            return Err(Error::Shape(format!(
                "{NAME}: expected [.., width], a weight [classes, width] and a class for each row, but got {hidden:?}, {weight:?} and {classes:?}"
            )));
        }
    }
    (classes.raw().check_indices(weight.shape()[0], ignored))
        .map_err(|error| error.context(NAME))?;
    let forward = || {
        let head = Head::new(hidden, weight, classes, ignored)?;
        let found = head.forward(call.needs(0))?;
        let losses = head
            .counted(found.odds.softplus()?)?
            .reshape(classes.shape())?;
        Ok((losses, found))
    };
    let (losses, found) =
        unfollowed(|| no_grad(forward)).map_err(|error: Error| error.context(NAME))?;
    let [hidden, weight, classes] = [hidden, weight, classes].map(Tensor::clone);
    call.gives(losses.into_raw(), move |g, to| {
        if is_composing() {
            return through_twin(g, to, &[&hidden, &weight], &|inputs| {
                cross_entropy(&inputs[0].linear(&inputs[1], None)?, &classes, 0.0, ignored)
            });
        }
        let head = Head::new(&hidden, &weight, &classes, ignored)?;
        let slopes = head.counted((g.reshape(found.odds.shape())? * found.odds.sigmoid())?)?;
        if let Some(pull) = found.pull {
            to.give(0, |_| (pull * &slopes)?.reshape(hidden.shape()))?;
        }
        to.add_to(1, |so_far, _| {
            let total =
                so_far.map_or_else(|| Tensor::zeros(weight.shape(), weight.device()), Ok)?;
            let total = total.into_dtype(DType::F32)?.into_raw();
            head.add_weight_gradient(total, &found.others, &slopes)
                .map(Tensor::from_raw)
        })
    })
}

/// The inputs, in rows.
struct Head {
    hidden: Tensor,
    weight: Tensor,
    /// These two are columns. An ignored row has class 0.
    classes: Tensor,
    is_ignored: Tensor,
}

/// What each row has found.
#[derive(Clone)]
struct Found {
    odds: Tensor,
    /// The logarithm of the sum of the other classes' powers.
    others: Tensor,
    /// The other classes' mean weight, less the row's own.
    pull: Option<Tensor>,
}

/// Some rows' logits for some classes, with each row's own class hidden.
struct Block {
    logits: Tensor,
    weight: Tensor,
    /// Whether each row's class is among these, its column if so, and its logit there.
    has_class: Tensor,
    columns: Tensor,
    own: Tensor,
}

/// An empty length gives one empty range.
fn blocks(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len.max(1))
        .step_by(step)
        .map(move |start| start..len.min(start + step))
}

fn rows_of(tensor: &Tensor, rows: &Range<usize>) -> Result<Tensor> {
    tensor.narrow(0, rows.start, rows.len())
}

impl Head {
    fn new(
        hidden: &Tensor,
        weight: &Tensor,
        classes: &Tensor,
        ignored: Option<i64>,
    ) -> Result<Self> {
        let classes = classes.reshape(&[classes.numel(), 1])?;
        let is_ignored = classes.eq(ignored.unwrap_or(-1))?;
        Ok(Self {
            hidden: hidden.reshape(&[classes.numel(), weight.shape()[1]])?,
            weight: weight.clone(),
            classes: classes.masked_fill(&is_ignored, 0)?,
            is_ignored,
        })
    }

    fn counted(&self, column: Tensor) -> Result<Tensor> {
        column.masked_fill(&self.is_ignored, 0)
    }

    /// An ignored row may hold anything, so it is taken as zeros.
    fn hidden(&self, rows: &Range<usize>) -> Result<Tensor> {
        rows_of(&self.hidden, rows)?.masked_fill(&rows_of(&self.is_ignored, rows)?, 0)
    }

    fn block(&self, hidden: &Tensor, rows: &Range<usize>, classes: &Range<usize>) -> Result<Block> {
        let next = classes.end..self.weight.shape()[0].min(classes.end + BLOCK[1]);
        rows_of(&self.weight, &next)?.raw().read_ahead();
        let weight = rows_of(&self.weight, classes)?;
        let mut logits = product_in_f32(hidden, &weight.transposed()?)?.into_raw();
        let places = (rows_of(&self.classes, rows)? - classes.start as i64)?;
        let columns = places.clamp(0, classes.len() as i64 - 1)?;
        let has_class = columns.eq(&places)?;
        let own = Tensor::from_raw(logits.gather(1, columns.raw())?);
        logits.scatter_add(1, columns.raw(), has_class.if_else(HIDDEN, 0.0)?.raw())?;
        Ok(Block {
            logits: Tensor::from_raw(logits),
            weight,
            has_class,
            columns,
            own,
        })
    }

    fn forward(&self, wants_pull: bool) -> Result<Found> {
        let parts =
            blocks(self.classes.numel(), BLOCK[0]).map(|rows| self.forward_rows(&rows, wants_pull));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let joined = |of: fn(&Found) -> Option<&Tensor>| {
            Tensor::concat(&Vec::from_iter(parts.iter().filter_map(of).cloned()), 0)
        };
        Ok(Found {
            odds: joined(|part| Some(&part.odds))?,
            others: joined(|part| Some(&part.others))?,
            pull: wants_pull
                .then(|| joined(|part| part.pull.as_ref()))
                .transpose()?,
        })
    }

    fn forward_rows(&self, rows: &Range<usize>, wants_pull: bool) -> Result<Found> {
        let (hidden, device) = (self.hidden(rows)?, self.hidden.device());
        let column = |value| Tensor::full(value, &[rows.len(), 1], device);
        let (mut own, mut most, mut sum) = (column(0.0)?, column(HIDDEN)?, column(0.0)?);
        let mut weights = wants_pull
            .then(|| column(0.0).map(|zeros| [zeros.clone(), zeros]))
            .transpose()?;
        for classes in blocks(self.weight.shape()[0], BLOCK[1]) {
            let block = self.block(&hidden, rows, &classes)?;
            own = block.has_class.if_else(block.own, own)?;
            let new_most = block.logits.max_over(&[1])?.maximum(&most)?;
            let shrink = (most - &new_most)?.into_powers()?;
            let powers = (block.logits - &new_most)?.into_powers()?;
            (sum, most) = (((sum * &shrink)? + powers.sum_over(&[1]))?, new_most);
            if let Some([others, own]) = weights {
                let picked = block
                    .weight
                    .raw()
                    .gather(0, block.columns.flatten(0, 1)?.raw())?;
                let own = block.has_class.if_else(Tensor::from_raw(picked), own)?;
                weights = Some([
                    (product_in_f32(&powers, &block.weight)? + others * shrink)?,
                    own,
                ]);
            }
        }
        let others = (&most + sum.log())?;
        Ok(Found {
            odds: ((most - own)? + sum.log())?,
            others,
            pull: weights
                .map(|[others, own]| (others / &sum)? - own)
                .transpose()?,
        })
    }

    /// `slopes` are the gradients of the odds.
    fn add_weight_gradient(
        &self,
        mut total: RawTensor,
        others: &Tensor,
        slopes: &Tensor,
    ) -> Result<RawTensor> {
        for rows in blocks(self.classes.numel(), BLOCK[0]) {
            let (hidden, others) = (self.hidden(&rows)?, rows_of(others, &rows)?);
            let pushes = (rows_of(slopes, &rows)? * &hidden)?;
            for classes in blocks(self.weight.shape()[0], BLOCK[1]) {
                let block = self.block(&hidden, &rows, &classes)?;
                let mut shares = (block.logits - &others)?.into_powers()?.into_raw();
                shares.scatter_add(
                    1,
                    block.columns.raw(),
                    block.has_class.if_else(-1.0, 0.0)?.raw(),
                )?;
                let part = product_in_f32(&Tensor::from_raw(shares).transposed()?, &pushes)?;
                total = total.add_at(0, classes.start, part.raw())?;
            }
        }
        Ok(total)
    }
}
