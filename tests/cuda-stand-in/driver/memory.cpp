// Plain allocations on the device, and pinned ones on the host.
#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "card.h"
#include "entry.h"
#include "protection.h"
#include "stream.h"

namespace stand_in {
namespace {

constexpr size_t HOST_PAGE = 4096, ALIGNMENT = 256;

auto& pinned = *new std::map<uintptr_t, size_t>;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// The driver rounds all but small allocations up to its page.
size_t cost(size_t bytes) { return round_up(bytes, bytes > MIB ? 2 * MIB : 512); }

}  // namespace

std::map<CUdeviceptr, Region>& regions() {
    static auto& all = *new std::map<CUdeviceptr, Region>;
    return all;
}

void require_access(CUdeviceptr start, size_t bytes, int rights, int status) {
    for (CUdeviceptr at = start; at < start + bytes;) {
        auto found = regions().upper_bound(at);
        require(found != regions().begin(), "a range is not in device memory", status);
        auto& [base, region] = *--found;
        require(at < base + region.bytes, "a range is not in device memory", status);
        require(region.card == current_context().card, "a range is on another card", status);
        require((region.rights & rights) == rights, "cuMemSetAccess has not allowed this access", status);
        at = base + region.bytes;
    }
}

bool is_pinned(const void* start, size_t bytes) {
    auto found = pinned.upper_bound(uintptr_t(start));
    if (found == pinned.begin()) return false;
    auto [base, length] = *--found;
    if (uintptr_t(start) >= base + length) return false;
    require(uintptr_t(start) + bytes <= base + length, "a range passes the end of pinned memory");
    return true;
}

void allocate(int card, size_t bytes) {
    charge(card, bytes, CUDA_ERROR_OUT_OF_MEMORY);
    uint64_t& peak = counter("peak bytes");
    peak = std::max(peak, counter("bytes") += bytes);
}

void deallocate(int card, size_t bytes) {
    refund(card, bytes);
    counter("bytes") -= bytes;
}

}  // namespace stand_in

using namespace stand_in;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    ENTER({
        int card = current_context().card;
        require(bytes > 0, "the size is 0");
        allocate(card, cost(bytes));
        size_t span = round_up(bytes, HOST_PAGE);
        CUdeviceptr base = reserve_addresses(span, HOST_PAGE);
        grant(card, base, span, PROT_READ | PROT_WRITE);
        run_on_card(card, [&] { std::memset((void*)base, POISON, span); });
        // Against the far guard, so that an overrun faults.
        *address = base + span - round_up(bytes, ALIGNMENT);
        regions()[*address] = {bytes, card, PROT_READ | PROT_WRITE, false};
    });
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER({
        current_context();
        auto found = regions().find(address);
        require(found != regions().end() && !found->second.is_mapping, "cuMemAlloc did not return this address");
        Region region = found->second;
        revoke(address / HOST_PAGE * HOST_PAGE, round_up(region.bytes, HOST_PAGE));
        deallocate(region.card, cost(region.bytes));
        regions().erase(found);
        // The driver is documented only as one that may wait for it first.
        run_pending_work(region.card);
    });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    ENTER({
        current_context();
        require(bytes > 0, "the size is 0");
        *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (*address == MAP_FAILED) throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
        std::memset(*address, POISON, bytes);
        pinned[uintptr_t(*address)] = bytes;
    });
}

// The addresses stay reserved, so a copy that is still pending faults.
CUresult cuMemFreeHost(void* address) {
    ENTER({
        current_context();
        auto found = pinned.find(uintptr_t(address));
        require(found != pinned.end(), "cuMemHostAlloc did not return this address");
        revoke(found->first, found->second);
        pinned.erase(found);
    });
}
