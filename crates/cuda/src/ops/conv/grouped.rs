//! Our own kernel for grouped convolution.

use super::Job;
use super::own::{Conv, extents, scratch};
use crate::module::{launch, threads_for};
use crate::ops::Divisor;
use crate::span::Floats;
use crate::{Gpu, Result, Span};

#[derive(Clone, Copy)]
#[repr(C)]
struct Grouped {
    out: Floats,
    bias: u64,
    pass: u32,
    count: u32,
    depth: u32,
    part_depth: u32,
    adds: u32,
    channels: [Divisor; 2],
}

impl Gpu {
    pub(super) fn convolve_grouped(&self, job: Job, bias: Option<Span>, room: Span) -> Result<()> {
        let (conv, out, [_, depth, _]) = (job.conv, job.output(), extents(&job.conv, job.pass));
        let parts = scratch(&conv, job.pass, room.len()) / out.len();
        let part_depth = depth.div_ceil(parts.max(1));
        let grouped = Grouped {
            out: if parts > 0 { room } else { out }.floats(),
            bias: bias.map_or(0, |bias| bias.address),
            pass: job.pass as u32,
            count: out.len() as u32,
            depth: depth as u32,
            part_depth: part_depth as u32,
            adds: (job.adds && parts == 0).into(),
            channels: [conv.in_channels, conv.out_channels]
                .map(|channels| Divisor::new(channels / conv.groups)),
        };
        let grid = [threads_for(out.len())[0], depth.div_ceil(part_depth)];
        let (conv, [x, weight, y]) = (Conv::new(&conv), job.arrays().map(Span::floats));
        // SAFETY: `conv` checked the job's arrays and bias, and the room holds the parts.
        unsafe { launch!(self.module, grid, conv_grouped(grouped, conv, x, weight, y)) }?;
        if parts == 0 {
            return Ok(());
        }
        let partials = room.slice(0..grid[1] * out.len());
        self.sum_short([1, grid[1], out.len()], 1.0, job.adds, partials, out)
    }
}
