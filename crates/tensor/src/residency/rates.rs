//! Rough rates for a modest machine, by the second. Only their ratios matter.

use crate::Device;

pub(crate) struct Rates {
    pub(crate) flops: f64,
    pub(crate) memory_bytes: f64,
    pub(crate) offload_bytes: f64,
    pub(crate) fetch_bytes: f64,
}

impl Rates {
    pub(crate) fn of(device: &Device) -> &'static Self {
        match device.gpu() {
            None => &Self {
                flops: 200e9,
                memory_bytes: 15e9,
                offload_bytes: 1e9,
                fetch_bytes: 2e9,
            },
            Some(_) => &Self {
                flops: 5e12,
                memory_bytes: 200e9,
                offload_bytes: 10e9,
                fetch_bytes: 10e9,
            },
        }
    }
}
