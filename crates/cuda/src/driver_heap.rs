//! The driver's own allocators, for comparison with ours.

use std::ptr;
use std::sync::Arc;

use crate::api::call;
use crate::api::driver::sys::{CUmemPool_attribute as Attribute, CUmemoryPool};
use crate::context::Context;
use crate::{Card, Result};

/// `cuMemAlloc`, or `cuMemAllocAsync` on a card's default pool. It needs no compiler or library.
#[derive(Clone)]
pub struct DriverHeap {
    context: Arc<Context>,
    is_pooled: bool,
    free_at_start: usize,
}

/// Memory from a [`DriverHeap`]. It is leaked unless it is given back.
pub struct DriverBlock(u64);

impl DriverHeap {
    /// `cuMemAlloc` on this card.
    pub fn plain(card: &Card) -> Result<Self> {
        let context = Arc::new(Context::new(card.clone())?);
        Ok(Self {
            free_at_start: context.free_memory()?,
            context,
            is_pooled: false,
        })
    }

    /// `cuMemAllocAsync` on the same card. Not every card and driver has it.
    pub fn pooled(&self) -> Result<Self> {
        self.pool()?;
        Ok(Self {
            is_pooled: true,
            ..self.clone()
        })
    }

    /// Empties the pool's cache, and counts what is reserved from here.
    pub fn restart(&mut self) -> Result<()> {
        self.context.synchronize()?;
        if self.is_pooled {
            // SAFETY: the pool is the card's own.
            let status = unsafe { call!(self.context.api, cuMemPoolTrimTo(self.pool()?, 0)) };
            self.context.check(status)?;
        }
        self.free_at_start = self.context.free_memory()?;
        Ok(())
    }

    /// The bytes that it holds. For `cuMemAlloc` that is the fall in the card's free memory, which
    /// other processes can disturb.
    pub fn reserved(&self) -> Result<usize> {
        if !self.is_pooled {
            return Ok((self.free_at_start).saturating_sub(self.context.free_memory()?));
        }
        let (pool, mut bytes) = (self.pool()?, 0_u64);
        let attribute = Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        // SAFETY: the pointer is to a local of the attribute's type.
        self.context.check(unsafe {
            call!(
                self.context.api,
                cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast())
            )
        })?;
        Ok(bytes as usize)
    }

    /// A block of `bytes`, which must not be zero.
    pub fn allocate(&self, bytes: usize) -> Result<DriverBlock> {
        let (api, mut address) = (self.context.enter()?, 0);
        // SAFETY: the pointer is to a local, and the stream is ours.
        self.context.check_request(unsafe {
            match self.is_pooled {
                true => call!(
                    api,
                    cuMemAllocAsync(&mut address, bytes, self.context.compute)
                ),
                false => call!(api, cuMemAlloc_v2(&mut address, bytes)),
            }
        })?;
        Ok(DriverBlock(address))
    }

    /// Gives a block back.
    pub fn free(&self, DriverBlock(address): DriverBlock) -> Result<()> {
        let api = self.context.enter_to_free();
        // SAFETY: the driver gave this address, nothing can have used it, and it is freed once.
        self.context.check(unsafe {
            match self.is_pooled {
                true => call!(api, cuMemFreeAsync(address, self.context.compute)),
                false => call!(api, cuMemFree_v2(address)),
            }
        })
    }

    fn pool(&self) -> Result<CUmemoryPool> {
        let (api, mut pool) = (self.context.enter()?, ptr::null_mut());
        let card = self.context.card.handle;
        // SAFETY: the pointer is to a local.
        (self.context).check(unsafe { call!(api, cuDeviceGetDefaultMemPool(&mut pool, card)) })?;
        Ok(pool)
    }
}
