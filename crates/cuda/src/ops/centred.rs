//! The two passes of group norm. Each method computes what the CPU's of the same name does.

use super::reduce::{Columns, SHORT};
use super::resample::for_samples;
use crate::module::launch;
use crate::span::Floats;
use crate::{Gpu, Result, Span};

#[derive(Clone, Copy)]
#[repr(C)]
struct Centred {
    images: [Floats; 2],
    tables: [u64; 4],
    has_gradient: u32,
}

impl Gpu {
    /// The scratch that [`centred_sums`](Self::centred_sums) needs.
    pub fn centred_sums_scratch(&self, [samples, pixels, channels]: [usize; 3]) -> usize {
        2 * samples * Columns::new(pixels, channels, SHORT, &[]).partials()
    }

    /// Makes `sums` the `[samples, 2, channels]` totals of `g` and of `g * (x - centre)`.
    pub fn centred_sums(
        &self,
        shape @ [samples, pixels, channels]: [usize; 3],
        (x, g): (Span, Option<Span>),
        centres: Span,
        sums: Span,
        scratch: Span,
    ) -> Result<()> {
        let (has_gradient, g) = (g.is_some().into(), g.unwrap_or(x));
        x.expect_floats(&shape);
        g.expect_floats(&shape);
        centres.expect(&[samples, channels]);
        let partials = scratch.slice(0..self.centred_sums_scratch(shape));
        let columns = Columns::new(pixels, channels, SHORT, &[x, g, centres, partials]);
        let inputs = Centred {
            images: [x.floats(), g.floats()],
            tables: [centres.address, 0, 0, 0],
            has_gradient,
        };
        let grid @ [_, parts] = columns.grid(samples);
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                centred_sums(columns, inputs, partials.address)
            )
        }?;
        self.sum_short([samples, parts, 2 * channels], 1.0, false, partials, sums)
    }

    /// Makes `out` equal `(x - centre) * gain + offset`, plus `g * factor` if there is a `g`.
    pub fn centred_line(
        &self,
        [samples, pixels, channels]: [usize; 3],
        (x, g): (Span, Option<Span>),
        tables: [Span; 4],
        out: Span,
    ) -> Result<()> {
        let image = |span| (Some(span), [samples, 1, pixels, channels]);
        let [centres, gains, offsets, factors] = tables.map(|table| {
            table.expect(&[samples, channels]);
            (Some(table), [samples, 1, 1, channels])
        });
        let (x, g, has_gradient) = (image(x), image(g.unwrap_or(x)), g.is_some().into());
        let arrays = [x, g, centres, gains, offsets, factors, image(out)];
        for_samples(arrays, |grid, pixels, [x, g, tables @ .., out]| {
            let inputs = Centred {
                images: [x, g],
                tables: tables.map(|table| table.address),
                has_gradient,
            };
            // SAFETY: `for_samples` checks the lengths.
            unsafe { launch!(self.module, grid, centred_line(pixels, inputs, out)) }
        })
    }
}
