//! The first weights.

use plimsoll::nn::init::{self, Fan};
use plimsoll::{Module, Result};

use crate::args::{Init, NetworkArgs};

/// Draws the weights afresh as `--init-type` says, and batch norm's scales near 1. Biases are zero.
pub fn initialise(model: &impl Module, args: &NetworkArgs) -> Result<()> {
    let gain = args.init_gain;
    let parameters = model.parameters();
    parameters.iter().try_for_each(|(name, parameter)| {
        match (parameter.shape().len(), args.init_type) {
            (4, Init::Normal) => init::normal(parameter, 0.0, gain),
            (4, Init::Xavier) => init::xavier_normal(parameter, gain),
            (4, Init::Kaiming) => init::kaiming_normal(parameter, Fan::In, 0.0),
            (4, Init::Orthogonal) => init::orthogonal(parameter, gain),
            _ if name.ends_with(".weight") => init::normal(parameter, 1.0, gain),
            _ => init::constant(parameter, 0.0),
        }
    })
}
