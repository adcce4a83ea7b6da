//! The one kind of object in cuDNN's graph API: it is given attributes, finalized, and then only read.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use crate::api::cudnn::sys::{
    cudnnBackendHeurMode_t, cudnnConvolutionMode_t, cudnnDataType_t, cudnnNanPropagation_t,
    cudnnPointwiseMode_t, cudnnReduceTensorOp_t,
};
use crate::api::cudnn::{Api, Attribute, Handle, Kind, Raw, Type};
use crate::api::{Status, call};

/// An outcome whose failure is yet to be sorted.
pub(super) type Answer<T> = Result<T, Status>;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Integers(&'a [i64]),
    Float(f32),
    Boolean(bool),
    Nans(cudnnNanPropagation_t),
    PointwiseMode(cudnnPointwiseMode_t),
    ReductionMode(cudnnReduceTensorOp_t),
    DataType(cudnnDataType_t),
    ConvolutionMode(cudnnConvolutionMode_t),
    HeuristicMode(cudnnBackendHeurMode_t),
    Handle(Handle),
    Pointers(&'a [*mut c_void]),
    Part(&'a Arc<Descriptor>),
    Parts(&'a [Arc<Descriptor>]),
}

pub(crate) struct Descriptor {
    api: Arc<Api>,
    pub raw: Raw,
    /// cuDNN does not promise to copy the descriptors that this one names.
    parts: Vec<Arc<Self>>,
}

// SAFETY: descriptors belong to no thread.
unsafe impl Send for Descriptor {}
// SAFETY: they are only read once made.
unsafe impl Sync for Descriptor {}

pub(super) fn answer(status: Status) -> Answer<()> {
    if status.code == 0 {
        Ok(())
    } else {
        Err(status)
    }
}

impl Descriptor {
    /// Any handle among the attributes must be locked.
    pub(super) fn new(
        api: &Arc<Api>,
        kind: Kind,
        attributes: &[(Attribute, Value)],
    ) -> Answer<Arc<Self>> {
        let mut new = Self::blank(api, kind, Vec::new())?;
        for &(name, value) in attributes {
            match value {
                Value::Integers(all) => new.set(name, Type::CUDNN_TYPE_INT64, all),
                Value::Float(one) => new.set(name, Type::CUDNN_TYPE_FLOAT, &[one]),
                Value::Boolean(one) => new.set(name, Type::CUDNN_TYPE_BOOLEAN, &[one]),
                Value::Nans(one) => new.set(name, Type::CUDNN_TYPE_NAN_PROPOGATION, &[one]),
                Value::PointwiseMode(one) => new.set(name, Type::CUDNN_TYPE_POINTWISE_MODE, &[one]),
                Value::ReductionMode(one) => {
                    new.set(name, Type::CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, &[one])
                }
                Value::DataType(one) => new.set(name, Type::CUDNN_TYPE_DATA_TYPE, &[one]),
                Value::ConvolutionMode(one) => {
                    new.set(name, Type::CUDNN_TYPE_CONVOLUTION_MODE, &[one])
                }
                Value::HeuristicMode(one) => new.set(name, Type::CUDNN_TYPE_HEUR_MODE, &[one]),
                Value::Handle(one) => new.set(name, Type::CUDNN_TYPE_HANDLE, &[one]),
                Value::Pointers(all) => new.set(name, Type::CUDNN_TYPE_VOID_PTR, all),
                Value::Part(part) => new.set_parts(name, std::slice::from_ref(part)),
                Value::Parts(parts) => new.set_parts(name, parts),
            }?;
        }
        // SAFETY: it is alive, and so are its parts.
        answer(unsafe { call!(api, cudnnBackendFinalize(new.raw)) })?;
        Ok(Arc::new(new))
    }

    fn blank(api: &Arc<Api>, kind: Kind, parts: Vec<Arc<Self>>) -> Answer<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        answer(unsafe { call!(api, cudnnBackendCreateDescriptor(kind, &mut raw)) })?;
        Ok(Self {
            api: Arc::clone(api),
            raw,
            parts,
        })
    }

    fn set_parts(&mut self, name: Attribute, parts: &[Arc<Self>]) -> Answer<()> {
        self.parts.extend_from_slice(parts);
        let raws = Vec::from_iter(parts.iter().map(|part| part.raw));
        self.set(name, Type::CUDNN_TYPE_BACKEND_DESCRIPTOR, &raws)
    }

    fn set<T>(&self, name: Attribute, of: Type, values: &[T]) -> Answer<()> {
        let (count, values) = (values.len() as i64, values.as_ptr().cast());
        // SAFETY: `new` names the type that the values have, and cuDNN copies them.
        answer(unsafe {
            call!(
                self.api,
                cudnnBackendSetAttribute(self.raw, name, of, count, values)
            )
        })
    }

    /// Fills the start of `values`, and says how many it was.
    ///
    /// # Safety
    /// `T` is as large as an element of that type, and may have any bits.
    pub unsafe fn get<T>(&self, name: Attribute, of: Type, values: &mut [T]) -> Answer<usize> {
        let (most, mut count, out) = (values.len() as i64, 0, values.as_mut_ptr().cast());
        // SAFETY: there is room for `most` elements.
        answer(unsafe {
            call!(
                self.api,
                cudnnBackendGetAttribute(self.raw, name, of, most, &mut count, out)
            )
        })?;
        Ok(count.min(most) as usize)
    }

    /// The first descriptors that an attribute holds, which are of this kind.
    pub fn get_parts(
        self: &Arc<Self>,
        name: Attribute,
        kind: Kind,
        most: usize,
    ) -> Answer<Vec<Arc<Self>>> {
        let blank = |_| Self::blank(&self.api, kind, vec![Arc::clone(self)]).map(Arc::new);
        let mut parts = (0..most).map(blank).collect::<Answer<Vec<_>>>()?;
        let mut raws = Vec::from_iter(parts.iter().map(|part| part.raw));
        // SAFETY: cuDNN fills the blank descriptors that it is given.
        parts.truncate(unsafe { self.get(name, Type::CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut raws) }?);
        Ok(parts)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it was made here. Whoever drops a plan has waited for its work.
        let _ = unsafe { call!(self.api, cudnnBackendDestroyDescriptor(self.raw)) };
    }
}
