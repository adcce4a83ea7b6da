//! The index of a file from `torch.save`. Its pickle is parsed as data, and nothing in it is called.

use std::collections::BTreeMap;
use std::path::Path;

use plimsoll_tensor::{Error, Result};
use pytorch_reader::{DType, PytorchError, PytorchReader, Tensor};
use safetensors::Dtype;

/// How much larger than its file a tensor may be. A broadcast view can claim any size.
const MAX_EXPANSION: u64 = 64 << 20;

/// The longest cause quoted, in characters. The parser's messages can repeat whole damaged values.
const MAX_CAUSE: usize = 200;

pub(super) fn index(path: &Path, file_len: u64) -> Result<BTreeMap<String, Tensor>> {
    let reader = PytorchReader::new(path).map_err(|error| unreadable(path, &error))?;
    if reader.is_empty() {
        return Err(Error::bad_file(path, "this PyTorch file holds no tensors"));
    }
    let tensors = BTreeMap::from_iter(reader.into_tensors());
    let too_large = |tensor: &&Tensor| tensor.byte_len() as u64 > file_len + MAX_EXPANSION;
    match tensors.values().find(too_large) {
        Some(tensor) => Err(Error::bad_file(
            path,
            format_args!(
                "tensor {:?} has shape {:?}, which is far more than the file holds",
                tensor.name,
                tensor.shape()
            ),
        )),
        None => Ok(tensors),
    }
}

fn unreadable(path: &Path, error: &PytorchError) -> Error {
    let cause: String = (error.to_string().chars())
        .filter(|letter| !letter.is_control())
        .take(MAX_CAUSE)
        .collect();
    Error::bad_file(
        path,
        format_args!("damaged, cut short or not a file of weights ({cause})"),
    )
}

pub(super) fn dtype(tensor: &Tensor) -> Dtype {
    match tensor.dtype() {
        DType::F64 => Dtype::F64,
        DType::F32 => Dtype::F32,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::I64 => Dtype::I64,
        DType::I32 => Dtype::I32,
        DType::I16 => Dtype::I16,
        DType::I8 => Dtype::I8,
        DType::U64 => Dtype::U64,
        DType::U32 => Dtype::U32,
        DType::U16 => Dtype::U16,
        DType::U8 => Dtype::U8,
        DType::Bool => Dtype::BOOL,
    }
}
