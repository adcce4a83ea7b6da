//! cuDNN's handle, and the choice among its engines.

mod attention;
mod builder;
mod conv;
mod descriptor;
mod engines;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Mutex};

use plimsoll_cpu::{Conv, ConvPass, PaddingMode};

use crate::api::cudnn::sys::cudnnBackendHeurMode_t::{CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
use crate::api::cudnn::{Api, Handle, is_unsupported, is_vague, shortage};
use crate::api::{Status, call};
use crate::context::{Context, lock};
use crate::{Error, Format, Installed, Library, Result, Span};
pub(crate) use attention::AttentionGraph;
use builder::Builder;
pub(crate) use conv::{ConvGraph, Fusion, written_by};
use descriptor::{Answer, Descriptor};
pub(crate) use engines::Plan;
use engines::{Graphs, Terms};

/// cuDNN's fast kernels assume that arrays start at a multiple of this many bytes.
pub(crate) const ALIGNMENT: usize = 16;

/// cuDNN's own front end refuses fused attention in the two versions before this one.
const FUSED_ATTENTION_SINCE: usize = 91_002;

/// Past this many shapes the choices are made afresh. They come out the same.
const MAX_REMEMBERED: usize = 4096;

/// Something for cuDNN to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Graph {
    Conv(ConvGraph),
    Attention(AttentionGraph),
}

impl Graph {
    fn describe(&self, cudnn: Graphs) -> Answer<Arc<Descriptor>> {
        let mut builder = Builder::new(cudnn);
        match self {
            Self::Conv(conv) => conv.write(&mut builder),
            Self::Attention(attention) => attention.write(&mut builder),
        }?;
        builder.finish()
    }
}

pub(crate) struct Cudnn {
    api: Arc<Api>,
    context: Arc<Context>,
    handle: Mutex<Handle>,
    choices: Mutex<HashMap<Graph, Choices>>,
    tf32: bool,
    pub installed: Installed,
}

// SAFETY: a handle may move between threads that have bound its context.
unsafe impl Send for Cudnn {}
// SAFETY: the handle is used only under its lock.
unsafe impl Sync for Cudnn {}

/// The ways to run one graph, best first. An engine is planned only when needed.
#[derive(Default)]
struct Choices {
    plans: Vec<Plan>,
    engines: VecDeque<Arc<Descriptor>>,
    /// Whether a lack of plans has been reported, or is no news.
    has_warned: bool,
}

impl Cudnn {
    pub fn start(context: &Arc<Context>, tf32: bool) -> Result<Self> {
        let target = context.card.target;
        let (api, installed) = Library::Cudnn.find(target, |library, path| {
            // SAFETY: the library is cuDNN, and neither function takes anything.
            let (version, cuda, api) = unsafe {
                let api = Api::load(library)?;
                (
                    (api.cudnnGetVersion)(),
                    (api.cudnnGetCudartVersion)() as u32 / 1000,
                    api,
                )
            };
            if !target.majors().contains(&cuda) {
                return Err(format!("it is built for CUDA {cuda}"));
            }
            // cuDNN asks for its own CUDA's libraries by name, and aborts without cuBLAS.
            (Library::Cublas.preload(cuda))
                .map_err(|why| format!("it needs cuBLAS {cuda}, which {why}"))?;
            let _ = Library::Nvrtc.preload(cuda);
            let version = format!(
                "{}.{}.{}",
                version / 10_000,
                version / 100 % 100,
                version % 100
            );
            Ok((
                api,
                Installed {
                    path: path.to_owned(),
                    version,
                },
            ))
        })?;
        let mut handle = ptr::null_mut();
        context.enter()?;
        // SAFETY: the pointer is to a local.
        context.check_library(unsafe { call!(api, cudnnCreate(&mut handle)) }, shortage)?;
        let cudnn = Self {
            api: Arc::new(api),
            context: Arc::clone(context),
            handle: Mutex::new(handle),
            choices: Mutex::default(),
            tf32,
            installed,
        };
        // SAFETY: the handle is new, and the stream outlives it.
        cudnn.check(unsafe { call!(cudnn.api, cudnnSetStream(handle, context.compute.cast())) })?;
        Ok(cudnn)
    }

    /// Each pass of one small convolution, in `room`. It is an error if none can run.
    pub fn try_on(&self, room: Span) -> Result<()> {
        let conv = Conv {
            batch: 1,
            in_size: [8, 8],
            in_channels: 8,
            out_channels: 8,
            kernel: [3, 3],
            stride: [1, 1],
            padding: [1, 1],
            padding_mode: PaddingMode::Zeros,
            dilation: [1, 1],
            groups: 1,
        };
        // No array is larger than the weight, which has 576 elements.
        let (arrays, room) = room.split_at(3 << 10);
        let arrays = [0, 1, 2].map(|place| arrays.slice(place << 10..arrays.len()).pointer());
        let mut ran = false;
        for pass in [
            ConvPass::Forward,
            ConvPass::InputGradient,
            ConvPass::WeightGradient,
        ] {
            let (format, fusion) = (Format::F32, None);
            let graph = Graph::Conv(ConvGraph {
                conv,
                pass,
                format,
                fusion,
            });
            if let Some(plan) = self.choose(&graph, room.len())? {
                // SAFETY: each array has its own part of the room.
                ran |= unsafe { self.run(&graph, &plan, &arrays, room) }?;
            }
        }
        let target = self.context.card.target;
        ran.then_some(())
            .ok_or_else(|| Library::Cudnn.unavailable(target, "has no kernels for this card"))
    }

    pub fn has_fused_attention(&self) -> bool {
        // SAFETY: it takes nothing.
        let version = unsafe { (self.api.cudnnGetVersion)() };
        version >= FUSED_ATTENTION_SINCE && self.context.card.has_tf32()
    }

    /// The first of cuDNN's engines that needs at most `most` elements of workspace.
    pub fn choose(&self, graph: &Graph, most: usize) -> Result<Option<Plan>> {
        let mut all = lock(&self.choices);
        if all.len() > MAX_REMEMBERED {
            self.context.synchronize()?;
            all.clear();
        }
        let choices = match all.entry(*graph) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(self.list_choices(graph)?),
        };
        loop {
            if let Some(plan) = choices.plans.iter().find(|plan| plan.workspace <= most) {
                return Ok(Some(plan.clone()));
            }
            let Some(engine) = choices.engines.front() else {
                if choices.plans.is_empty() && !std::mem::replace(&mut choices.has_warned, true) {
                    tracing::warn!("cuDNN has no deterministic plan for {graph:?}");
                }
                return Ok(None);
            };
            choices.plans.extend(self.ask(|cudnn| cudnn.plan(engine))?);
            choices.engines.pop_front();
        }
    }

    fn list_choices(&self, graph: &Graph) -> Result<Choices> {
        let (format, is_optional) = match graph {
            Graph::Conv(conv) => (conv.format, conv.fusion.is_some()),
            Graph::Attention(attention) => (attention.format, false),
        };
        let terms = Terms {
            may_round: self.tf32 || format != Format::F32,
            is_optional,
        };
        let mut choices = Choices {
            has_warned: is_optional,
            ..Choices::default()
        };
        if let Some(graph) = self.ask(|cudnn| graph.describe(cudnn))? {
            for mode in [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK] {
                let engines = self.ask(|cudnn| cudnn.engines(&graph, mode, terms))?;
                choices.engines.extend(engines.unwrap_or_default());
            }
        }
        Ok(choices)
    }

    /// Queues a plan of the graph. If cuDNN fails at it, the outputs may be half written, and the plan is not
    /// offered again.
    ///
    /// # Safety
    /// The arrays are those that the graph describes, in order.
    pub unsafe fn run(
        &self,
        graph: &Graph,
        plan: &Plan,
        arrays: &[*mut c_void],
        room: Span,
    ) -> Result<bool> {
        let workspace = match plan.workspace {
            0 => Span::default(),
            len => room.slice(0..len),
        };
        // SAFETY: the caller vouches for the arrays.
        let outcome = self.ask(|cudnn| unsafe { cudnn.execute(plan, arrays, workspace) })?;
        if outcome.is_some() {
            return Ok(true);
        }
        tracing::warn!("one of cuDNN's engines failed at {graph:?}, and is set aside");
        self.context.synchronize()?;
        if let Some(choices) = lock(&self.choices).get_mut(graph) {
            choices
                .plans
                .retain(|other| !Arc::ptr_eq(&other.descriptor, &plan.descriptor));
        }
        Ok(false)
    }

    /// Only a fault or a shortage is an error. After any other failure, another way may work.
    fn ask<T>(&self, question: impl FnOnce(Graphs) -> Answer<T>) -> Result<Option<T>> {
        self.context.enter()?;
        let (api, handle) = (&self.api, &*lock(&self.handle));
        let status = match question(Graphs { api, handle }) {
            Ok(answer) => return Ok(Some(answer)),
            Err(status) if is_unsupported(status.code) => return Ok(None),
            Err(status) => status,
        };
        match self.check(status) {
            Err(Error::Call { .. }) => {}
            Err(Error::OutOfMemory(_))
                if is_vague(status.code) && !self.context.is_crowded()? => {}
            checked => checked?,
        }
        tracing::warn!("{} gave status {}", status.call, status.code);
        Ok(None)
    }

    fn check(&self, status: Status) -> Result<(), Error> {
        self.context.check_library(status, shortage)
    }
}

impl Drop for Cudnn {
    fn drop(&mut self) {
        let _ = self.context.synchronize();
        self.context.enter_to_free();
        lock(&self.choices).clear();
        // SAFETY: nothing else has the handle, and its work is done.
        let _ = unsafe { call!(self.api, cudnnDestroy(*lock(&self.handle))) };
    }
}
