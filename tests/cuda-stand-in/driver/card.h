// The cards in the machine, and who holds their memory.
#pragma once

#include <cstddef>

namespace stand_in {

constexpr size_t MIB = 1 << 20;
constexpr int MOST_CARDS = 8;

// The compute capability, such as 86.
int architecture();
bool has_virtual_memory();

// The card behind a device number, which counts only the cards in CUDA_VISIBLE_DEVICES.
int card_of(int device);

size_t capacity();
size_t free_bytes(int card);

// Takes memory from a card, or refuses with `status`.
void charge(int card, size_t bytes, int status);
void refund(int card, size_t bytes);

}  // namespace stand_in
