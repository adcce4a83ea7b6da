// Physical memory is a stretch of one sparse file, so that its contents follow it between mappings.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "card.h"
#include "handles.h"
#include "memory.h"
#include "protection.h"
#include "stream.h"

using namespace stand_in;

namespace {

const size_t GRANULARITY = size_t(setting("STAND_IN_PAGE_KIB", 2048)) << 10;

const int file = memfd_create("device memory", MFD_CLOEXEC);
off_t end_of_file;

// Lives until its handle is released and its last mapping is gone.
struct Physical {
    int card;
    size_t bytes;
    off_t offset = end_of_file;

    Physical(int card, size_t bytes) : card(card), bytes(bytes) {
        static const std::vector<char> poison(GRANULARITY, char(POISON));
        allocate(card, bytes);
        for (; end_of_file < offset + off_t(bytes); end_of_file += GRANULARITY) {
            require(pwrite(file, poison.data(), GRANULARITY, end_of_file) == ssize_t(GRANULARITY),
                    "the host is out of memory");
        }
    }

    ~Physical() {
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
        deallocate(card, bytes);
    }
};

using Physicals = Handles<CUmemGenericAllocationHandle, std::shared_ptr<Physical>, CUDA_ERROR_INVALID_VALUE>;

auto& reservations = *new std::map<CUdeviceptr, size_t>;
auto& mapped = *new std::map<CUdeviceptr, std::shared_ptr<Physical>>;

void require_support() {
    require(has_virtual_memory(), "this card has no virtual memory", CUDA_ERROR_NOT_SUPPORTED);
}

void require_pages(CUdeviceptr start, size_t bytes) {
    require_support();
    require(bytes > 0 && (start | bytes) % GRANULARITY == 0, "a range is not whole pages");
}

int card_at(const CUmemLocation& location) {
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE, "the location is not a device");
    return card_of(location.id);
}

int card_with(const CUmemAllocationProp& properties) {
    require_support();
    require(properties.type == CU_MEM_ALLOCATION_TYPE_PINNED, "the type of allocation is not PINNED");
    require(!properties.win32HandleMetaData, "win32HandleMetaData is set");
    return card_at(properties.location);
}

bool has_mapping_in(CUdeviceptr start, size_t bytes) {
    auto after = mapped.lower_bound(start + bytes);
    if (after == mapped.begin()) return false;
    auto& [base, physical] = *--after;
    return base + physical->bytes > start;
}

// Where the mappings start that make up exactly this range.
std::vector<CUdeviceptr> whole_mappings(CUdeviceptr start, size_t bytes) {
    require_pages(start, bytes);
    std::vector<CUdeviceptr> starts;
    for (CUdeviceptr at = start; at < start + bytes; at += mapped[at]->bytes) {
        require(mapped.contains(at) && at + mapped[at]->bytes <= start + bytes, "a range is not whole mappings");
        starts.push_back(at);
    }
    return starts;
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
    ENTER({
        card_with(*properties);
        *granularity = GRANULARITY;
    });
}

CUresult cuMemAddressReserve(CUdeviceptr* start, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    ENTER({
        require_pages(hint, bytes);
        require(flags == 0 && (alignment & (alignment - 1)) == 0, "the flags or the alignment are invalid");
        *start = reserve_addresses(bytes, std::max(alignment, GRANULARITY));
        reservations[*start] = bytes;
    });
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes) {
    ENTER({
        require(reservations.contains(start) && reservations[start] == bytes, "the range is not one reservation");
        require(!has_mapping_in(start, bytes), "the reservation still has mappings");
        reservations.erase(start);
    });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
    ENTER({
        current_context();
        require_pages(0, bytes);
        require(flags == 0, "the flags must be 0");
        *handle = Physicals::add(std::make_shared<Physical>(card_with(*properties), bytes));
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER({ Physicals::remove(handle); });
}

CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    ENTER({
        require_pages(start, bytes);
        auto physical = *Physicals::get(handle);
        require(flags == 0 && offset == 0 && bytes == physical->bytes, "only a whole allocation can be mapped");
        auto after = reservations.upper_bound(start);
        require(after != reservations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second,
                "the range is not reserved");
        require(!has_mapping_in(start, bytes), "the range is already mapped");
        mmap((void*)start, bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, file, physical->offset);
        mapped[start] = physical;
        regions()[start] = {bytes, physical->card, PROT_NONE, true};
    });
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t bytes, const CUmemAccessDesc* accesses, size_t count) {
    ENTER({
        require(count == 1, "peer access is not modelled");
        int rights = accesses->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? PROT_READ | PROT_WRITE
                     : accesses->flags == CU_MEM_ACCESS_FLAGS_PROT_READ    ? PROT_READ
                                                                           : PROT_NONE;
        for (CUdeviceptr at : whole_mappings(start, bytes)) {
            Region& region = regions()[at];
            require(card_at(accesses->location) == region.card, "peer access is not modelled");
            region.rights = rights;
            grant(region.card, at, region.bytes, rights);
        }
    });
}

CUresult cuMemUnmap(CUdeviceptr start, size_t bytes) {
    ENTER({
        for (CUdeviceptr at : whole_mappings(start, bytes)) {
            int card = mapped[at]->card;
            revoke(at, mapped[at]->bytes);
            mapped.erase(at);
            regions().erase(at);
            run_pending_work(card);
        }
    });
}
