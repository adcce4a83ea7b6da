#include "card.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <vector>

#include "entry.h"

namespace stand_in {
namespace {

// What one process holds. Processes that name the same STAND_IN_LEDGER file share the cards.
struct Account {
    size_t held[MOST_CARDS];
};
constexpr int MOST_PROCESSES = 64;

struct Ledger {
    int file;
    Account* accounts;
    int ours = 0;

    // A process owns the account whose byte of the file it has locked, until it ends.
    static struct flock claim(int account) { return {F_WRLCK, SEEK_SET, account, 1, 0}; }

    Ledger() {
        const char* path = std::getenv("STAND_IN_LEDGER");
        size_t bytes = MOST_PROCESSES * sizeof(Account);
        file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : memfd_create("ledger", MFD_CLOEXEC);
        require(ftruncate(file, bytes) == 0, "cannot open STAND_IN_LEDGER");
        accounts = static_cast<Account*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
        for (auto range = claim(ours); fcntl(file, F_SETLK, &range) != 0; range = claim(ours)) {
            require(++ours < MOST_PROCESSES, "too many processes share STAND_IN_LEDGER");
        }
        accounts[ours] = {};
    }

    bool is_owned(int account) const {
        auto range = claim(account);
        return account == ours || (fcntl(file, F_GETLK, &range) == 0 && range.l_type != F_UNLCK);
    }
};

Ledger& ledger() {
    static Ledger ledger;
    return ledger;
}

size_t neighbours[MOST_CARDS];
bool is_initialised;
auto& visible = *new std::vector<int>;

// As in the real driver, the list ends at the first entry that names no card.
std::vector<int> visible_cards() {
    int count = std::min<int>(setting("STAND_IN_CARDS", 1), MOST_CARDS);
    std::vector<int> cards;
    if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
        std::istringstream entries(list);
        for (int card; entries >> card && card >= 0 && card < count; entries.ignore()) cards.push_back(card);
    } else {
        for (int card = 0; card < count; ++card) cards.push_back(card);
    }
    return cards;
}

int attribute(CUdevice_attribute which) {
    switch (which) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return architecture() / 10;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return architecture() % 10;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 4;
        case CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT: return setting("STAND_IN_WATCHDOG", 0);
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return has_virtual_memory();
        default: misuse(CUDA_ERROR_INVALID_VALUE, "attribute " + std::to_string(which) + " is not modelled");
    }
}

}  // namespace

int architecture() { return setting("STAND_IN_ARCH", 86); }
bool has_virtual_memory() { return setting("STAND_IN_VMM", 1); }
size_t capacity() { return setting("STAND_IN_MEMORY_MIB", 1024) * MIB; }

int card_of(int device) {
    require(is_initialised, "cuInit has not succeeded", CUDA_ERROR_NOT_INITIALIZED);
    if (device < 0 || device >= int(visible.size())) throw Refusal{CUDA_ERROR_INVALID_DEVICE};
    return visible[device];
}

size_t free_bytes(int card) {
    size_t used = neighbours[card];
    for (int account = 0; account < MOST_PROCESSES; ++account) {
        size_t held = ledger().accounts[account].held[card];
        if (held > 0 && ledger().is_owned(account)) used += held;
    }
    return capacity() - std::min(used, capacity());
}

void charge(int card, size_t bytes, int status) {
    if (bytes > free_bytes(card)) {
        // Windows' driver spills to system memory instead of refusing.
        bool spills = setting("STAND_IN_SPILL", 0);
        ++counter(spills ? "spills" : "refusals");
        if (!spills) throw Refusal{status};
    }
    ledger().accounts[ledger().ours].held[card] += bytes;
}

void refund(int card, size_t bytes) { ledger().accounts[ledger().ours].held[card] -= bytes; }

}  // namespace stand_in

using namespace stand_in;

void stand_in_neighbour_leaves(int card, uint64_t free) {
    enter(__func__, [&] {
        neighbours[card] = 0;
        neighbours[card] = free_bytes(card) - std::min(free, free_bytes(card));
    });
}

CUresult cuInit(unsigned flags) {
    ENTER({
        require(flags == 0, "the flags must be 0");
        if (!is_initialised) visible = visible_cards();
        if (visible.empty()) throw Refusal{CUDA_ERROR_NO_DEVICE};
        is_initialised = true;
    });
}

CUresult cuDriverGetVersion(int* version) {
    ENTER({ *version = setting("STAND_IN_DRIVER_VERSION", 13000); });
}

// NVRTC asks for private tables whenever a driver is loaded, and does without them.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
    *table = nullptr;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceGetCount(int* count) {
    ENTER({
        card_of(0);
        *count = visible.size();
    });
}

CUresult cuDeviceGet(CUdevice* device, int number) {
    ENTER({
        card_of(number);
        *device = number;
    });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    ENTER({ std::snprintf(name, length, "Stand-in card %d", card_of(device)); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
    ENTER({
        card_of(device);
        *bytes = capacity();
    });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
    ENTER({
        card_of(device);
        *value = attribute(which);
    });
}
