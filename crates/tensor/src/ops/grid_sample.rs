//! Reading images and volumes at any places, composed from lookups.

use crate::{DType, Error, INFER, PadWith, Result, Tensor};

/// How [`Tensor::grid_sample`] reads. The default is PyTorch's: linear, with zeros beyond the edges, which lie at -1 and 1.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct GridSampling {
    is_nearest: bool,
    padding: Option<PadWith>,
    aligns_corners: bool,
}

impl GridSampling {
    /// Takes the nearest pixel, as for a mask. The grid then gets a gradient of zero.
    pub fn nearest(self) -> Self {
        Self {
            is_nearest: true,
            ..self
        }
    }

    /// What lies beyond the edges. PyTorch's `"border"` is [`PadWith::Replicate`].
    pub fn padding(self, padding: PadWith) -> Self {
        Self {
            padding: Some(padding),
            ..self
        }
    }

    /// Whether -1 and 1 are the centres of the corner pixels.
    pub fn align_corners(self, aligns_corners: bool) -> Self {
        Self {
            aligns_corners,
            ..self
        }
    }

    /// Places from -1 to 1 as places along an axis of `len` pixels.
    fn in_pixels(self, places: &Tensor, len: usize) -> Result<Tensor> {
        let last = len as f64 - 1.0;
        let span = if self.aligns_corners {
            last
        } else {
            len as f64
        };
        let places = match self.padding {
            Some(PadWith::Reflect) => ((places - 1.0)?.remainder(4.0)? - 2.0)?.abs()? - 1.0,
            _ => Ok(places.clone()),
        };
        let pixels = places?.affine(span / 2.0, last / 2.0)?;
        match self.padding {
            // As in PyTorch, a place on the border itself has no gradient.
            Some(PadWith::Replicate | PadWith::Reflect) => pixels
                .le(0.0)?
                .if_else(0.0, pixels.ge(last)?.if_else(last, &pixels)?),
            Some(PadWith::Circular) => Ok(pixels),
            // Further out is no different, and might not fit in a whole number.
            _ => pixels.clamp(-2.0, last + 2.0),
        }
    }

    /// The pixels along one axis that each place reads, with their weights.
    fn taps(self, places: &Tensor, len: usize) -> Result<Vec<[Tensor; 2]>> {
        let pixels = self.in_pixels(places, len)?;
        let taps = if self.is_nearest {
            vec![(pixels.round()?, pixels.affine(0.0, 1.0)?)]
        } else {
            let before = pixels.detach().floor()?;
            let past = (pixels - &before)?;
            vec![((&before + 1.0)?, past.clone()), (before, (1.0 - past)?)]
        };
        let within = |(pixel, weight): (Tensor, Tensor)| {
            let pixel = pixel.to_dtype(DType::I64)?;
            if self.padding == Some(PadWith::Circular) {
                return Ok([pixel.remainder(len as i64)?, weight]);
            }
            let inside = pixel.clamp(0, len as i64 - 1)?;
            let weight = (weight * inside.eq(pixel)?)?;
            Ok([inside, weight])
        };
        taps.into_iter().map(within).collect()
    }
}

#[crate::locate_errors]
impl Tensor {
    /// Reads images `[n, c, h, w]` at the places in `grid`, `[n, rows, columns, 2]`, each an x and a y from -1 to 1.
    /// The result is `[n, c, rows, columns]`. Volumes take a grid of one more axis, whose places also have a z.
    pub fn grid_sample(&self, grid: &Self, sampling: GridSampling) -> Result<Self> {
        self.doing("grid_sample", || {
            let (samples, channels, sides, size) = match (self.shape(), grid.shape()) {
                (&[samples, channels, ref sides @ ..], &[same, ref size @ .., axes])
                    if samples == same
                        && sides.len() == axes
                        && size.len() == axes
                        && axes > 0
                        && !sides.contains(&0) =>
                {
                    (samples, channels, sides, size)
                }
                (_, grid) => {
                    return Err(Error::Shape(format!("{grid:?} is no grid of places in it")));
                }
            };
            let count = size.iter().product();
            let places = grid
                .to_dtype(DType::F32)?
                .reshape(&[samples, 1, count, sides.len()])?;
            let mut corners = sampling.taps(&places.select(-1, -1)?, sides[0])?;
            for (&len, coordinate) in sides[1..].iter().zip((0..sides.len() - 1).rev()) {
                let taps = sampling.taps(&places.select(-1, coordinate)?, len)?;
                let pairs = corners
                    .iter()
                    .flat_map(|outer| taps.iter().map(move |inner| (outer, inner)));
                let corner = |([row, down], [column, across]): (&[Self; 2], &[Self; 2])| {
                    Ok([(row * len as i64 + column)?, (down * across)?])
                };
                corners = pairs.map(corner).collect::<Result<_>>()?;
            }
            let fill = match sampling.padding {
                Some(PadWith::Constant(fill)) if fill != 0.0 => Some(fill),
                _ => None,
            };
            let pixels = self.reshape(&[samples, channels, sides.iter().product()])?;
            let pixels = fill.map_or(Ok(pixels.clone()), |fill| pixels - fill)?;
            let terms = corners.iter().map(|[place, weight]| {
                pixels.gather(2, &place.broadcast_to(&[samples, channels, count])?)? * weight
            });
            let sum = terms
                .reduce(|sum, term| sum? + term)
                .expect("a place has a corner")?;
            (fill.map_or(Ok(sum.clone()), |fill| sum + fill)?)
                .reshape(&[&[samples, channels], size].concat())
        })
    }

    /// The grid for [`grid_sample`](Self::grid_sample) that applies these matrices, `[n, 2, 3]` or `[n, 3, 4]`, to
    /// the places of a result of this `shape`.
    pub fn affine_grid(&self, shape: &[usize], align_corners: bool) -> Result<Self> {
        self.doing("affine_grid", || {
            let sides = shape.get(2..).unwrap_or_default();
            if sides.is_empty()
                || shape.contains(&0)
                || self.shape() != [shape[0], sides.len(), sides.len() + 1]
            {
                return Err(Error::Shape(format!(
                    "these are no matrices for a result of {shape:?}"
                )));
            }
            // Sums of products, since a matrix product might round the places to 16 bits.
            let column = |number: usize| {
                (self.to_dtype(DType::F32)?.select(2, number)?)
                    .reshape(&[&shape[..1], &vec![1; sides.len()], &[INFER]].concat())
            };
            (sides.iter().rev().enumerate()).try_fold(
                column(sides.len())?,
                |grid, (number, &len)| {
                    let end = if align_corners && len > 1 {
                        1.0
                    } else {
                        1.0 - 1.0 / len as f64
                    };
                    let places = Self::linspace(-end, end, len, self.device())?;
                    grid + places.reshape(&[&[len], &vec![1; number + 1][..]].concat())?
                        * column(number)
                },
            )
        })
    }
}
