// Executes a kernel's threads on the host.
#pragma once

#include "../shim/kernel.h"

namespace stand_in {

void run_grid(const Kernel& kernel, Dim3 grid_size, Dim3 block_size, void* const* arguments);

}  // namespace stand_in
