// A context's connection to the router (core/abi/control.h).
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/abi/control.h"
#include "ffl/memory/relay/relay_server.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/locks.h"
#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {

class RouterLink {
 public:
  // Returns an errno value, or 0. ENODEV means that no router is there.
  int Connect(const std::string& container_folder, const char* socket_name);

  // Sends a request and waits for its reply. If that has no error, `descriptors` is filled and the
  // caller owns them. With the router gone, the error is EIO. A range of no bytes only passes its
  // descriptor.
  abi::Reply Call(const abi::Request& request, std::span<const FileRange> memory = {},
                  std::span<int> descriptors = {});
  // The same, for a caller that has another way. A refusal is not printed.
  abi::Reply CallQuietly(const abi::Request& request, std::span<const FileRange> memory,
                         std::span<int> descriptors = {});

  // The same, but the error is EAGAIN if another thread's call is under way.
  abi::Reply TryCall(const abi::Request& request, std::span<int> descriptors);

  // Whether the router takes relayed regions.
  bool has_relay() const { return has_relay_; }
  bool takes_dma_bufs() const { return takes_dma_bufs_; }
  // Before each of those. Returns an errno value, or 0.
  int OpenRelay();

  // The router then frees all that the context holds.
  void HangUp();
  // For these two, no call is under way.
  void Close();
  void TakeOver(RouterLink& other);

  // These return an errno value, or 0. The first makes a new channel, or the async one. The caller
  // owns its reading and its writing end.
  int OpenChannel(ChannelHandle channel, std::array<int, 2>& ends);
  int ConnectChannel(ChannelHandle channel, int writing_end) {
    return Call(abi::ConnectChannel{channel}, std::array{FileRange{writing_end}}).error;
  }

 private:
  abi::Reply CallLocked(const abi::Request& request, std::span<const FileRange> memory,
                        std::span<int> descriptors);
  int Send(const abi::Request& request, std::span<const FileRange> memory);
  int Receive(abi::Reply& reply, std::span<int> descriptors);

  Mutex mutex_;
  PrivateFd socket_;
  std::atomic<bool> has_relay_{false};
  std::atomic<bool> takes_dma_bufs_{false};
  Mutex relay_mutex_;
  std::unique_ptr<RelayServer> relay_;
};

}  // namespace freeflow::ffl
