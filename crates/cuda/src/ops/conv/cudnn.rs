//! cuDNN's handle, and the choice among its algorithms.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex};

use plimsoll_cpu::{Conv, ConvPass, PaddingMode};

use super::descriptors::{Algorithm, Descriptors};
use super::{Job, sizes};
use crate::api::cudnn::sys::{cudnnDeterminism_t, cudnnMathType_t as Math};
use crate::api::cudnn::{Api, Handle, Suggestion, is_unsupported, is_vague, shortage};
use crate::api::{Status, call};
use crate::context::{Context, lock};
use crate::{Error, Format, Installed, Library, Result, Span};

/// Past this many shapes the choices are made afresh. They come out the same.
const MAX_REMEMBERED: usize = 4096;

pub(crate) struct Cudnn {
    api: Arc<Api>,
    context: Arc<Context>,
    handle: Mutex<Handle>,
    choices: Mutex<HashMap<(Conv, ConvPass, Format), Vec<Choice>>>,
    tf32: bool,
    pub installed: Installed,
}

// SAFETY: a handle may move between threads that have bound its context.
unsafe impl Send for Cudnn {}
// SAFETY: the handle is used only under its lock.
unsafe impl Sync for Cudnn {}

/// A deterministic way to run one pass of one convolution.
#[derive(Clone)]
pub(super) struct Choice {
    descriptors: Arc<Descriptors>,
    algorithm: Algorithm,
    /// In elements.
    pub workspace: usize,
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
        let [x, weight, y] = sizes(&conv);
        let (x, room) = room.split_at(x);
        let (weight, room) = room.split_at(weight);
        let (y, room) = room.split_at(y);
        let mut ran = false;
        for pass in [
            ConvPass::Forward,
            ConvPass::InputGradient,
            ConvPass::WeightGradient,
        ] {
            if let Some(choice) = self.choose(&conv, pass, Format::F32, room.len())? {
                ran |= self.run(
                    &choice,
                    Job {
                        conv,
                        pass,
                        x,
                        weight,
                        y,
                        adds: false,
                    },
                    room,
                )?;
            }
        }
        let target = self.context.card.target;
        ran.then_some(())
            .ok_or_else(|| Library::Cudnn.unavailable(target, "has no kernels for this card"))
    }

    /// The first of cuDNN's suggestions that needs at most `most` elements of workspace.
    pub(super) fn choose(
        &self,
        conv: &Conv,
        pass: ConvPass,
        format: Format,
        most: usize,
    ) -> Result<Option<Choice>> {
        let mut choices = lock(&self.choices);
        if !choices.contains_key(&(*conv, pass, format)) {
            if choices.len() == MAX_REMEMBERED {
                choices.clear();
            }
            let listed = self.list_choices(conv, pass, format)?;
            if listed.is_empty() {
                tracing::warn!(
                    "cuDNN has no deterministic algorithm for {pass:?} of {conv:?} in {format:?}"
                );
            }
            choices.insert((*conv, pass, format), listed);
        }
        Ok(choices[&(*conv, pass, format)]
            .iter()
            .find(|choice| choice.workspace <= most)
            .cloned())
    }

    fn list_choices(&self, conv: &Conv, pass: ConvPass, format: Format) -> Result<Vec<Choice>> {
        let describe = |math| {
            Descriptors::new(&self.api, conv, format, math, |status| self.check(status))
                .map(Arc::new)
        };
        let may_round = self.tf32 || format != Format::F32;
        // Only FMA_MATH keeps cuDNN from rounding to TF32.
        let plain = match describe(if may_round {
            Math::CUDNN_DEFAULT_MATH
        } else {
            Math::CUDNN_FMA_MATH
        }) {
            Err(Error::Call { .. }) => return Ok(Vec::new()),
            plain => plain?,
        };
        let with_tensor_cores = may_round
            .then(|| describe(Math::CUDNN_TENSOR_OP_MATH))
            .transpose()?;
        let handle = lock(&self.handle);
        self.context.enter()?;
        // Before sm_80, cuDNN keeps 16-bit factors off the tensor cores unless it is asked.
        let asked = with_tensor_cores.as_ref().filter(|_| format != Format::F32);
        // SAFETY: the handle is locked.
        let (status, suggestions) = unsafe { asked.unwrap_or(&plain).suggest(*handle, pass) };
        if !self.worked(status)? {
            return Ok(Vec::new());
        }
        let mut choices = Vec::new();
        for Suggestion {
            algorithm,
            status,
            determinism,
            math,
            ..
        } in suggestions
        {
            let is_usable =
                status == 0 && determinism == cudnnDeterminism_t::CUDNN_DETERMINISTIC as u32;
            let Some(algorithm) = Algorithm::new(pass, algorithm).filter(|_| is_usable) else {
                continue;
            };
            let wanted = with_tensor_cores
                .as_ref()
                .filter(|_| math == Math::CUDNN_TENSOR_OP_MATH as u32);
            let descriptors = Arc::clone(wanted.unwrap_or(&plain));
            // SAFETY: the handle is locked.
            let (status, bytes) = unsafe { descriptors.workspace(*handle, algorithm) };
            if self.worked(status)? {
                choices.push(Choice {
                    descriptors,
                    algorithm,
                    workspace: bytes.div_ceil(size_of::<f32>()),
                });
            }
        }
        Ok(choices)
    }

    /// Queues the job for which the choice was made. If cuDNN fails at it, the output may be half
    /// written, and the choice is not offered again.
    pub(super) fn run(&self, choice: &Choice, job: Job, room: Span) -> Result<bool> {
        let workspace = if choice.workspace == 0 {
            Span::default()
        } else {
            room.slice(0..choice.workspace)
        };
        let (descriptors, algorithm) = (&choice.descriptors, choice.algorithm);
        self.context.enter()?;
        // SAFETY: the handle is locked, and the job's arrays were checked against its convolution.
        let status = unsafe { descriptors.run(*lock(&self.handle), algorithm, job, workspace) };
        if self.worked(status)? {
            return Ok(true);
        }
        let (code, conv) = (status.code, job.conv);
        tracing::warn!("cuDNN's {algorithm:?} gave status {code} for {conv:?}, and is set aside");
        if let Some(choices) = lock(&self.choices).get_mut(&(conv, job.pass, job.x.format())) {
            choices.retain(|other| other.algorithm != algorithm);
        }
        Ok(false)
    }

    /// Only a fault or a shortage is an error. After any other failure, another way may work.
    fn worked(&self, status: Status) -> Result<bool> {
        if is_unsupported(status.code) {
            return Ok(false);
        }
        match self.check(status) {
            Err(Error::Call { .. }) => Ok(false),
            Err(Error::OutOfMemory(_))
                if is_vague(status.code) && !self.context.is_crowded()? =>
            {
                Ok(false)
            }
            checked => checked.map(|()| true),
        }
    }

    fn check(&self, status: Status) -> Result<(), Error> {
        self.context.check_library(status, shortage)
    }
}

impl Drop for Cudnn {
    fn drop(&mut self) {
        let _ = self.context.synchronize();
        self.context.enter_to_free();
        // SAFETY: nothing else has the handle, and its work is done.
        let _ = unsafe { call!(self.api, cudnnDestroy(*lock(&self.handle))) };
    }
}
