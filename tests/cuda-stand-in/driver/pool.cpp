// Each card's default pool, for stream-ordered allocation. Its addresses have no memory behind them,
// and it uses a freed block again only for a request of the same size.
#include <map>

#include "card.h"
#include "entry.h"
#include "memory.h"
#include "protection.h"
#include "stream.h"

using namespace stand_in;

struct CUmemPoolHandle_st {
    std::map<CUdeviceptr, size_t> live;
    std::multimap<size_t, CUdeviceptr> cached;
    uint64_t reserved = 0;
};

namespace {

constexpr size_t UNIT = 4096;

auto* const pools = new CUmemPoolHandle_st[MOST_CARDS];

int card_with(CUmemoryPool pool) {
    require(pool >= pools && pool < pools + MOST_CARDS, "this is no pool");
    return pool - pools;
}

CUmemoryPool pool_of(int card) {
    if (!setting("STAND_IN_POOLS", 1)) throw Refusal{CUDA_ERROR_NOT_SUPPORTED};
    return pools + card;
}

// Checks the stream, which is the only use that is made of it.
CUmemoryPool pool_for(CUstream stream) {
    enqueue(stream, [] {});
    return pool_of(current_context().card);
}

}  // namespace

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
    ENTER({ *pool = pool_of(card_of(device)); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
    ENTER({
        CUmemoryPool pool = pool_for(stream);
        size_t size = (bytes + UNIT - 1) / UNIT * UNIT;
        if (auto block = pool->cached.extract(size)) {
            *address = block.mapped();
        } else {
            allocate(card_with(pool), size);
            pool->reserved += size;
            *address = reserve_addresses(size, UNIT);
        }
        pool->live[*address] = size;
    });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ENTER({
        CUmemoryPool pool = pool_for(stream);
        auto block = pool->live.extract(address);
        require(bool(block), "cuMemAllocAsync did not return this address");
        pool->cached.emplace(block.mapped(), address);
    });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    ENTER({
        int card = card_with(pool);
        while (pool->reserved > keep && !pool->cached.empty()) {
            size_t size = pool->cached.extract(pool->cached.begin()).key();
            deallocate(card, size);
            pool->reserved -= size;
        }
    });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    ENTER({
        card_with(pool);
        require(attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, "this attribute is not modelled");
        *static_cast<cuuint64_t*>(value) = pool->reserved;
    });
}
