//! Turns stored numbers into `f32`.

use half::{bf16, f16};
use safetensors::Dtype;

/// Appends the values in a run of little-endian bytes.
pub(super) type Decoder = fn(&[u8], &mut Vec<f32>);

/// The decoder for `dtype`, unless it is a complex or 8-bit or narrower floating-point type.
pub(super) fn decoder(dtype: Dtype) -> Option<Decoder> {
    macro_rules! decode {
        ($stored:ty) => {
            decode!($stored, |value: $stored| value as f32)
        };
        ($stored:ty, $convert:expr) => {
            |bytes, values| {
                let stored = bytes.as_chunks().0.iter().copied();
                values.extend(stored.map(<$stored>::from_le_bytes).map($convert));
            }
        };
    }
    Some(match dtype {
        Dtype::F64 => decode!(f64),
        Dtype::F32 => decode!(f32),
        Dtype::F16 => decode!(f16, f16::to_f32),
        Dtype::BF16 => decode!(bf16, bf16::to_f32),
        Dtype::I64 => decode!(i64),
        Dtype::I32 => decode!(i32),
        Dtype::I16 => decode!(i16),
        Dtype::I8 => decode!(i8),
        Dtype::U64 => decode!(u64),
        Dtype::U32 => decode!(u32),
        Dtype::U16 => decode!(u16),
        Dtype::U8 | Dtype::BOOL => decode!(u8),
        _ => return None,
    })
}
