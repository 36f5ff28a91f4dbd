// Every size and count that a container can ask for, and how far it may go.
#pragma once

#include <cstdint>

namespace freeflow::abi {

// Each QP and SRQ handle has a bit in the doorbell page, so they stay below these.
inline constexpr uint32_t kMaxQpHandles = 40960;
inline constexpr uint32_t kMaxSrqHandles = 24576;
inline constexpr uint32_t kMaxSges = 32;
inline constexpr uint32_t kMaxInlineBytes = 1024;

// The virtual device of one container. The NIC may lower the sizes.
struct Limits {
  uint64_t registered_bytes = uint64_t{1} << 40;
  uint32_t contexts = 256;
  uint32_t pds = 16384;
  uint32_t regions = 262144;
  uint32_t channels = 1024;
  uint32_t cqs = 32768;
  uint32_t qps = 32768;
  uint32_t srqs = 16384;
  uint32_t windows = 65536;
  uint32_t memberships = 4096;  // of a QP in a multicast group
  uint32_t members_per_group = 64;
  uint32_t cq_entries = 1U << 22;
  uint32_t queue_depth = 32768;
  uint32_t sges = kMaxSges;
  uint32_t inline_bytes = kMaxInlineBytes;
  uint32_t message_bytes = 1U << 31;
  uint32_t reads_in_flight = 128;
  uint32_t atomics = 1;  // 0 if the NIC has none
  uint32_t cm_ids = 16384;
};

inline constexpr uint8_t kPort = 1;
inline constexpr uint8_t kGids = 8;           // see core/types/addresses.h
inline constexpr uint8_t kGidTableSize = 16;  // the rest are empty, as on a card
inline constexpr uint8_t kMaxMtu = 5;         // 4096 bytes
inline constexpr uint32_t kMaxDatagramBytes = 4096;

}  // namespace freeflow::abi
