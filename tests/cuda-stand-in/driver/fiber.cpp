#include "fiber.h"

#include <sys/mman.h>

#include <cstddef>

#ifndef __x86_64__
#error "the stand-in's fibers are written for x86-64"
#endif

// `swapcontext` makes a system call each time, and a reduction switches millions of times.
// Leaving by a jump, not `ret`, keeps the processor from mispredicting every switch.
asm(R"(
    .text
    .globl switch_fiber
    .hidden switch_fiber
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
)");

namespace stand_in {

Fiber new_fiber(unsigned stack, void (*start)()) {
    // Not a power of two, so that the stacks' tops fall in different lines of the cache.
    constexpr size_t STACK_BYTES = 256 * 1024 + 320, SAVED_REGISTERS = 6;
    static auto* stacks = static_cast<char*>(mmap(nullptr, MOST_FIBERS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    auto* top = reinterpret_cast<void**>(stacks + (stack + 1) * STACK_BYTES);
    top[-1] = nullptr;  // Where a call would have left the address to return to.
    top[-2] = reinterpret_cast<void*>(start);
    return top - 2 - SAVED_REGISTERS;
}

}  // namespace stand_in
