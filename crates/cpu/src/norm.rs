//! Batch and instance normalisation of channels-last images by given moments, with an optional leaky ReLU.

use crate::{
    Cpu, Floats, FloatsMut, check,
    floats::SharedFloats,
    reduce::{Matrices, Place, Strip, WIDTH},
    simd::{Vector, vectorised},
};

/// Normalises each column of each matrix. Batch norm has one matrix, and instance norm one for each sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// A row is a pixel, and a column is a channel.
    pub shape: Matrices,
    /// The rows that the moments are of, of which `shape` may have only some.
    pub population: usize,
    /// Added to the variance.
    pub epsilon: f32,
    /// The slope of a leaky ReLU that follows, if one does.
    pub slope: Option<f32>,
    /// Where that levels off, as ReLU6 does. It may be infinite.
    pub ceiling: f32,
}

/// What a [`Norm`] reads.
#[derive(Clone, Copy, Debug)]
pub struct NormInputs<T, X = T> {
    /// The matrices.
    pub x: X,
    /// The means and the variances, each `[outer, inner]`.
    pub moments: [T; 2],
    /// A weight and a bias for each column.
    pub affine: Option<[T; 2]>,
    /// Added last to the matrices that are made: a residual, or a gradient so far.
    pub addend: Option<X>,
}

type Inputs<'a> = NormInputs<&'a [f32], Floats<'a>>;

impl Norm {
    #[track_caller]
    fn check(&self, inputs: Inputs, images: &[Floats], tables: &[&[f32]]) {
        let Matrices { outer, inner, .. } = self.shape;
        for image in images.iter().chain([&inputs.x]).chain(&inputs.addend) {
            check::length("an image", image.len(), &self.shape.extents());
        }
        for table in tables.iter().chain(&inputs.moments) {
            check::dense("a table", table, &[outer, inner]);
        }
        for vector in inputs.affine.into_iter().flatten() {
            check::dense("a vector", vector, &[inner]);
        }
    }

    /// Spreads the row that an `[outer, inner]` table has for a strip's matrix.
    fn spread_row(&self, table: &[f32], strip: &Strip) -> [f32; WIDTH] {
        strip.spread(|column| table[strip.matrix * self.shape.inner + column])
    }

    fn spread(&self, inputs: Inputs, strip: &Strip) -> Spread {
        let [means, mut scales] = inputs.moments.map(|table| self.spread_row(table, strip));
        for scale in &mut scales[..strip.width] {
            *scale = (*scale + self.epsilon).sqrt().recip();
        }
        let [weights, biases] = inputs.affine.map_or([[1.0; WIDTH], [0.0; WIDTH]], |both| {
            both.map(|vector| strip.spread(|column| vector[column]))
        });
        Spread {
            vectors: [means, scales, weights, biases],
            slope: self.slope.unwrap_or(1.0),
            ceiling: self.ceiling,
        }
    }
}

impl Cpu {
    /// Normalises into `y`.
    pub fn norm(&self, norm: &Norm, inputs: Inputs, y: FloatsMut) {
        norm.check(inputs, &[y.as_floats()], &[]);
        let y = SharedFloats::new(y);
        self.for_strips(norm.shape, &|strip| {
            let spread = norm.spread(inputs, strip);
            // SAFETY: strips are disjoint.
            vectorised!(self, unsafe {
                strip.map(
                    ([inputs.x], inputs.addend),
                    y,
                    #[inline(always)]
                    |place, [x]| spread.output::<V>(place, x),
                )
            });
        });
    }

    /// From `dy`, each block's terms of the gradients of the weight and of the bias.
    pub fn norm_sums(&self, norm: &Norm, inputs: Inputs, dy: Floats, sums: [&mut [f32]; 2]) {
        norm.check(inputs, &[dy], &[]);
        self.reduce(norm.shape, sums, |strip, totals| {
            let spread = norm.spread(inputs, strip);
            vectorised!(
                self,
                totals.of(
                    strip,
                    [inputs.x, dy],
                    #[inline(always)]
                    |place, images| {
                        let [normal, gradient] = spread.terms::<V>(place, images);
                        [gradient.mul(normal), gradient]
                    }
                )
            );
            |_, sums| sums
        });
    }

    /// From `dy`, the gradient of `x`. Where the moments are those of `x` itself, `through_moments`
    /// holds each matrix's totals of the [sums](Self::norm_sums).
    pub fn norm_gradient(
        &self,
        norm: &Norm,
        inputs: Inputs,
        dy: Floats,
        through_moments: Option<[&[f32]; 2]>,
        dx: FloatsMut,
    ) {
        norm.check(
            inputs,
            &[dy, dx.as_floats()],
            through_moments.as_slice().as_flattened(),
        );
        let (dx, each) = (SharedFloats::new(dx), (norm.population as f32).recip());
        self.for_strips(norm.shape, &|strip| {
            let spread = norm.spread(inputs, strip);
            let means = through_moments.map_or([[0.0; WIDTH]; 2], |sums| {
                sums.map(|sums| norm.spread_row(sums, strip).map(|sum| sum * each))
            });
            // SAFETY: strips are disjoint.
            vectorised!(self, unsafe {
                strip.map(
                    ([inputs.x, dy], inputs.addend),
                    dx,
                    #[inline(always)]
                    |place, images| spread.project::<V>(place, images, &means),
                )
            });
        });
    }
}

/// The means, scales, weights and biases, laid out as the columns lie in a strip's spans.
#[repr(C, align(64))]
struct Spread {
    vectors: [[f32; WIDTH]; 4],
    slope: f32,
    ceiling: f32,
}

impl Spread {
    /// The normalised value, and the result before the leaky ReLU.
    #[inline(always)]
    fn normalise<V: Vector>(&self, place: Place, x: V) -> [V; 2] {
        let [means, scales, weights, biases] = &self.vectors;
        let normal = x.sub(place.of(means)).mul(place.of(scales));
        [normal, normal.mul(place.of(weights)).add(place.of(biases))]
    }

    #[inline(always)]
    fn output<V: Vector>(&self, place: Place, x: V) -> V {
        let ([_, result], ceiling) = (self.normalise(place, x), V::splat(self.ceiling));
        ceiling.if_below(result, ceiling, result.leaky_relu(self.slope))
    }

    /// The normalised value, and the gradient that reaches the result.
    #[inline(always)]
    fn terms<V: Vector>(&self, place: Place, [x, dy]: [V; 2]) -> [V; 2] {
        let ([normal, result], zero) = (self.normalise(place, x), V::splat(0.0));
        let rectified = zero.if_below(result, dy, dy.mul(V::splat(self.slope)));
        [
            normal,
            V::splat(self.ceiling.next_down()).if_below(result, zero, rectified),
        ]
    }

    /// Takes out of the gradient its component along the normalised value, and its mean.
    #[inline(always)]
    fn project<V: Vector>(
        &self,
        place: Place,
        images: [V; 2],
        [along, mean]: &[[f32; WIDTH]; 2],
    ) -> V {
        let ([normal, gradient], [_, scales, weights, _]) =
            (self.terms(place, images), &self.vectors);
        let gain = place.of::<V>(scales).mul(place.of(weights));
        gradient
            .sub(place.of(mean))
            .sub(normal.mul(place.of(along)))
            .mul(gain)
    }
}
