//! The path by which several ranks sum their gradients, with this process as the only rank.

use plimsoll::Device;
use plimsoll_tensor::{Bucket, Nccl, RawTensor};

use super::{Finding, ensure};

const LEN: usize = 4099;

pub fn sum(device: &Device, mut nccl: Nccl) -> Finding {
    nccl.join(&nccl.new_id()?, 0, 1)?;
    let values = Vec::from_iter((0..LEN).map(|place| place as f32 - 0.5));
    let tensor = RawTensor::from_slice(device, &[LEN], &values)?;
    let (mut bucket, mut summed) = (Bucket::reserve(device, LEN)?, tensor.zeros_like()?);
    bucket.put(0, &tensor, 0..LEN)?;
    bucket.sum_with(&nccl, LEN)?;
    bucket.take(0, &mut summed, 0..LEN)?;
    ensure(summed.to_vec::<f32>()? == values, || {
        "the sum is not its only term".into()
    })?;
    Ok(format!(
        "version {} starts and sums",
        nccl.installed().version
    ))
}
