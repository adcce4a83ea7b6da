//! cuDNN's engines for a graph, and their plans.

use std::ffi::c_void;
use std::sync::Arc;

use super::descriptor::Value::{self, Integers, Part, Pointers};
use super::descriptor::{Answer, Descriptor, answer};
use crate::Span;
use crate::api::call;
use crate::api::cudnn::sys::cudnnBackendBehaviorNote_t::CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
use crate::api::cudnn::sys::cudnnBackendHeurMode_t;
use crate::api::cudnn::sys::cudnnBackendNumericalNote_t::*;
use crate::api::cudnn::{Api, Attribute, Attribute::*, Handle, Kind, Kind::*, Type};

/// How far down each of cuDNN's rankings to look.
const MOST_ENGINES: usize = 32;

/// An engine that is ready to run one graph.
#[derive(Clone)]
pub(crate) struct Plan {
    pub(super) descriptor: Arc<Descriptor>,
    /// In elements.
    pub workspace: usize,
}

/// What an engine may do, besides repeating its results and keeping the precision.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// Whether it may use tensor cores, which take `f32` as TF32.
    pub may_round: bool,
    /// Whether it stands in for a plain graph and a small kernel. It must then be as fast as that graph's
    /// engines are, and need no compiling.
    pub is_optional: bool,
}

/// cuDNN, while its handle is locked and its context is current.
#[derive(Clone, Copy)]
pub(super) struct Graphs<'a> {
    pub api: &'a Arc<Api>,
    pub handle: &'a Handle,
}

impl Graphs<'_> {
    pub fn describe(
        &self,
        kind: Kind,
        attributes: &[(Attribute, Value)],
    ) -> Answer<Arc<Descriptor>> {
        Descriptor::new(self.api, kind, attributes)
    }

    /// The engines that meet the terms, fastest first. Nothing is timed.
    pub fn engines(
        &self,
        graph: &Arc<Descriptor>,
        mode: cudnnBackendHeurMode_t,
        terms: Terms,
    ) -> Answer<Vec<Arc<Descriptor>>> {
        let ranking = self.describe(
            CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
            &[
                (CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, Part(graph)),
                (CUDNN_ATTR_ENGINEHEUR_MODE, Value::HeuristicMode(mode)),
            ],
        )?;
        let mut engines = Vec::new();
        for configured in ranking.get_parts(
            CUDNN_ATTR_ENGINEHEUR_RESULTS,
            CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
            MOST_ENGINES,
        )? {
            if terms.are_met_by(&configured)? {
                engines.push(configured);
            }
        }
        Ok(engines)
    }

    /// This may compile a kernel, and may find that the engine does not take the graph after all.
    pub fn plan(&self, engine: &Arc<Descriptor>) -> Answer<Plan> {
        let descriptor = self.describe(
            CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
            &[
                (
                    CUDNN_ATTR_EXECUTION_PLAN_HANDLE,
                    Value::Handle(*self.handle),
                ),
                (CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, Part(engine)),
            ],
        )?;
        let mut bytes = [0_u64];
        // SAFETY: the type is that of `bytes`.
        unsafe {
            descriptor.get(
                CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                Type::CUDNN_TYPE_INT64,
                &mut bytes,
            )
        }?;
        let workspace = (bytes[0] as usize).div_ceil(size_of::<f32>());
        Ok(Plan {
            descriptor,
            workspace,
        })
    }

    /// Queues a plan.
    ///
    /// # Safety
    /// The arrays are those of its graph, in order, and the workspace is as large as it needs.
    pub unsafe fn execute(
        &self,
        plan: &Plan,
        arrays: &[*mut c_void],
        workspace: Span,
    ) -> Answer<()> {
        let ids = Vec::from_iter(1..=arrays.len() as i64);
        let arguments = self.describe(
            CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
            &[
                (CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Integers(&ids)),
                (CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, Pointers(arrays)),
                (
                    CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                    Pointers(&[workspace.pointer()]),
                ),
            ],
        )?;
        // SAFETY: the caller vouches for the arrays.
        answer(unsafe {
            call!(
                self.api,
                cudnnBackendExecute(*self.handle, plan.descriptor.raw, arguments.raw)
            )
        })
    }
}

impl Terms {
    fn are_met_by(self, configured: &Arc<Descriptor>) -> Answer<bool> {
        let engines = configured.get_parts(
            CUDNN_ATTR_ENGINECFG_ENGINE,
            CUDNN_BACKEND_ENGINE_DESCRIPTOR,
            1,
        )?;
        let [engine] = &engines[..] else {
            return Ok(false);
        };
        let numerical = notes(
            engine,
            CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
            Type::CUDNN_TYPE_NUMERICAL_NOTE,
        )?;
        let has = |note| numerical.contains(&(note as u32));
        let barred = [
            CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
            CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
            CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        ];
        let rounds = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
        if barred.into_iter().any(has) || (rounds && !self.may_round) {
            return Ok(false);
        }
        if !self.is_optional {
            return Ok(true);
        }
        let behaviour = notes(
            engine,
            CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
            Type::CUDNN_TYPE_BEHAVIOR_NOTE,
        )?;
        Ok(rounds == self.may_round
            && !behaviour.contains(&(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION as u32)))
    }
}

/// As numbers, since a newer cuDNN has notes that we do not know.
fn notes(engine: &Descriptor, name: Attribute, of: Type) -> Answer<Vec<u32>> {
    let mut notes = [0_u32; 32];
    // SAFETY: a note is an enum of 32 bits.
    let count = unsafe { engine.get(name, of, &mut notes) }?;
    Ok(notes[..count].to_vec())
}
