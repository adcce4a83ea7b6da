use crate::Axes;

use super::Contents;

/// How a call's result relates to its inputs. Most ops have [`Axes`]. The rest move elements by
/// their places, or have no inputs, which no list of indices can say.
pub(crate) enum Signature<'a> {
    Axes(Axes),
    /// The same, on a user's word.
    Declared(Axes),
    /// To this shape.
    Reshape(&'a [usize]),
    Narrow {
        axis: usize,
        start: usize,
        len: usize,
    },
    /// Along this axis.
    Concat(usize),
    /// Repeats its input, or one number, to fill this shape.
    Broadcast(&'a [usize]),
    /// Random numbers of this shape.
    Random(&'a [usize]),
    /// Values of this shape from the host.
    Upload(&'a [usize], Contents<'a>),
    /// Takes one row for each sample, in order, and keeps state at this address between them.
    InOrder(usize),
    /// A user's rule for the gradient of the first input. Without axes it may do anything.
    Gradient(Option<Axes>),
    /// Numbers to log or to train on.
    Terms,
    /// A condition, whose [number](crate::tensor::Call::number) is the whole batch's.
    Branch,
    /// Couples the samples, and has no result.
    Coupled,
}
