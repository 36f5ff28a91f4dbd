// One connection to a container's socket, on which batches of requests take their turns.
#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <memory>

#include "tools/freeflow/vm/link/wire.h"
#include "tools/freeflow/vm/proxy/guest_request.h"

namespace freeflow::vm {

class RouterCalls {
 public:
  struct Packet {
    std::string bytes;
    int descriptor = -1;  // it stays open until the batch is done
  };
  // It gets the last reply, or the first that has an error. It may destroy this object.
  using Done = std::function<void(std::string_view reply, std::vector<os::UniqueFd> descriptors)>;
  struct Batch {
    std::deque<Packet> packets;
    Done done;

    // The request comes after those that bring its memory, which lies in the file `ram`.
    void Add(const abi::Request& request, const GuestMemory& memory, int ram);
  };

  // Null if no router is there. `on_closed` may destroy the result.
  static std::unique_ptr<RouterCalls> Connect(EventLoop& loop, const std::filesystem::path& socket,
                                              std::function<void()> on_closed);

  void Call(Batch batch);
  // A request that is under way may still be answered.
  void HangUp();
  bool is_closed() const { return watch_ == nullptr; }

 private:
  void SendNext();
  void OnReadable();

  std::unique_ptr<EventLoop::Watch> watch_;
  std::function<void()> on_closed_;
  std::deque<Batch> batches_;
};

}  // namespace freeflow::vm
