// The thread that serves one router's relay (core/abi/relay.h). It touches the program's memory, so
// it is held like the program's own threads while pages move.
#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "core/abi/relay.h"
#include "ffl/runtime/descriptors.h"

namespace freeflow::ffl {

class RelayServer {
 public:
  // Takes ownership of the socket.
  explicit RelayServer(int socket) { socket_.Adopt(socket); }
  RelayServer(const RelayServer&) = delete;
  RelayServer& operator=(const RelayServer&) = delete;
  // Waits until the thread has stopped serving.
  ~RelayServer();

  // Returns an errno value, or 0.
  int Start();

 private:
  // False once the socket is closed.
  bool ServeNext();
  // These return an errno value, or 0. One that succeeds has sent its reply.
  int Read(std::span<const iovec> places);
  int Write(std::span<const iovec> places);
  int Update(const abi::RelayRequest& request, std::span<const iovec> places) const;
  int Reply(int error, std::span<const iovec> data = {}) const;

  PrivateFd socket_;
  std::atomic<uint32_t> serving_{0};
  std::vector<std::byte> bounce_;  // for pages that the program has protected
};

}  // namespace freeflow::ffl
