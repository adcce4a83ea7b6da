// Stacks that take turns on one thread.
#pragma once

namespace stand_in {

// Where a suspended fiber goes on: its stack pointer.
using Fiber = void*;

constexpr unsigned MOST_FIBERS = 1024;

// A fiber that will run `start`, which must not return, on stack number `stack`.
Fiber new_fiber(unsigned stack, void (*start)());

// Suspends the running fiber into `from`, and goes on with `to`.
extern "C" [[gnu::visibility("hidden")]] void switch_fiber(Fiber* from, Fiber to);

}  // namespace stand_in
