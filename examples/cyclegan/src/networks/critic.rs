//! The discriminators.

use plimsoll::nn::{Conv2d, Sequential};
use plimsoll::{Device, Result};

use super::{Network, SLOPE};
use crate::args::{CriticKind, NetworkArgs};

/// A discriminator, which scores each patch of a picture as real or fake.
pub fn critic(args: &NetworkArgs, inputs: usize, device: &Device) -> Result<Network> {
    let (filters, norm, has_bias) = (args.ndf, args.norm, args.norm.needs_bias());
    let Some(halvings) = critic_halvings(args) else {
        let layers = Sequential::new()
            .then(Conv2d::new(inputs, filters, 1, device)?.leaky_relu(SLOPE))
            .gap()
            .then(Conv2d::new(filters, 2 * filters, 1, device)?.with_bias(has_bias));
        let last = Conv2d::new(2 * filters, 1, 1, device)?.with_bias(has_bias);
        return Ok(Network {
            name: "net",
            layers: norm
                .activated(layers, 2 * filters, SLOPE, device)?
                .then(last),
        });
    };
    let conv =
        |inputs, outputs| Conv2d::new(inputs, outputs, 4, device).map(|conv| conv.padding(1));
    let width = |level: usize| filters << level.min(3);
    let mut layers = Sequential::new()
        .then(conv(inputs, filters)?.stride(2).leaky_relu(SLOPE))
        .gap();
    for level in 1..=halvings {
        let stride = if level < halvings { 2 } else { 1 };
        let wider = conv(width(level - 1), width(level))?
            .stride(stride)
            .with_bias(has_bias);
        layers = norm.activated(layers.then(wider), width(level), SLOPE, device)?;
    }
    Ok(Network {
        name: "model",
        layers: layers.then(conv(width(halvings), 1)?),
    })
}

/// The last two layers need 3 pixels.
pub fn smallest_side(args: &NetworkArgs) -> usize {
    critic_halvings(args).map_or(0, |halvings| 3 << halvings)
}

fn critic_halvings(args: &NetworkArgs) -> Option<usize> {
    match args.critic {
        CriticKind::Basic => Some(3),
        CriticKind::Layers => Some(args.critic_layers),
        CriticKind::Pixel => None,
    }
}
