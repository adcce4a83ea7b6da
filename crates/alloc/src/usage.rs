use std::fmt;

/// What a block is for. Statistics and errors split the live bytes by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Usage {
    /// A model's parameters.
    Weights,
    /// The gradients of parameters.
    Gradients,
    /// An optimizer's moments.
    Optimizer,
    /// Inputs and intermediate values.
    Activations,
    /// A kernel's working space.
    Scratch,
    /// Image pools and other things kept between steps.
    State,
}

impl Usage {
    /// Every kind of use, in the order in which reports list them.
    pub const ALL: &[Usage] = &[
        Usage::Weights,
        Usage::Gradients,
        Usage::Optimizer,
        Usage::Activations,
        Usage::Scratch,
        Usage::State,
    ];
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Usage::Weights => "weights",
            Usage::Gradients => "gradients",
            Usage::Optimizer => "optimizer",
            Usage::Activations => "activations",
            Usage::Scratch => "scratch",
            Usage::State => "state",
        })
    }
}

/// Bytes for each [`Usage`], indexed by its discriminant.
pub(crate) type Split = [usize; Usage::ALL.len()];
