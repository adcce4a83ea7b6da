//! Ops of images on sequences and volumes too, through views.

use crate::{Error, Result, Tensor};

/// Which of a tensor's spatial axes the height and the width of some images stand for. `None` is to be left alone.
#[derive(Clone, Copy, Debug)]
pub struct Plane([Option<usize>; 2]);

impl Plane {
    /// The settings for the height and the width, from those for each spatial axis.
    pub fn of(self, settings: &[usize], unchanged: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|side| self.0[side].map_or(unchanged[side], |axis| settings[axis]))
    }

    /// The size that `images` are to have, from that of the whole result.
    pub fn size(self, size: &[usize], images: &Tensor) -> [usize; 2] {
        self.of(size, [images.shape()[2], images.shape()[3]])
    }
}

/// Runs an op that takes its axes one by one, such as pooling, on a tensor with one to three spatial `axes`.
/// Of a volume it takes each slice, and then the depth.
pub fn separably(
    x: &Tensor,
    axes: usize,
    op: &dyn Fn(&Tensor, Plane) -> Result<Tensor>,
) -> Result<Tensor> {
    match (axes, x.shape()) {
        (1, [_, _, _]) => op(&x.unsqueeze(2)?, Plane([None, Some(0)]))?.flatten(2, 3),
        (2, [_, _, _, _]) => op(x, Plane([Some(0), Some(1)])),
        (3, &[samples, channels, depth, _, _]) => {
            let slices = op(
                &x.transpose(1, 2)?.flatten(0, 1)?,
                Plane([Some(1), Some(2)]),
            )?;
            let [_, _, height, width] = slices.dims()?;
            let rows = slices.reshape(&[samples, depth, channels, height * width])?;
            let rows = op(&rows.transpose(1, 2)?, Plane([Some(0), None]))?;
            rows.reshape(&[samples, channels, rows.shape()[2], height, width])
        }
        (_, shape) => Err(wrong_axes(axes, shape)),
    }
}

/// Runs an op that takes all of a channel's pixels alike, such as a norm, on a tensor with so many spatial `axes`.
pub fn as_images(
    x: &Tensor,
    axes: usize,
    op: &dyn Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let images = match *x.shape() {
        ref shape if shape.len() != axes + 2 => return Err(wrong_axes(axes, shape)),
        [samples, channels, ref rows @ .., width] if axes != 2 => {
            [samples, channels, rows.iter().product(), width]
        }
        [samples, channels] => [samples, channels, 1, 1],
        _ => return op(x),
    };
    op(&x.reshape(&images)?)?.reshape(x.shape())
}

fn wrong_axes(spatial: usize, shape: &[usize]) -> Error {
    Error::Shape(format!(
        "expected {} axes, but the shape is {shape:?}",
        spatial + 2
    ))
}
