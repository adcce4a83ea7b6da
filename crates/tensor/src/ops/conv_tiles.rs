//! Where a convolution is cut, for images and for the slices of volumes.

use plimsoll_cpu::{Conv, ConvPass, ConvTile};

use super::conv_op::{Convolve, Places};
use crate::{Index, Indices, Layout, Reach, Tile};

impl Convolve {
    /// Volumes have an index along their `depth` too.
    pub(super) fn indices_with(&self, depth: Option<Index>, layouts: &[Layout]) -> Indices {
        let rows = layouts[0].shape().len() - 2;
        let (conv, Places { x, y, weight, bias }) = (&self.tile.whole, self.places());
        let (is_summed, images) = (self.pass == ConvPass::WeightGradient, || {
            x.iter().chain(&y).copied()
        });
        let (halo, [down, across]) = (conv.halo(self.pass), conv.grain());
        let grains = if is_summed {
            conv.partition()
        } else {
            [1, down.max(halo[0]), across.max(halo[1])]
        };
        let index = if is_summed {
            Index::reduced
        } else {
            Index::independent
        };
        let side = |axis: usize| {
            index(conv.out_size()[axis])
                .grain(grains[1 + axis])
                .halo(halo[axis])
                .along(y.clone(), rows + axis)
                .reaching(x.clone(), rows + axis, Reach::Sliding(conv.stride[axis]))
        };
        let samples =
            index(layouts[0].shape()[0]).grain(if depth.is_some() { 1 } else { grains[0] });
        let pixels = [samples.along(images(), 0)]
            .into_iter()
            .chain(depth)
            .chain([side(0), side(1)]);

        let [x_bias, y_bias] = match self.pass {
            ConvPass::InputGradient => [bias, None],
            _ => [None, bias],
        };
        let with_inputs = |index: Index, step| {
            index
                .reaching(x.clone(), 1, Reach::Steps(step))
                .reaching(x_bias, 0, Reach::Steps(step))
        };
        let with_outputs = |index: Index, step| {
            index.reaching(y.clone(), 1, Reach::Steps(step)).reaching(
                y_bias.into_iter().chain([weight]),
                0,
                Reach::Steps(step),
            )
        };
        let mut channels = Vec::new();
        if conv.groups > 1 {
            let groups = Index::independent(conv.groups).grain(conv.group_grain());
            channels.push(with_outputs(
                with_inputs(groups, conv.in_channels / conv.groups),
                conv.out_channels / conv.groups,
            ));
        } else {
            // The channels that a pass sums over stay whole.
            let index = |len| Index::independent(len).grain(Conv::CHANNEL_GRAIN);
            channels.extend(
                (self.pass != ConvPass::InputGradient)
                    .then(|| with_outputs(index(conv.out_channels), 1)),
            );
            channels.extend(
                (self.pass != ConvPass::Forward)
                    .then(|| with_inputs(index(conv.in_channels), 1).along([weight], 1)),
            );
        }
        match is_summed {
            true => channels
                .into_iter()
                .chain(pixels)
                .fold(Indices::over(layouts), Indices::with),
            false => pixels
                .chain(channels)
                .fold(Indices::over(layouts), Indices::with),
        }
    }

    pub(super) fn of_tile(&self, tile: &Tile) -> Self {
        let (whole, Places { x, y, .. }) = (self.tile.whole, self.places());
        let (shape, out_channels) = (tile.layouts[x[0]].shape(), tile.layouts[y[0]].shape()[1]);
        let (batch, in_channels, sides) = (
            shape[0],
            shape[1],
            [2, 1].map(|from_end| shape.len() - from_end),
        );
        let in_size = sides.map(|axis| shape[axis]);
        let groups = if whole.groups == 1 {
            1
        } else {
            in_channels / (whole.in_channels / whole.groups)
        };
        let leaves_bias = self.tile.adds && whole.groups == 1 && tile.start(x[0], 1) > 0;
        let tile = ConvTile {
            part: Conv {
                batch,
                in_size,
                in_channels,
                out_channels,
                groups,
                ..whole
            },
            core: sides.map(|axis| tile.core(y[0], axis)),
            adds: self.tile.adds || tile.continues,
            ..self.tile
        };
        Self {
            tile,
            leaves_bias,
            ..*self
        }
    }
}
