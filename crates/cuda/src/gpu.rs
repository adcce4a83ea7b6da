//! Opening a card: its kernels, its libraries, and their first use.

use std::sync::Arc;

use plimsoll_alloc::{Allocator, Usage};

use crate::context::Context;
use crate::cudnn::Cudnn;
use crate::memory::{Memory, Supply};
use crate::module::{Module, kernel_names};
use crate::ops::Cublas;
use crate::own_kernel::OwnKernels;
use crate::pages::Pages;
use crate::transfer::Transfers;
use crate::{Card, Compiler, Error, Fault, Format, Installed, Library, Nccl, Result, Span};

/// The elements on which each library is first tried.
const TRIAL_ELEMENTS: usize = 1 << 19;
/// The most arithmetic in one launch under a watchdog, which allows about two seconds. The slowest
/// cards that we run on should need a quarter of that.
const WATCHDOG_FLOPS: usize = 1 << 35;

/// What does convolutions and matrix products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Products {
    /// Our own kernels, in `f32`.
    OwnKernels,
    /// cuDNN and cuBLAS where they work, in `f32`.
    Libraries,
    /// The same, rounding factors to TF32 on a card that has it.
    LibrariesInTf32,
    /// The same, rounding factors to this 16-bit format on a card that has it. Sums stay `f32`.
    LibrariesInHalf(Format),
}

/// An open card, with our kernels and whichever of NVIDIA's libraries work on it.
pub struct Gpu {
    pub(crate) cublas: Result<Cublas>,
    pub(crate) cudnn: Result<Cudnn>,
    pub(crate) transfers: Arc<Transfers>,
    pub(crate) module: Arc<Module>,
    pub(crate) own_kernels: OwnKernels,
    pub(crate) supply: Supply,
    compiler: Installed,
    tf32: bool,
    /// The format in which the libraries are given factors.
    pub(crate) factors: Format,
}

impl Gpu {
    /// Opens a card.
    ///
    /// Each library is used once here. That takes the memory that it keeps for itself, so
    /// [`free_memory`](Self::free_memory) then says what is left for tensors.
    pub fn open(card: &Card, products: Products) -> Result<Self> {
        card.check_age()?;
        let supply = Supply::chosen()?;
        let compiler = Compiler::find_for(card.target)?;
        let context = Arc::new(Context::new(card.clone())?);
        let image = compiler.compile()?;
        let module = Arc::new(Module::load(context, &image, kernel_names())?);
        let (tf32, factors) = match products {
            Products::OwnKernels | Products::Libraries => (false, Format::F32),
            Products::LibrariesInHalf(half) if card.multiplies_in(half) => (card.has_tf32(), half),
            Products::LibrariesInTf32 | Products::LibrariesInHalf(_) => {
                (card.has_tf32(), Format::F32)
            }
        };
        let context = &module.context;
        let supply = match supply {
            Supply::Pages if !Pages::can_be_had(context) => Supply::Segments,
            supply => supply,
        };
        let wanted = |library: Library| match products {
            Products::OwnKernels => Err(Error::Unavailable(format!("{library} is turned off"))),
            _ => Ok(()),
        };

        let mut gpu = Self {
            cublas: wanted(Library::Cublas).and_then(|()| Cublas::start(context, tf32, factors)),
            cudnn: wanted(Library::Cudnn).and_then(|()| Cudnn::start(context, tf32)),
            transfers: Arc::default(),
            module,
            own_kernels: OwnKernels::default(),
            supply,
            compiler: compiler.installed().clone(),
            tf32,
            factors,
        };
        gpu.try_libraries()?;
        Ok(gpu)
    }

    /// Drops a library that fails. Our own kernels then serve.
    fn try_libraries(&mut self) -> Result<()> {
        let allocator = Allocator::new(Memory::new(self, Supply::Segments), usize::MAX);
        let block = allocator.allocate(TRIAL_ELEMENTS * size_of::<f32>(), Usage::Scratch);
        self.synchronize()?;
        let block = block.map_err(|_| Error::OutOfMemory("the GPU is full"))?;
        let pin = block.pin();
        let room = Span::new(pin.address() as u64, TRIAL_ELEMENTS, Format::F32);
        self.fill(0.0, room)?;

        let cublas = self.cublas.as_ref().map_err(Error::clone);
        if let Err(error) = cublas.and_then(|cublas| cublas.try_on(room)) {
            self.cublas = Err(self.explain(Library::Cublas, error)?);
        }
        let cudnn = self.cudnn.as_ref().map_err(Error::clone);
        if let Err(error) = cudnn.and_then(|cudnn| cudnn.try_on(room)) {
            self.cudnn = Err(self.explain(Library::Cudnn, error)?);
        }
        self.synchronize()
    }

    /// A library that does not suit the card fails with the statuses of one that finds it full.
    fn explain(&self, library: Library, error: Error) -> Result<Error> {
        let (target, is_crowded) = (self.card().target, self.context().is_crowded()?);
        Ok(match error {
            Error::Unavailable(_) => error,
            Error::OutOfMemory(_) if is_crowded => {
                Error::Unavailable(format!("{library} had too little memory to start"))
            }
            Error::OutOfMemory(_) => {
                library.unavailable(target, "does not start with this card and driver")
            }
            _ => library.unavailable(target, format!("does not run on this card ({error})")),
        })
    }

    /// Which card this is.
    pub fn card(&self) -> &Card {
        &self.context().card
    }

    /// Whether products may be rounded to TF32.
    pub fn uses_tf32(&self) -> bool {
        self.tf32 && (self.cublas.is_ok() || self.cudnn.is_ok())
    }

    /// The copy of a library that is in use, or why none is and how to install one.
    pub fn library(&self, library: Library) -> Result<Installed> {
        let in_use = match library {
            Library::Nccl => return Ok(Nccl::load(self)?.installed().clone()),
            Library::Nvrtc => Ok(&self.compiler),
            Library::Cublas => self.cublas.as_ref().map(|cublas| &cublas.installed),
            Library::Cudnn => self.cudnn.as_ref().map(|cudnn| &cudnn.installed),
        };
        in_use.cloned().map_err(Error::clone)
    }

    /// The bytes on the card that no process holds.
    pub fn free_memory(&self) -> Result<usize> {
        self.context().free_memory()
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        self.context().synchronize()
    }

    /// The failure that has ended this GPU's use, if one has been seen.
    pub fn fault(&self) -> Option<Fault> {
        self.context().fault()
    }

    /// Takes the outcome of work that can be neither undone nor repeated, and makes any failure a
    /// fault.
    pub fn insist(&self, outcome: Result<()>) -> Result<()> {
        self.context().insist(outcome);
        self.fault()
            .map_or(Ok(()), |fault| Err(Error::Fault(fault)))
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.module.context
    }

    /// The most arithmetic that one launch may take.
    pub fn most_flops(&self) -> usize {
        if self.card().has_watchdog {
            WATCHDOG_FLOPS
        } else {
            usize::MAX
        }
    }

    /// How many items of `flops` each one launch may take. It is at least one.
    pub(crate) fn items_in_a_launch(&self, flops: usize) -> usize {
        (self.most_flops() / flops.max(1)).max(1)
    }
}
