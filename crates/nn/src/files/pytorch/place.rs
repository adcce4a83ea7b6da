//! What the calls and identities in a PyTorch pickle say of a tensor.

use safetensors::Dtype;

use super::pickle::{Id, Pickle};

/// Where a tensor lies in a storage, in elements.
#[derive(Clone, PartialEq)]
pub(in crate::files) struct Place {
    pub(super) storage: String,
    /// Or else the name of a type that cannot be read.
    pub(in crate::files) dtype: Result<Dtype, String>,
    pub(super) offset: usize,
    pub(in crate::files) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

pub(super) enum Found {
    Nothing,
    Tensor(Place),
    Unsupported(&'static str),
    Damaged,
}

#[derive(Clone)]
pub(super) struct Storage {
    pub(super) key: String,
    pub(super) dtype: Result<Dtype, String>,
    pub(super) element_size: usize,
    /// Only the oldest files have views of storages.
    pub(super) offset: usize,
}

impl Storage {
    pub(super) fn new(key: String, class: &str) -> Option<Self> {
        let kind = class.rsplit('.').next()?.strip_suffix("Storage")?;
        let (dtype, element_size) = match kind {
            "Double" => (Ok(Dtype::F64), 8),
            "Float" => (Ok(Dtype::F32), 4),
            "Half" => (Ok(Dtype::F16), 2),
            "BFloat16" => (Ok(Dtype::BF16), 2),
            "Long" => (Ok(Dtype::I64), 8),
            "Int" => (Ok(Dtype::I32), 4),
            "Short" => (Ok(Dtype::I16), 2),
            "Char" => (Ok(Dtype::I8), 1),
            "Byte" | "Untyped" => (Ok(Dtype::U8), 1),
            "Bool" => (Ok(Dtype::BOOL), 1),
            "ComplexDouble" => (Err(kind.into()), 16),
            "ComplexFloat" => (Err(kind.into()), 8),
            "QInt32" => (Err(kind.into()), 4),
            "QInt8" | "QUInt8" | "QUInt4x2" | "QUInt2x4" => (Err(kind.into()), 1),
            _ => return None,
        };
        Some(Self {
            key,
            dtype,
            element_size,
            offset: 0,
        })
    }

    /// Its identity is `("storage", class, key, device, count)`. The legacy format adds a view.
    pub(super) fn at(pickle: &Pickle, id: Id) -> Option<Self> {
        let identity = pickle.items(pickle.persistent(id)?)?;
        let (&[_, class, key, _, _], view) = identity.split_first_chunk()?;
        let mut storage = Self::new(pickle.key(key)?, pickle.global(class)?)?;
        if let Some(&[_, offset, _]) = view.first().and_then(|&view| pickle.items(view)) {
            storage.offset = pickle.size(offset)?;
        }
        Some(storage)
    }

    pub(super) fn place(
        self,
        offset: usize,
        shape: Vec<usize>,
        strides: Vec<usize>,
    ) -> Option<Place> {
        (shape.len() == strides.len()).then_some(Place {
            storage: self.key,
            dtype: self.dtype,
            offset: self.offset.checked_add(offset)?,
            shape,
            strides,
        })
    }
}

/// What `id` is, once the parameter or subclass around it is taken off.
pub(super) fn find(pickle: &Pickle, id: Id) -> Found {
    let call_at = |id| pickle.compound(id)?.call;
    let mut call = call_at(id);
    // More wrappers than this are a loop.
    for _ in 0..8 {
        let Some((function, arguments)) = call
            .and_then(|[function, arguments]| pickle.global(function).zip(pickle.items(arguments)))
        else {
            break;
        };
        let Some((_, kind)) =
            (function.split_once("._rebuild_")).filter(|(module, _)| module.starts_with("torch."))
        else {
            break;
        };
        call = match (kind, arguments) {
            ("tensor" | "tensor_v2", [_, _, _, _, _, _, flags])
            | ("tensor_v3", [_, _, _, _, _, _, _, flags])
                if pickle.entry(*flags, "neg").is_some() =>
            {
                return Found::Unsupported("is negated lazily; save it after `resolve_neg()`");
            }
            ("tensor" | "tensor_v2" | "tensor_v3", _) => {
                return rebuilt(pickle, kind, arguments).map_or(Found::Damaged, Found::Tensor);
            }
            (
                "parameter" | "parameter_with_state" | "device_tensor_from_cpu_tensor",
                &[tensor, ..],
            ) => call_at(tensor),
            ("from_type" | "from_type_v2", &[function, _, arguments, ..]) => {
                Some([function, arguments])
            }
            ("sparse_tensor", _) => {
                return Found::Unsupported("is sparse; save it after `to_dense()`");
            }
            ("qtensor", _) => {
                return Found::Unsupported("is quantised; save it after `dequantize()`");
            }
            ("meta_tensor_no_storage", _) => {
                return Found::Unsupported("was saved from the meta device, and has no values");
            }
            _ => return Found::Unsupported("is not a plain tensor, and only those are supported"),
        };
    }
    Found::Nothing
}

fn rebuilt(pickle: &Pickle, kind: &str, arguments: &[Id]) -> Option<Place> {
    let sizes = |list| -> Option<_> {
        pickle
            .items(list)?
            .iter()
            .map(|&item| pickle.size(item))
            .collect()
    };
    let &[storage, offset, shape, strides] = arguments.first_chunk()?;
    let mut storage = Storage::at(pickle, storage)?;
    if kind == "tensor_v3" {
        storage.dtype = match pickle.global(*arguments.get(6)?)? {
            "torch.uint16" => Ok(Dtype::U16),
            "torch.uint32" => Ok(Dtype::U32),
            "torch.uint64" => Ok(Dtype::U64),
            other => Err(other.escape_debug().take(40).collect()),
        };
    }
    storage.place(pickle.size(offset)?, sizes(shape)?, sizes(strides)?)
}
