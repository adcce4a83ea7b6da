//! What the other crates' parts tell a follower of themselves.

use std::fmt::Debug;

use super::{Contents, Signature, note_read, unfollowed};
use crate::random_stream::next_key;
use crate::tensor::Call;
use crate::{DType, Linear, RawTensor, Result, Stash, Tensor};

/// The tensor that `make` stacks from samples with these contents.
pub fn stacked<'a>(
    shape: &'a [usize],
    contents: Contents<'a>,
    make: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    let call = Call::of("stacking samples", &[], &(), || {
        Signature::Upload(shape, contents)
    });
    call.stands_for(unfollowed(make)?)
}

/// Values that are about to be read on the host, by `op`.
pub fn read<'a>(op: &str, tensor: &'a Tensor) -> Result<&'a RawTensor> {
    note_read(op, tensor).map(|()| tensor.raw())
}

/// A number that will be weighted by its micro-batch's fraction, for the use that `purpose` names.
pub fn term(op: &'static str, purpose: &dyn Debug, term: &Tensor) -> Result<Tensor> {
    let term = match term.dtype().is_float() {
        true => term.clone(),
        false => term.to_dtype(DType::F32)?,
    };
    Call::of(op, &[&term], purpose, || Signature::Terms).end()?;
    Ok(term)
}

/// `sum` times a factor that the caller has found for the whole batch, and a rehearsal cannot.
pub fn scaled(op: &'static str, sum: Tensor, factor: f64) -> Result<Tensor> {
    let call = Call::linear(op, &[&sum], Linear::Jointly);
    call.gives_one(sum.raw().affine(factor as f32, 0.0)?, move |g, _| {
        scaled(op, g, factor)
    })
}

/// What `work` makes of `rows`, one for each sample. It must go through them in order, and let
/// each see only what earlier ones left in `stash`. Micro-batches run in order, so that is safe to split.
pub fn in_order(
    op: &'static str,
    stash: &Stash,
    rows: &Tensor,
    work: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    let call = Call::of(op, &[rows], &(stash.id(), next_key()), || {
        Signature::InOrder(stash.id())
    });
    call.stands_for(unfollowed(work)?)
}
