// Pinning, keys and DMA.
#pragma once

#include "tests/mlx5/card/objects.h"

namespace freeflow::model {

// The kernel's rules for ib_umem_get(). Returns an errno value, or 0.
int Pin(const CardState& card, uint64_t address, uint64_t length, uint32_t access);

// Returns its key.
uint32_t AddMkey(Context& context, Mkey mkey);
// Null unless it is there and in use.
Mkey* FindMkey(Context& context, uint32_t key);

// Where those bytes are in the process. None if the key does not give that QP such access.
std::optional<uint64_t> Translate(const Qp& qp, uint32_t pd, const Sge& range, uint32_t access);

void ReadMemory(uint64_t address, std::span<std::byte> bytes);
void WriteMemory(uint64_t address, std::span<const std::byte> bytes);

uint64_t LengthOf(std::span<const Sge> sges);
// These take the part of the list from `offset` on, and are false if a key refuses.
bool Gather(const Qp& qp, std::span<const Sge> sges, uint64_t offset, std::span<std::byte> bytes);
bool Scatter(const Qp& qp, uint32_t pd, std::span<const Sge> sges, uint64_t offset,
             std::span<const std::byte> bytes);

}  // namespace freeflow::model
