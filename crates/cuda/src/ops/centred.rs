//! The two passes of group norm. Each method computes what the CPU's of the same name does.

use plimsoll_cpu::Matrices;

use super::reduce::Columns;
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
    /// Each block's totals of `g` and of `g * (x - centre)`.
    pub fn centred_sums(
        &self,
        shape: Matrices,
        (x, g): (Span, Option<Span>),
        centres: Span,
        sums: [Span; 2],
    ) -> Result<()> {
        let (has_gradient, g) = (g.is_some().into(), g.unwrap_or(x));
        let (columns, grid) = Columns::over(shape, [&[x, g], &[centres], &sums]);
        let inputs = Centred {
            images: [x.floats(), g.floats()],
            tables: [centres.address, 0, 0, 0],
            has_gradient,
        };
        let [sums, along] = sums.map(|span| span.address);
        // SAFETY: the lengths were just checked.
        unsafe {
            launch!(
                self.module,
                grid,
                centred_sums(columns, inputs, sums, along)
            )
        }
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
