//! The two passes of which group norm and its gradient are made. Both take each channel of each
//! sample about a centre of its own.

use crate::{
    Cpu, Floats, FloatsMut, check,
    floats::SharedFloats,
    reduce::{Matrices, Place, Strip, Totals, WIDTH},
    simd::{Vector, vectorised},
};

/// Images are dense `[samples, pixels, channels]`, and tables are `[samples, channels]`.
impl Cpu {
    /// Each block's totals of `g` and of `g * (x - centre)`. Without a `g`, it is `x - centre` too.
    pub fn centred_sums(
        &self,
        shape: Matrices,
        (x, g): (Floats, Option<Floats>),
        centres: &[f32],
        sums: [&mut [f32]; 2],
    ) {
        let images = [x, g.unwrap_or(x)];
        for image in images {
            check::length("an image", image.len(), &shape.extents());
        }
        check::dense("the centres", centres, &[shape.outer, shape.inner]);
        self.reduce(shape, sums, |strip, totals| {
            let of_x = strip.spread(|channel| centres[strip.matrix * shape.inner + channel]);
            let of_g = if g.is_some() { &[0.0; WIDTH] } else { &of_x };
            vectorised!(self, add_terms::<V>(images, [&of_x, of_g], strip, totals));
            |_, sums| sums
        });
    }

    /// Makes `out` equal `(x - centre) * gain + offset`, plus `g * factor` if there is a `g`. The
    /// tables are those four in turn.
    pub fn centred_line(
        &self,
        shape @ [samples, _, channels]: [usize; 3],
        (x, g): (Floats, Option<Floats>),
        tables: [&[f32]; 4],
        out: FloatsMut,
    ) {
        let images = [x, g.unwrap_or(x)];
        for len in [images[0].len(), images[1].len(), out.len()] {
            check::length("an image", len, &shape);
        }
        for table in tables {
            check::dense("a table", table, &[samples, channels]);
        }
        let out = SharedFloats::new(out);
        self.for_strips(Matrices::new(shape), &|strip| {
            let tables = tables.map(|table| strip.spread(|at| table[strip.matrix * channels + at]));
            // SAFETY: strips are disjoint.
            vectorised!(self, unsafe {
                strip.map(
                    (images, None),
                    out,
                    #[inline(always)]
                    |place, [x, vector]| line::<V>(place, x, g.map(|_| vector), &tables),
                )
            });
        });
    }
}

#[inline(always)]
fn add_terms<V: Vector>(
    images: [Floats; 2],
    [of_x, of_g]: [&[f32; WIDTH]; 2],
    strip: &Strip,
    totals: &mut Totals<2>,
) {
    totals.of(
        strip,
        images,
        #[inline(always)]
        |place, [x, g]: [V; 2]| {
            let g = g.sub(place.of(of_g));
            [g, g.mul(x.sub(place.of(of_x)))]
        },
    );
}

#[inline(always)]
fn line<V: Vector>(place: Place, x: V, g: Option<V>, tables: &[[f32; WIDTH]; 4]) -> V {
    let [centres, gains, offsets, factors] = tables;
    let line = x
        .sub(place.of(centres))
        .mul(place.of(gains))
        .add(place.of(offsets));
    match g {
        Some(g) => line.add(g.mul(place.of(factors))),
        None => line,
    }
}
