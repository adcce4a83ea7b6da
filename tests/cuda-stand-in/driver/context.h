// Primary contexts, the only kind modelled.
#pragma once

#include <cuda.h>

namespace stand_in {

struct Context {
    int card;
    int retained = 0;
    // The first fault. As on a real card, every later call answers it.
    int fault = 0;
    // Whether the last release has destroyed it, with everything in it.
    bool is_destroyed = false;

    // Throws unless the context can still be used.
    void check() const;
};

// This thread's context, which must be usable.
Context& current_context();

// Complains unless `owner` is this thread's context.
void require_current(const Context* owner);

}  // namespace stand_in
