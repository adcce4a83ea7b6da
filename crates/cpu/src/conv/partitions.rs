//! Sharing a weight gradient's pixels among tasks, each with its own copy of the gradient.

use std::ops::Range;

use super::{Conv, Gradients};
use crate::{
    Cpu,
    pool::{LINE, Shared},
};

/// The most elements in all the copies together.
const MAX_COPIES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Partitions {
    /// It fixes the order of the sums, so it must not follow the threads.
    pub count: usize,
    /// The elements of the weight and of the bias.
    lens: [usize; 2],
}

/// Every partition's gradient of the weight and, if it is wanted, of the bias.
#[derive(Clone, Copy)]
pub struct Copies<'a> {
    lens: [usize; 2],
    weight: Shared<'a>,
    bias: Option<Shared<'a>>,
}

impl Partitions {
    /// At most `wanted` partitions.
    pub fn new(conv: &Conv, wanted: usize) -> Partitions {
        let most = wanted.min(MAX_COPIES / conv.weights()).max(1);
        Partitions {
            // A power of two divides evenly among the usual numbers of threads.
            count: 1 << most.ilog2(),
            lens: [conv.weights(), conv.out_channels],
        }
    }

    /// A lone partition writes its gradients in place.
    fn copies_lens(&self) -> [usize; 2] {
        let copies = if self.count > 1 { self.count } else { 0 };
        self.lens.map(|len| (copies * len).next_multiple_of(LINE))
    }

    pub fn scratch(&self) -> usize {
        self.copies_lens().iter().sum()
    }

    /// Lends `compute` the copies and the rest of `scratch`, and then adds the copies up. It must
    /// set those of the weight, and add to those of the bias.
    pub fn sum(
        &self,
        cpu: &Cpu,
        totals: &mut Gradients,
        scratch: &mut [f32],
        compute: &dyn Fn(Copies, &mut [f32]),
    ) {
        let lend = |weight: &mut [f32], mut bias: Option<&mut [f32]>, scratch: &mut [f32]| {
            bias.iter_mut().for_each(|bias| bias.fill(0.0));
            let (weight, bias) = (Shared::new(weight), bias.map(Shared::new));
            compute(
                Copies {
                    lens: self.lens,
                    weight,
                    bias,
                },
                scratch,
            );
        };
        if self.count == 1 {
            return lend(totals.weight, totals.bias.as_deref_mut(), scratch);
        }
        let (weights, scratch) = scratch.split_at_mut(self.copies_lens()[0]);
        let (biases, scratch) = scratch.split_at_mut(self.copies_lens()[1]);
        lend(
            weights,
            totals.bias.is_some().then_some(&mut *biases),
            scratch,
        );
        self.add(cpu, weights, totals.weight);
        if let Some(bias) = &mut totals.bias {
            self.add(cpu, biases, bias);
        }
    }

    fn add(&self, cpu: &Cpu, copies: &[f32], total: &mut [f32]) {
        let len = total.len();
        cpu.pool.chunks(total, self.count, &|start, total| {
            total.copy_from_slice(&copies[start..][..total.len()]);
            for partition in 1..self.count {
                let terms = total.iter_mut().zip(&copies[partition * len + start..]);
                terms.for_each(|(total, term)| *total += term);
            }
        });
    }
}

impl<'a> Copies<'a> {
    /// The address of a partition's gradient of the weight.
    pub fn weight(&self, partition: usize) -> *mut f32 {
        self.weight.at(partition * self.lens[0])
    }

    /// # Safety
    /// Nothing else may use these `channels` of this partition while the result lives.
    pub unsafe fn bias(&self, partition: usize, channels: &Range<usize>) -> Option<&'a mut [f32]> {
        let start = partition * self.lens[1];
        // SAFETY: the contract is the same.
        self.bias
            .map(|bias| unsafe { bias.slice(start + channels.start..start + channels.end) })
    }

    /// # Safety
    /// Nothing else may use this partition while the result lives.
    pub unsafe fn whole(&self, partition: usize) -> Gradients<'a> {
        let [weights, channels] = self.lens;
        // SAFETY: the contract is the same.
        unsafe {
            Gradients {
                weight: self
                    .weight
                    .slice(partition * weights..(partition + 1) * weights),
                bias: self.bias(partition, &(0..channels)),
            }
        }
    }
}
