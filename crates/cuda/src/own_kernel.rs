//! Users' own kernels, compiled when they are first launched.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use crate::module::{Module, threads_for};
use crate::{Compiler, Error, Gpu, Result, Span};

/// A launch of a CUDA C++ kernel of your own.
///
/// The kernel is `extern "C" __global__`. Its parameters are `float*` to the output, `const float*`
/// to each input, `float*` to the scratch, even where there is none, and then the arguments added here.
#[derive(Clone, Debug)]
pub struct CudaKernel {
    source: &'static str,
    name: &'static str,
    threads: usize,
    /// Each value lies at the start of its word.
    arguments: Vec<u64>,
}

/// The loaded kernels, by source and name.
#[derive(Default)]
pub(crate) struct OwnKernels(Mutex<HashMap<[&'static str; 2], Module>>);

impl CudaKernel {
    /// The kernel `name` of `source`, on at least this many threads, in a row of blocks of 256.
    /// NVRTC compiles the source, which can include no header.
    ///
    /// # Safety
    /// The kernel must have the parameters that it will be given, must stay inside the arrays, and
    /// must not write to the inputs.
    pub unsafe fn new(source: &'static str, name: &'static str, threads: usize) -> Self {
        Self {
            source,
            name,
            threads,
            arguments: Vec::new(),
        }
    }

    /// Adds an argument of type `unsigned long long`.
    #[must_use]
    pub fn size(mut self, size: usize) -> Self {
        self.arguments.push(size as u64);
        self
    }

    /// Adds an argument of type `float`.
    #[must_use]
    pub fn number(mut self, number: f32) -> Self {
        // CUDA runs only beside little-endian hosts.
        self.arguments.push(number.to_bits().into());
        self
    }
}

impl Gpu {
    /// Queues a user's kernel on these arrays.
    pub fn launch_own(&self, kernel: &CudaKernel, arrays: &[Span]) -> Result<()> {
        let CudaKernel { source, name, .. } = *kernel;
        if source.contains('\0') || name.contains('\0') {
            return Err(Error::Unavailable(
                "the kernel's source or name holds a zero byte".into(),
            ));
        }
        let mut loaded = self
            .own_kernels
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let module = match loaded.entry([source, name]) {
            Entry::Occupied(module) => module.into_mut(),
            Entry::Vacant(place) => {
                let image = Compiler::find_for(self.card().target)?.compile_cached(source)?;
                place.insert(Module::load(Arc::clone(self.context()), &image, [name])?)
            }
        };
        let addresses = arrays.iter().map(|array| array.address);
        let mut words: Vec<_> = addresses.chain(kernel.arguments.iter().copied()).collect();
        let pointers = words
            .iter_mut()
            .map(|word| std::ptr::from_mut(word).cast::<c_void>());
        // SAFETY: whoever made the `CudaKernel` vouched for its parameters and its accesses.
        unsafe {
            module.launch(
                name,
                threads_for(kernel.threads),
                &mut pointers.collect::<Vec<_>>(),
            )
        }
    }
}
