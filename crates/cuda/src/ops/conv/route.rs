//! Putting a job as cuDNN takes it: in one format, and with any reflection written out.

use plimsoll_cpu::{Conv, ConvPass, Epilogue};

use super::around::ColumnSums;
use super::{Job, sizes, written_out};
use crate::cudnn::{ALIGNMENT, ConvGraph, Cudnn, Fusion, Graph, Plan, written_by};
use crate::ops::copies::Copies;
use crate::{Format, Gpu, Result, Span};

/// One of cuDNN's engines, with the copies of `x`, the weight and `y` that it needs.
pub(super) struct Route<'a> {
    cudnn: &'a Cudnn,
    graph: ConvGraph,
    plan: Plan,
    copies: Copies,
}

pub(super) fn is_aligned(span: Span) -> bool {
    span.address.is_multiple_of(ALIGNMENT as u64)
}

/// The epilogue as cuDNN's ready-made kernels take it, if they do. In 16 bits they would round the bias.
pub(super) fn fusion(
    pass: ConvPass,
    formats: [Format; 3],
    epilogue: Epilogue<Format>,
) -> Option<Fusion> {
    let suits = pass == ConvPass::Forward
        && epilogue.bias.is_some()
        && [formats[2]]
            .into_iter()
            .chain(epilogue.addend)
            .all(|format| format == Format::F32)
        && epilogue.slope.is_none_or(|slope| slope == 0.0);
    suits.then_some(Fusion {
        has_addend: epilogue.addend.is_some(),
        has_relu: epilogue.slope.is_some(),
    })
}

impl Route<'_> {
    pub fn scratch(&self) -> usize {
        self.copies.scratch() + self.plan.workspace
    }

    pub fn is_aligned(&self, job: Job, scratch: Span) -> bool {
        let arrays = job.arrays().into_iter().zip(self.copies.0);
        let in_place = arrays.filter_map(|(array, copy)| copy.is_none().then_some(array));
        in_place.chain([scratch]).all(is_aligned)
    }
}

impl Gpu {
    /// The best route that fits in `scratch` elements. Where cuDNN has none in 16 bits, one in `f32`
    /// will do. A result that it `adds` is made in a copy, since an engine that fails may have written some.
    pub(super) fn route(
        &self,
        (conv, pass): (&Conv, ConvPass),
        formats: [Format; 3],
        fusion: Option<Fusion>,
        adds: bool,
        scratch: usize,
    ) -> Result<Option<Route<'_>>> {
        let Ok(cudnn) = &self.cudnn else {
            return Ok(None);
        };
        let (reflects, conv) = (
            written_out(conv).is_some(),
            written_out(conv).unwrap_or(*conv),
        );
        let [x, weight, y] = sizes(&conv);
        let lens = [conv.batch * x, weight, conv.batch * y];
        let half = (self.factors != Format::F32).then_some((self.factors, None));
        let fused = fusion.map(|fusion| (Format::F32, Some(fusion)));
        for (format, fusion) in half.into_iter().chain(fused).chain([(Format::F32, None)]) {
            let copies = Copies([0, 1, 2].map(|place| {
                let is_needed = formats[place] != format || [reflects, adds, false][place];
                is_needed.then_some((lens[place], format))
            }));
            let graph = ConvGraph {
                conv,
                pass,
                format,
                fusion,
            };
            if let Some(most) = scratch.checked_sub(copies.scratch())
                && let Some(plan) = cudnn.choose(&Graph::Conv(graph), most)?
            {
                return Ok(Some(Route {
                    cudnn,
                    graph,
                    plan,
                    copies,
                }));
            }
        }
        Ok(None)
    }

    /// Returns whether cuDNN did the job.
    pub(super) fn convolve_with_cudnn(
        &self,
        route: &Route,
        job: Job,
        [before, after]: [ColumnSums; 2],
        scratch: Span,
    ) -> Result<bool> {
        let (copies, workspace) = route.copies.carve(scratch);
        let (own, output) = (job.arrays(), written_by(job.pass));
        let padded = copies[0].filter(|_| output != 0 && written_out(&job.conv).is_some());
        self.prepare(job, padded, before)?;
        for input in (usize::from(padded.is_some())..3).filter(|&place| place != output) {
            copies[input].map_or(Ok(()), |copy| self.convert(own[input], copy))?;
        }
        let mut arrays = Vec::from_iter((0..3).map(|place| copies[place].unwrap_or(own[place])));
        let mut rest = Epilogue {
            addend: job.epilogue.addend.or(job.adds.then_some(own[output])),
            ..job.epilogue
        };
        if route.graph.fusion.is_some() {
            arrays.extend(rest.addend.into_iter().chain(rest.bias));
            rest = Epilogue::of_bias(None);
        }
        let arrays = Vec::from_iter(arrays.into_iter().map(Span::pointer));
        // SAFETY: the job's arrays were checked against its convolution, and the copies were carved for the graph.
        let has_run = unsafe {
            route
                .cudnn
                .run(&Graph::Conv(route.graph), &route.plan, &arrays, workspace)
        }?;
        if has_run {
            self.finish(job, copies[output], rest, after)?;
        }
        Ok(has_run)
    }
}
