// A context's connection to the router (core/abi/control.h).
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/abi/control.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/locks.h"
#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {

class RouterLink {
 public:
  // Returns an errno value, or 0.
  int Connect(const std::string& container_folder);

  // Sends a request and waits for its reply. If that has no error, `descriptors` is filled and the
  // caller owns them. With the router gone, the error is EIO.
  abi::Reply Call(const abi::Request& request, std::span<const FileRange> memory = {},
                  std::span<int> descriptors = {});

  // The router then frees all that the context holds.
  void HangUp();

 private:
  int Send(const abi::Request& request, std::span<const FileRange> memory);
  int Receive(abi::Reply& reply, std::span<int> descriptors);

  Mutex mutex_;
  PrivateFd socket_;
};

}  // namespace freeflow::ffl
