//! Attention, whose three gradients share one pass.

use std::rc::Rc;

use plimsoll_cpu::{Attention, AttentionInputs, Causal, Cpu, Strided};
use plimsoll_cuda::Gpu;
use smallvec::smallvec;

use crate::context::is_recording;
use crate::random_stream::next_draw;
use crate::tensor::{Call, Flow, is_composing, through_twin};
use crate::{
    AttentionOptions, Axes, CpuLaunch, CudaLaunch, DType, Draw, Error, Index, Indices, Layout, Op,
    Order, Plan, RawTensor, Reach, Result, Tensor, Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// `softmax(q kᵀ / √width) v` for each head, in memory that is linear in the length: the scores
    /// are made a tile at a time, and made again for the gradients.
    ///
    /// Each input is `[batch, heads, length, width]`, with any strides. The queries may have a length
    /// of their own, and the values a width of their own. The keys and values may have fewer heads, each
    /// for a group of neighbouring heads of the queries. A query that may see no key gives zeros.
    /// With a mask that needs a gradient, such as a learnt bias, it goes op by op and holds all the scores.
    /// Joining the heads of the result again, as below, takes no copy.
    ///
    /// ```
    /// use plimsoll::{AttentionOptions, Device, DeviceKind, DeviceOptions, Tensor};
    ///
    /// # fn main() -> plimsoll::Result<()> {
    /// # let device = Device::open(&DeviceOptions::new(DeviceKind::Cpu))?;
    /// let tokens = Tensor::normal(0.0, 1.0, &[2, 10, 64], &device)?;
    /// let heads = tokens.reshape(&[2, 10, 4, 16])?.permute(&[0, 2, 1, 3])?;
    /// let mixed = Tensor::attention(&heads, &heads, &heads, &AttentionOptions::new().causal())?;
    /// let tokens = mixed.permute(&[0, 2, 1, 3])?.reshape(&[2, 10, 64])?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn attention(
        queries: &Self,
        keys: &Self,
        values: &Self,
        options: &AttentionOptions,
    ) -> Result<Self> {
        let inputs = [queries, keys, values];
        let (call, attending) = Attending::new(inputs, options).map_err(|error| {
            let [q, k, v] = inputs.map(Self::shape);
            error.context(format_args!(
                "attention of queries {q:?}, keys {k:?} and values {v:?}"
            ))
        })?;
        if attending.learns_mask() {
            return call
                .end()
                .and_then(|()| attending.twin(&attending.sequences));
        }
        let op = attending.op(Some(
            queries
                .device()
                .product_dtype([queries.raw(), values.raw()]),
        ));
        let made: [_; 2] = queries
            .device()
            .apply(op, &Vec::from_iter(attending.inputs()))?;
        call.gives(made[0].clone(), move |g, to| {
            attending.backward(made, g, to)
        })
    }
}

/// One use of attention.
#[derive(Clone)]
struct Attending {
    geometry: Attention,
    /// The queries, keys and values.
    sequences: [Tensor; 3],
    /// Booleans that allow a score, or numbers to add to it; and the same with the scores' shape.
    mask: Option<(Tensor, RawTensor)>,
    draw: Option<Draw>,
}

impl Attending {
    fn new([q, k, v]: [&Tensor; 3], options: &AttentionOptions) -> Result<(Call, Self)> {
        let (&[batch, heads, queries, width], &[_, shared, keys, value_width]) =
            (q.shape(), v.shape())
        else {
            return Err(Error::Shape(
                "expected [batch, heads, length, width]".into(),
            ));
        };
        if k.shape() != [batch, shared, keys, width]
            || v.shape() != [batch, shared, keys, value_width]
            || !heads.is_multiple_of(shared)
            || shared > heads
        {
            return Err(Error::Shape(
                "keys must have the queries' width and the values' length and heads, which must divide the queries' heads, and all the same batch".into(),
            ));
        }
        if width == 0 || value_width == 0 {
            return Err(Error::Shape("a width is 0".into()));
        }
        if !(0.0..=1.0).contains(&options.dropout) {
            return Err(Error::Input(format!(
                "the probability of dropout must be from 0 to 1, not {}",
                options.dropout
            )));
        }
        if options.window == Some(0) || (options.has_earlier_keys && keys < queries) {
            return Err(Error::Input("a window needs at least 1 key, and after_earlier_keys at least a key for each query".into()));
        }
        let causal = options.window.map(|window| Causal {
            shift: if options.has_earlier_keys {
                keys - queries
            } else {
                0
            },
            window,
        });
        let mask = options.combined_mask()?;

        let scores = [batch, heads, queries, keys];
        let draw = (options.dropout > 0.0 && crate::is_training()).then(|| next_draw(&scores));
        let inputs = Vec::from_iter([q, k, v].into_iter().chain(&mask));
        let settings = (
            causal,
            options.scale,
            draw.map(|draw| (options.dropout, draw.key)),
        );
        // The kernels draw one run of numbers, in the order of the batch and then the heads.
        let whole: &[usize] = if draw.is_some() || shared < heads {
            &[1, 2, 3]
        } else {
            &[2, 3]
        };
        let call = Call::new("attention", &inputs, &settings, |shapes| {
            Axes::along(shapes, whole)
        });
        let draw = draw.map(|draw| call.locate(draw, &scores));
        if draw.is_some_and(|draw| draw.skip > 0) {
            call.couple();
        }
        let geometry = Attention {
            batch,
            heads,
            queries,
            keys,
            width,
            value_width,
            group: heads.checked_div(shared).unwrap_or(1),
            first_in_group: 0,
            causal,
            scale: options.scale.unwrap_or((width as f64).sqrt().recip()) as f32,
            dropout: draw.map_or(0.0, |_| options.dropout as f32),
            draw: draw.map_or([0; 2], |draw| [draw.key, draw.offset]),
        };
        let mask = mask.map(|mask| mask.raw().broadcast_to(&scores).map(|full| (mask, full)));
        let mask = mask
            .transpose()
            .map_err(|error| error.context("the mask"))?;
        let sequences = [without_gaps(q)?, without_gaps(k)?, without_gaps(v)?];
        Ok((
            call,
            Self {
                geometry,
                sequences,
                mask,
                draw,
            },
        ))
    }

    /// `made` is the result and its statistics.
    fn backward(self, made: [RawTensor; 2], g: Tensor, to: &mut Flow<'_>) -> Result<()> {
        if is_composing() {
            return through_twin(g, to, &self.sequences.each_ref(), &|inputs| {
                self.twin(inputs)
            });
        }
        let inputs = Vec::from_iter(self.inputs().chain([&made[0], g.raw(), &made[1]]));
        let gradients: [_; 3] = g.device().apply(self.op(None), &inputs)?;
        let group = self.geometry.group;
        drop((self, made, g));
        (0..).zip(gradients).try_for_each(|(place, gradient)| {
            to.give(place, |_| match place == 0 || group == 1 {
                true => Ok(Tensor::from_raw(gradient)),
                false => sum_of_groups(Tensor::from_raw(gradient), group),
            })
        })
    }

    /// The kernels give a mask no gradient.
    fn learns_mask(&self) -> bool {
        is_recording() && self.mask.iter().any(|(mask, _)| mask.node().is_some())
    }

    /// It holds all the scores.
    fn twin(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let Attention {
            batch,
            heads,
            queries,
            keys,
            causal,
            scale,
            dropout,
            ..
        } = self.geometry;
        let [shared_keys, values] =
            [1, 2].map(|at| for_each_head(&inputs[at], self.geometry.group));
        let mut scores = (inputs[0].product_as(DType::F32, &shared_keys?.transposed()?, None)?
            * f64::from(scale))?;
        scores = match &self.mask {
            Some((mask, _)) if mask.dtype() == DType::Bool => {
                mask.if_else(scores, f64::NEG_INFINITY)?
            }
            Some((mask, _)) => (scores + mask)?,
            None => scores,
        };
        if let Some(Causal { shift, window }) = causal {
            let [keys, queries] = [keys, queries].map(|len| Tensor::arange(len, scores.device()));
            let ages = ((queries?.unsqueeze(1)? + shift as i64)? - keys)?;
            let is_seen = ages
                .ge(0)?
                .logical_and(ages.lt(i64::try_from(window).unwrap_or(i64::MAX))?)?;
            scores = is_seen.if_else(scores, f64::NEG_INFINITY)?;
        }
        let sees_nothing = scores.eq(f64::NEG_INFINITY)?.all_over(&[3])?;
        let mut weights = scores
            .masked_fill(&sees_nothing, 0)?
            .softmax(3)?
            .masked_fill(&sees_nothing, 0)?;
        if let Some(draw) = self.draw {
            let as_drawn = weights
                .transposed()?
                .reshape(&[batch, heads * keys, queries])?;
            let kept = as_drawn.dropped(dropout.into(), draw, true)?;
            weights = kept.reshape(&[batch, heads, keys, queries])?.transposed()?;
        }
        weights.product_as(DType::F32, &values?, None)
    }

    fn op(&self, result: Option<DType>) -> Attend {
        let (geometry, is_masked) = (self.geometry, self.mask.is_some());
        Attend {
            geometry,
            is_masked,
            result,
        }
    }

    fn inputs(&self) -> impl Iterator<Item = &RawTensor> {
        (self.sequences.iter().map(Tensor::raw)).chain(self.mask.iter().map(|(_, full)| full))
    }
}

/// Repeats each head of keys or values for the heads that share it.
fn for_each_head(shared: &Tensor, group: usize) -> Result<Tensor> {
    let [batch, heads, len, width] = shared.dims()?;
    shared
        .unsqueeze(2)?
        .broadcast_to(&[batch, heads, group, len, width])?
        .flatten(1, 2)
}

fn sum_of_groups(gradient: Tensor, group: usize) -> Result<Tensor> {
    let [batch, heads, len, width] = gradient.dims()?;
    let groups = gradient
        .transpose(1, 2)?
        .reshape(&[batch, len, heads / group, group, width])?;
    groups.sum_axes(&[3])?.transpose(1, 2)
}

/// The CPU widens all that a 16-bit input spans, which for a slice is its neighbours too.
fn without_gaps(sequence: &Tensor) -> Result<Tensor> {
    let (raw, layout) = (sequence.raw(), sequence.raw().layout());
    let has_gaps = layout.span().len() > layout.count();
    Ok(
        match has_gaps && layout.dtype().is_half() && raw.device().gpu().is_none() {
            true => sequence.lying_as(raw.dense_in(&layout.order())?),
            false => sequence.clone(),
        },
    )
}

/// The inputs are the queries, keys, values and any mask. For the gradients the result, its gradient
/// and the statistics follow.
#[derive(Debug)]
struct Attend {
    geometry: Attention,
    is_masked: bool,
    /// The type of the result, or `None` to make the gradients.
    result: Option<DType>,
}

const MASK: usize = 3;

impl Attend {
    /// The place of the result among the inputs of the gradients.
    fn saved(&self) -> usize {
        MASK + usize::from(self.is_masked)
    }
}

impl Op for Attend {
    fn name(&self) -> &'static str {
        match self.result {
            Some(_) => "attention",
            None => "attention gradient",
        }
    }

    fn takes(&self, place: usize, dtype: DType) -> bool {
        dtype.is_float() || (place, dtype) == (MASK, DType::Bool)
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let (shapes, heads_joined) = (self.geometry.shapes(), Order(smallvec![0, 2, 1, 3]));
        let layout = |dtype, at: usize| Layout::dense(dtype, &shapes[at], &heads_joined);
        let gradient = |at: usize| layout(layouts[at].dtype(), at);
        let statistics = Layout::row_major(DType::F32, &self.geometry.statistics())?;
        let (plan, passes) = match self.result {
            Some(dtype) => (Plan::new([layout(dtype, 3)?, statistics]), 2),
            None => (Plan::new([gradient(0)?, gradient(1)?, gradient(2)?]), 5),
        };
        Ok(plan.flops(self.geometry.cost().into_iter().chain([passes])))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let Attention {
            batch,
            heads,
            group,
            dropout,
            ..
        } = self.geometry;
        let index = |len, axis, shared: Reach| {
            let index = Index::independent(len)
                .along([0].into_iter().chain(MASK..layouts.len()), axis)
                .reaching([1, 2], axis, shared);
            // Dropout draws one run of numbers.
            if dropout > 0.0 { index.nested() } else { index }
        };
        let groups = match group {
            1 => Reach::Steps(1),
            _ => Reach::Mapped(Rc::new(move |heads| {
                heads.start / group..heads.end.div_ceil(group)
            })),
        };
        Indices::over(layouts)
            .with(index(batch, 0, Reach::Steps(1)))
            .with(index(heads, 1, groups))
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let (whole, [batch, heads, _, _]) = (self.geometry, tile.dims(0));
        let earlier = (tile.start(0, 0) * whole.heads + tile.start(0, 1)) as u64;
        let skipped = earlier
            .wrapping_mul(whole.keys as u64)
            .wrapping_mul(whole.queries as u64);
        let draw = [whole.draw[0], whole.draw[1].wrapping_add(skipped)];
        Some(Box::new(Self {
            geometry: Attention {
                batch,
                heads,
                first_in_group: tile.start(0, 1) % whole.group,
                draw,
                ..whole
            },
            ..*self
        }))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.attention_scratch(&self.geometry)
    }

    fn needs_f32(&self, place: usize, is_on_gpu: bool) -> bool {
        !(is_on_gpu || self.is_masked && place == MASK)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, layouts, data) = (launch.cpu, launch.layouts, launch.inputs.clone());
        let strided = |at: usize| Strided {
            data: data[at],
            strides: layouts[at].strides(),
        };
        let inputs = AttentionInputs {
            sequences: [0, 1, 2].map(strided),
            mask: self.is_masked.then(|| Strided {
                data: launch.input(MASK).values(),
                strides: layouts[MASK].strides(),
            }),
        };
        let (of, at) = (&self.geometry, self.saved());
        if self.result.is_some() {
            return cpu.attention(of, &inputs, launch.outputs(), launch.scratch);
        }
        let (results, outputs) = ([at, at + 1].map(strided), launch.outputs());
        cpu.attention_gradients(of, &inputs, results, data[at + 2], outputs, launch.scratch);
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], most: usize) -> Result<usize> {
        Ok(gpu.attention_scratch(&self.geometry, self.is_masked, self.result.is_none(), most)?)
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let strided = |at: usize| plimsoll_cuda::Strided {
            data: launch.inputs[at],
            strides: launch.layouts[at].strides(),
        };
        let inputs = plimsoll_cuda::AttentionInputs {
            sequences: [0, 1, 2].map(strided),
            mask: self.is_masked.then(|| strided(MASK)),
        };
        let (gpu, of, at, out) = (launch.gpu, &self.geometry, self.saved(), launch.outputs);
        if self.result.is_some() {
            return Ok(gpu.attention(of, &inputs, [out[0], out[1]], launch.scratch)?);
        }
        let (results, statistics) = ([at, at + 1].map(strided), launch.inputs[at + 2]);
        let gradients = [out[0], out[1], out[2]];
        Ok(gpu.attention_gradients(of, &inputs, results, statistics, gradients, launch.scratch)?)
    }
}
