// The host's end of a guest's port. To the router, it is the programs of one container.
//
// A guest that breaks the protocol loses all its contexts, and may then greet again.
#pragma once

#include <map>

#include "ffr/loop/ticker.h"
#include "tools/freeflow/vm/proxy/context.h"
#include "tools/freeflow/vm/proxy/tree_reader.h"

namespace freeflow::vm {

class Proxy {
 public:
  struct Setting {
    std::filesystem::path folder;  // the container's
    int ram;
    RamLayout layout;
    frames::Welcome welcome;  // without a nonce
  };

  Proxy(EventLoop& loop, Setting setting, os::UniqueFd guest);

  // Ends all contexts. Once the router has let go of the guest's memory, is_released() holds.
  void Reset(const std::string& why);
  bool is_released() const { return contexts_.empty(); }

 private:
  void OnFrame(std::string_view bytes);
  void OnGreeting(const frames::Greeting& greeting);
  void OnRequest(const frames::Request& request);
  Context* Open(uint64_t id);
  void OnEnded(uint64_t id);
  void OnFault(const std::string& fault);
  void EndAll(std::optional<frames::FromHost> afterwards);
  void SendIfAllEnded();
  void Tell(const frames::FromHost& frame);
  void SendTree();

  EventLoop& loop_;
  Setting setting_;
  Wire wire_;
  router::Ticker tree_ticker_;
  TreeReader tree_;
  std::map<uint64_t, std::unique_ptr<Context>> contexts_;
  bool is_welcome_ = false;  // otherwise all but a greeting is ignored
  std::optional<frames::FromHost> when_all_ended_;
  uint64_t faults_ = 0;
};

}  // namespace freeflow::vm
