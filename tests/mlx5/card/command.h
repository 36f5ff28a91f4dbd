// One uverbs command, as libibverbs writes it to the device (its cmd_fallback.c).
#pragma once

#include <cstring>
#include <functional>

#include "tests/mlx5/card/engine.h"

namespace freeflow::model {

struct Command {
  Engine& engine;
  Context& context;
  std::unique_lock<std::mutex>& lock;
  std::span<const std::byte> input;
  std::span<std::byte> output;
  // Event files, by their descriptors.
  std::function<std::shared_ptr<EventFile>(size_t record_bytes)> make_file;
  std::function<std::shared_ptr<EventFile>(int descriptor)> find_file;

  // These take the kernel's part first, and then the driver's. Each may be cut short.
  template <typename Part>
  Part Read() {
    Part part{};
    const size_t length = std::min(sizeof part, input.size());
    std::memcpy(&part, input.data(), length);
    input = input.subspan(length);
    return part;
  }
  template <typename... Parts>
  int Reply(const Parts&... parts) {
    const auto put = [this](const auto& part) {
      const size_t length = std::min(sizeof part, output.size());
      std::memcpy(output.data(), &part, length);
      output = output.subspan(length);
    };
    (put(parts), ...);
    return 0;
  }
};

// Each returns an errno value, or 0.
using Handler = int (*)(Command& command);
using Handlers = std::map<uint32_t, Handler>;

Handlers DeviceHandlers();
Handlers ObjectHandlers();
Handlers QpHandlers();

}  // namespace freeflow::model
