//! Gradients as tensors to compute with.

use plimsoll_autograd::{Backward, Totals};

use super::{Call, Node, Note, Origin, Tensor};
use crate::context::scoped;
use crate::{Error, Linear, Result, Transaction, enable_grad};

/// The settings of [`grad`]. By default the gradients are constants, and the graph is freed.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GradOptions {
    creates_graph: bool,
    retains_graph: bool,
    allows_unused: bool,
    output_gradient: Option<Tensor>,
}

impl GradOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records how the gradients are made, so that they can be differentiated or trained on. It
    /// retains the graph too.
    pub fn create_graph(mut self) -> Self {
        self.creates_graph = true;
        self.retain_graph()
    }

    /// Keeps the graph for another backward pass.
    pub fn retain_graph(mut self) -> Self {
        self.retains_graph = true;
        self
    }

    /// Gives zeros, in place of an error, for an input on which the output does not depend.
    pub fn allow_unused(mut self) -> Self {
        self.allows_unused = true;
        self
    }

    /// Differentiates the sum of the output times `gradient`, which has its shape.
    #[doc(alias = "grad_outputs")]
    pub fn output_gradient(mut self, gradient: &Tensor) -> Self {
        self.output_gradient = Some(gradient.clone());
        self
    }
}

#[crate::locate_errors]
impl Tensor {
    /// The same values, as a tensor whose gradient [`grad`] can find. One that has a history keeps it.
    /// [`backward`](Self::backward) finds the gradients of those that had none.
    pub fn requires_grad(&self) -> Result<Self> {
        if !self.dtype().is_float() {
            return Err(Error::Input(format!(
                "requires_grad: only floating-point tensors have gradients, not {:?}",
                self.raw
            )));
        }
        if self.node.is_some() {
            return Ok(self.clone());
        }
        let leaf = Node::leaf(Note::of_result(&self.raw, self.mark, &[]));
        Call::linear("requires_grad", &[self], Linear::Jointly)
            .stands_for(Self::at(&leaf, self.raw.clone()))
    }
}

/// The gradient of `output`, a single number, for each of `inputs`. An input is a parameter's
/// tensor, one that [requires a gradient](Tensor::requires_grad), or any result computed from those.
///
/// Inside a trainer's step it is the whole batch's gradient, however the batch is split.
///
/// ```
/// use plimsoll::{Device, GradOptions, Tensor, grad};
///
/// let x = Tensor::full(2.0, &[], &Device::cpu()?)?.requires_grad()?;
/// let slope = grad(&x.pow(3.0)?, &[&x], GradOptions::new().create_graph())?.remove(0);
/// let curvature = grad(&slope, &[&x], GradOptions::new())?.remove(0);
/// assert_eq!([slope.item()?, curvature.item()?], [12.0, 12.0]);
/// # Ok::<(), plimsoll::Error>(())
/// ```
pub fn grad(output: &Tensor, inputs: &[&Tensor], options: GradOptions) -> Result<Vec<Tensor>> {
    let refuse = |problem: String| Error::Input(problem).context("grad");
    let id_of = |(place, input): (usize, &&Tensor)| {
        let problem = || {
            format!("input {place} has no history; call requires_grad() on it before it is used")
        };
        input
            .node()
            .map(|node| node.id)
            .ok_or_else(|| refuse(problem()))
    };
    let ids = inputs
        .iter()
        .enumerate()
        .map(id_of)
        .collect::<Result<Vec<_>>>()?;
    let seed = seed(output, options.output_gradient).map_err(|error| error.context("grad"))?;
    let (mut found, mut reached) = (Totals::new(), Vec::new());
    if let Some((root, &earliest)) = output.node().zip(ids.iter().min()) {
        let backward = Backward::new(root, earliest, &|node| ids.contains(&node.id))?;
        if !options.retains_graph && backward.runs_before(Transaction::first_node()) {
            return Err(refuse(MADE_OUTSIDE.into()));
        }
        reached.extend(ids.iter().filter(|&&id| backward.reaches(id)));
        let run = || backward.run(|| Ok(seed), &mut found, options.retains_graph);
        scoped(|it| &it.is_recording, options.creates_graph, run)?;
    }
    let gradient = |(place, (id, &input)): (usize, (_, &&Tensor))| {
        let gradient = match found.get(id) {
            Some(gradient) => gradient.clone(),
            None if options.allows_unused || reached.contains(&id) => input.zeros_like()?,
            None => {
                return Err(refuse(format!(
                    "the output does not depend on input {place}; was it computed under no_grad or in an evaluation, \
                     outside enable_grad? If that is meant, use allow_unused"
                )));
            }
        };
        if !options.creates_graph {
            return Ok(gradient.detach().with_origin(Origin::Gradient));
        }
        // It stays tied to the input even where it is flat, so that its own derivative is zero and no error.
        let call = enable_grad(|| Call::linear("grad", &[&gradient, input], Linear::InOneOf(1)));
        call.gives_one(gradient.into_raw(), |g, _| Ok(g))
    };
    ids.iter().zip(inputs).enumerate().map(gradient).collect()
}

pub(super) const MADE_OUTSIDE: &str = "the loss depends on a result made outside the trainer's closure, which a \
    second micro-batch would find freed; compute it inside, or detach() it";

fn seed(output: &Tensor, given: Option<Tensor>) -> Result<Tensor> {
    output.check_needs_no_second_derivative()?;
    match given {
        None if output.numel() == 1 => Tensor::ones(output.shape(), output.device()),
        None => Err(Error::Shape(format!(
            "the output must be one number, not {:?}; take its sum, or give an output_gradient",
            output.shape()
        ))),
        Some(given) if given.shape() == output.shape() => given.to_device(output.device()),
        Some(given) => Err(Error::Shape(format!(
            "the output is {:?}, but its gradient is {:?}",
            output.shape(),
            given.shape()
        ))),
    }
}
