// A context's state apart from any router or NIC: enough to attach it to another shard with the
// same QP numbers, keys and ring positions. It holds nothing physical.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/abi/control.h"
#include "core/shared_memory.h"

namespace freeflow {

// What an object keeps from its earlier life. A new object has the defaults.
struct Inheritance {
  std::optional<VirtualKey> key;
  std::optional<VirtualQpn> qpn;
  abi::QpAttributes attributes{};
  uint32_t send_index = 0;
  uint32_t receive_index = 0;
  uint32_t completion_index = 0;
  uint32_t completion_events = 0;
  uint32_t async_events = 0;
};

struct ObjectImage {
  abi::Request creation;  // or a later request whose effect lasts
  SharedMemory memory;
  Inheritance inheritance;
};

struct ContextImage {
  SharedMemory doorbell_page;
  std::vector<ObjectImage> objects;  // each before the ones that it depends on
};

}  // namespace freeflow
