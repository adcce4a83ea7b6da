//! Putting attention as cuDNN takes it. One launch copies some heads into the scratch: in 16 bits, with shared
//! keys repeated, and padded. Another copies the results out.

use plimsoll_cpu::Attention as Geometry;

use super::Heads;
use crate::cudnn::{AttentionGraph, Cudnn, Graph, Plan};
use crate::module::{launch, threads_for};
use crate::ops::copies::{carve, room_for};
use crate::ops::{MAX_INDEX, pieces};
use crate::span::Floats;
use crate::{Format, Gpu, Result, Span};

/// With fewer, as in generating text, the copies and the padding cost more than tensor cores save.
const FEWEST_QUERIES: usize = 32;
/// The widest heads whose gradients cuDNN has on every card, and what widths must be a multiple of.
const MAX_WIDTH: usize = 128;
const WIDTH_UNIT: usize = 8;
/// The most arrays that a launch copies.
const COPIES: usize = 5;

/// The caller's arrays, in the order of the graph's.
#[derive(Clone, Copy)]
pub(super) struct Arrays<'a> {
    pub read: &'a [Heads],
    pub made: &'a [Heads],
    pub statistics: Span<'a>,
}

pub(super) struct Route<'a> {
    cudnn: &'a Cudnn,
    graph: AttentionGraph,
    plan: Plan,
    pub scratch: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct HeadsCopy {
    own: Heads,
    copy: Floats,
    /// The own rows, the copy's, and their width.
    extents: [u32; 3],
    /// So many heads share one of its own, and the first has this place among them.
    group: [u32; 2],
}

#[repr(C)]
struct HeadsCopies {
    arrays: [HeadsCopy; COPIES],
    statistics: u64,
    log_sums: u64,
    /// The heads that are copied, counted through the batch. The copies' later ones are padding.
    first: u64,
    count: u32,
    padded_count: u32,
    heads: u32,
    is_outward: u32,
}

/// cuDNN compiles a kernel for each length, which takes about a second. No causal query sees a later key,
/// so those lengths are padded to one of a few.
fn padded(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 8).max(64))
}

/// The length and format of each array of a graph.
fn copies(graph: &AttentionGraph) -> Vec<(usize, Format)> {
    let halves =
        (graph.arrays().into_iter()).map(|[len, width]| (graph.heads * len * width, graph.format));
    let columns =
        vec![(graph.heads * graph.queries, Format::F32); 1 + usize::from(graph.is_gradient)];
    halves.chain(columns).collect()
}

impl Gpu {
    /// The graph of one head, if cuDNN has fused attention for it.
    fn fused_graph(
        &self,
        of: &Geometry,
        is_masked: bool,
        is_gradient: bool,
    ) -> Option<AttentionGraph> {
        let Geometry {
            queries,
            keys,
            width,
            value_width,
            ..
        } = *of;
        let suits = self.factors != Format::F32
            && !is_masked
            && of.dropout == 0.0
            && queries.min(keys) >= FEWEST_QUERIES
            && queries.saturating_mul(keys) <= MAX_INDEX / 2
            && [width, value_width]
                .iter()
                .all(|&width| width <= MAX_WIDTH && width.is_multiple_of(WIDTH_UNIT))
            && of
                .causal
                .is_none_or(|it| it.shift == 0 && it.window >= keys && queries == keys);
        let [queries, keys] = [queries, keys].map(|len| of.causal.map_or(len, |_| padded(len)));
        suits.then_some(AttentionGraph {
            heads: 1,
            queries,
            keys,
            width,
            value_width,
            is_causal: of.causal.is_some(),
            format: self.factors,
            is_gradient,
        })
    }

    /// The route that takes the most heads at a time in `most` elements of scratch.
    pub(super) fn fused_route(
        &self,
        of: &Geometry,
        is_masked: bool,
        is_gradient: bool,
        most: usize,
    ) -> Result<Option<Route<'_>>> {
        let cudnn = self
            .cudnn
            .as_ref()
            .ok()
            .filter(|cudnn| cudnn.has_fused_attention());
        let Some((cudnn, one)) = cudnn.zip(self.fused_graph(of, is_masked, is_gradient)) else {
            return Ok(None);
        };
        let (scores, longest) = (one.queries * one.keys, one.queries.max(one.keys));
        let at_once = (self.items_in_a_launch(5 * scores * (one.width + one.value_width)))
            .min(MAX_INDEX / scores.max(longest * MAX_WIDTH));
        let all = of.batch * of.heads;
        // Each count is compiled, so the tiles of one op share the powers of two.
        let powers = (0..all.next_power_of_two().ilog2())
            .rev()
            .map(|power| 1 << power);
        for heads in [all]
            .into_iter()
            .chain(powers)
            .filter(|heads| (1..=at_once).contains(heads))
        {
            let graph = AttentionGraph { heads, ..one };
            let room: usize = copies(&graph).into_iter().map(room_for).sum();
            // Planning is slow, so it waits until the scores' gradients would fit.
            let likely = room + if is_gradient { heads * scores / 2 } else { 0 };
            if likely > most {
                continue;
            }
            let Some(plan) = cudnn.choose(&Graph::Attention(graph), usize::MAX)? else {
                break;
            };
            let scratch = likely.max(room + plan.workspace);
            if scratch <= most {
                return Ok(Some(Route {
                    cudnn,
                    graph,
                    plan,
                    scratch,
                }));
            }
        }
        Ok(None)
    }

    /// Returns whether cuDNN did the job. The arrays have been checked against the geometry.
    pub(super) fn attend_with_cudnn(
        &self,
        of: &Geometry,
        is_masked: bool,
        arrays: Arrays,
        mut scratch: Span,
    ) -> Result<bool> {
        let is_gradient = arrays.made.len() > 1;
        let Some(Route {
            cudnn, graph, plan, ..
        }) = self.fused_route(of, is_masked, is_gradient, scratch.len())?
        else {
            return Ok(false);
        };
        let lent = Vec::from_iter(
            copies(&graph)
                .into_iter()
                .map(|copy| carve(&mut scratch, copy)),
        );
        let numbers = graph.numbers(of.scale);
        let on_host = numbers
            .iter()
            .map(|number| std::ptr::from_ref(number).cast_mut().cast());
        let pointers = Vec::from_iter(lent.iter().map(|span| span.pointer()).chain(on_host));

        let own = arrays.read.iter().chain(arrays.made);
        let described = (0..).zip(own).zip(&lent).zip(graph.arrays()).map(
            |(((place, &own), copy), [rows, width])| {
                let own_rows = if matches!(place, 1 | 2 | 6 | 7) {
                    of.keys
                } else {
                    of.queries
                };
                let group = if matches!(place, 1 | 2) {
                    [of.group, of.first_in_group]
                } else {
                    [1, 0]
                };
                HeadsCopy {
                    own,
                    copy: copy.floats(),
                    extents: [own_rows, rows, width].map(|len| len as u32),
                    group: group.map(|heads| heads as u32),
                }
            },
        );
        let described = Vec::from_iter(described);
        let (inward, outward) = described.split_at(arrays.read.len());
        for heads in pieces(of.batch * of.heads, graph.heads) {
            let copy = |some: &[HeadsCopy], is_outward: bool| {
                let all = HeadsCopies {
                    arrays: std::array::from_fn(|at| some.get(at).copied().unwrap_or_default()),
                    // They travel with the first array, which has a row for each query.
                    statistics: if is_outward == is_gradient {
                        0
                    } else {
                        arrays.statistics.address
                    },
                    log_sums: lent[described.len()].address,
                    first: heads.start as u64,
                    count: heads.len() as u32,
                    padded_count: graph.heads as u32,
                    heads: of.heads as u32,
                    is_outward: is_outward.into(),
                };
                let longest = lent.iter().map(|copy| copy.len()).max().unwrap_or(0);
                let grid = [threads_for(longest.div_ceil(WIDTH_UNIT))[0], some.len()];
                // SAFETY: the caller has checked its arrays, and each copy was carved to its extents.
                unsafe { launch!(self.module, grid, copy_heads(all)) }
            };
            copy(inward, false)?;
            // SAFETY: the copies and the numbers are the graph's own.
            if !unsafe { cudnn.run(&Graph::Attention(graph), &plan, &pointers, scratch) }? {
                return Ok(false);
            }
            copy(outward, true)?;
        }
        Ok(true)
    }
}
