use plimsoll_tensor::{Result, Tensor, locate_errors};

use crate::{Layer, Module, Walk};

/// Layers that run one after another, named by position.
#[derive(Default)]
pub struct Sequential {
    layers: Vec<Option<Box<dyn Layer>>>,
}

impl Sequential {
    /// No layers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// So many layers, each of which `make` gives for its position.
    pub fn repeat<L: Layer + 'static>(
        count: usize,
        make: impl FnMut(usize) -> Result<L>,
    ) -> Result<Self> {
        (0..count)
            .map(make)
            .try_fold(Self::new(), |all, layer| Ok(all.then(layer?)))
    }

    /// Adds a layer at the end.
    #[must_use]
    pub fn then(mut self, layer: impl Layer + 'static) -> Self {
        Walk::default().child(self.layers.len(), &layer);
        self.layers.push(Some(Box::new(layer)));
        self
    }

    /// Adds a function that has no parameters, such as `|x| x.permute(&[0, 2, 3, 1])`.
    #[must_use]
    pub fn then_fn(
        self,
        function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        self.then(Function(Box::new(function)))
    }

    /// Leaves a position empty. Put one where PyTorch has a layer that is built into a neighbour
    /// here, such as padding, so that the parameters keep PyTorch's names.
    #[must_use]
    pub fn gap(mut self) -> Self {
        self.layers.push(None);
        self
    }
}

impl Module for Sequential {
    fn visit(&self, walk: &mut Walk) {
        self.layers.visit(walk);
    }
}

#[locate_errors]
impl Layer for Sequential {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .flatten()
            .try_fold(input.clone(), |x, layer| layer.forward(&x))
    }
}

type Forward = dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync;

#[derive(Module)]
struct Function(#[module(skip)] Box<Forward>);

impl Layer for Function {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0(input)
    }
}
