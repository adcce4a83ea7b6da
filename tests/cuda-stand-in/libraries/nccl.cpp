// NCCL between the processes of one machine, through a file that they all map.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <set>

#include "library.h"
#include "nccl_declarations.h"

using namespace stand_in;

namespace {

constexpr size_t PART = 1 << 14;

struct Shared {
    std::atomic<uint64_t> arrivals;
    std::atomic<bool> is_aborted;
    int cards[MOST_CARDS];
    size_t counts[MOST_CARDS];
    float parts[MOST_CARDS][PART];
};

struct Communicator {
    Context* context;
    Shared* shared;
    int rank, ranks;
    uint64_t barriers = 0;
    ncclResult_t late_error = ncclSuccess;

    // As in NCCL, this waits for ever for a rank that has died without aborting.
    bool meets_the_others() {
        uint64_t awaited = ++barriers * ranks;
        ++shared->arrivals;
        while (shared->arrivals < awaited && !shared->is_aborted) usleep(100);
        if (shared->arrivals < awaited) late_error = ncclRemoteError;
        return late_error == ncclSuccess;
    }

    void sum(const float* from, float* to, size_t count) {
        shared->counts[rank] = count;
        for (size_t start = 0; start < count; start += PART) {
            size_t length = std::min(PART, count - start);
            std::copy_n(from + start, length, shared->parts[rank]);
            if (!meets_the_others()) return;
            require(shared->counts[(rank + 1) % ranks] == count, "the ranks sum different counts");
            std::copy_n(shared->parts[0], length, to + start);
            for (int other = 1; other < ranks; ++other) {
                for (size_t at = 0; at < length; ++at) to[start + at] += shared->parts[other][at];
            }
            if (!meets_the_others()) return;
        }
    }
};

using Communicators = Handles<ncclComm_t, Communicator, ncclInvalidArgument>;

}  // namespace

#define ENTER_NCCL(...) ENTER_AS(ncclResult_t, __VA_ARGS__)

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
    ENTER_NCCL({ *version = 22707; });
}

const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    ENTER_NCCL({
        std::string path = std::filesystem::temp_directory_path() / "stand-in-nccl-XXXXXX";
        *id = {};
        path.copy(id->internal, sizeof id->internal - 1);
        int file = mkstemp(id->internal);
        if (file < 0 || ftruncate(file, sizeof(Shared)) != 0) throw Refusal{ncclSystemError};
        close(file);
    });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank) {
    ENTER_NCCL({
        require(0 <= rank && rank < ranks && ranks <= MOST_CARDS, "no such rank", ncclInvalidArgument);
        int file = open(id.internal, O_RDWR);
        require(file >= 0, "the id is not one from ncclGetUniqueId", ncclInvalidArgument);
        auto shared = static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
        close(file);
        Communicator communicator{&current_context(), shared, rank, ranks};
        shared->cards[rank] = communicator.context->card;
        communicator.meets_the_others();
        unlink(id.internal);
        if (std::set(shared->cards, shared->cards + ranks).size() < size_t(ranks)) throw Refusal{ncclInvalidUsage};
        charge(communicator.context->card, HANDLE_BYTES, ncclUnhandledCudaError);
        *handle = Communicators::add(std::move(communicator));
    });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
    ENTER_NCCL({ *error = Communicators::get(handle)->late_error; });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
    ENTER_NCCL({
        auto communicator = Communicators::remove(handle);
        communicator->shared->is_aborted = setting("STAND_IN_NCCL_TELLS_PEERS", 1);
        refund(communicator->context->card, HANDLE_BYTES);
    });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t handle, cudaStream_t stream) {
    ENTER_NCCL({
        auto communicator = Communicators::get(handle);
        require_context(communicator->context, ncclUnhandledCudaError);
        require(type == ncclFloat32 && operation == ncclSum, "only sums of f32 are modelled", ncclInvalidArgument);
        // The input is either the output itself, or apart from it.
        Buffer input{from, from == to ? 0 : count * sizeof(float)};
        check_buffers({input}, {to, count * sizeof(float)}, {}, ncclInvalidArgument);
        enqueue(stream, [=] { communicator->sum(static_cast<const float*>(from), static_cast<float*>(to), count); });
    });
}

}  // extern "C"
