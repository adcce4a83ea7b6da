#include "context.h"

#include "card.h"
#include "entry.h"
#include "stream.h"

namespace stand_in {
namespace {

constexpr size_t CONTEXT_BYTES = 32 * MIB;

Context* primary[MOST_CARDS];
thread_local Context* current;

}  // namespace

void Context::check() const {
    require(!is_destroyed, "the context was released", CUDA_ERROR_CONTEXT_IS_DESTROYED);
    if (fault) throw Refusal{fault};
}

Context& current_context() {
    require(current, "this thread has no context", CUDA_ERROR_INVALID_CONTEXT);
    current->check();
    return *current;
}

void require_current(const Context* owner) {
    require(owner == &current_context(), "an object belongs to another context", CUDA_ERROR_INVALID_HANDLE);
}

}  // namespace stand_in

using namespace stand_in;

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    ENTER({
        int card = card_of(device);
        if (!primary[card]) {
            charge(card, CONTEXT_BYTES, CUDA_ERROR_OUT_OF_MEMORY);
            primary[card] = new Context{card};
        }
        ++primary[card]->retained;
        *context = CUcontext(primary[card]);
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER({
        Context*& context = primary[card_of(device)];
        require(context, "the context is not retained", CUDA_ERROR_INVALID_CONTEXT);
        if (--context->retained > 0) return;
        discard_work(*context);
        refund(context->card, CONTEXT_BYTES);
        context->is_destroyed = true;
        context = nullptr;
    });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER({
        auto* chosen = reinterpret_cast<Context*>(context);
        require(!chosen || !chosen->is_destroyed, "the context was released", CUDA_ERROR_INVALID_CONTEXT);
        current = chosen;
    });
}

CUresult cuCtxSynchronize() {
    ENTER({
        ++counter("waits");
        finish_work(current_context());
    });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    ENTER({
        int card = current_context().card;
        *free = setting("STAND_IN_ALL_SEEMS_FREE", 0) ? capacity() : free_bytes(card);
        *total = capacity();
    });
}
