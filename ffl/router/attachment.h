// What ties a context to its router, whichever that is now. A thread of its own waits on the
// lifeline, since the program's may all be blocked. It takes the context to the next router
// (abi::Notice), or finds that the router has gone.
#pragma once

#include <pthread.h>

#include <atomic>
#include <optional>
#include <string>

#include "ffl/router/ring_memory.h"
#include "ffl/router/router_link.h"
#include "ffl/runtime/gate.h"

namespace freeflow::ffl {

class Attachment {
 public:
  // The thread calls these.
  class Owner {
   public:
    // Sends ConnectChannel and ReturnRegion for each. Returns an errno value, or 0.
    virtual int ReturnObjects(RouterLink& to) = 0;
    // Before the process's pages leave their file, and after they have come to a new one. The
    // second returns an errno value, or 0.
    virtual void OnDetach() = 0;
    virtual int OnReattach() = 0;
    // The link leads to the next router, and no verb has been let through yet.
    virtual void OnJoined() {}
    // The router has stopped touching the context's memory, for good.
    virtual void OnRouterGone() = 0;

   protected:
    ~Owner() = default;
  };

  explicit Attachment(Owner& owner) : owner_(owner) {}
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;

  abi::Reply Greet(const std::string& container_folder, RailId rail);
  // Each is called once the owner is whole, and before it is not. The first returns an errno value,
  // or 0. The second waits until the router has let go of everything.
  int Watch();
  void Close();

  void WakeRouter() const;

  abi::DoorbellPage* page = nullptr;
  RouterLink link;
  RingMemory ring_memory;
  // Hold it from before a request until its outcome is written down.
  Gate gate;

 private:
  void Listen();
  void Rest();
  int Join(const char* socket_name, ContextId token);
  bool Travel(ContextId token);
  void AwaitThaw() const;

  Owner& owner_;
  std::string folder_;
  PrivateFd doorbell_;
  PrivateFd lifeline_;
  std::optional<pthread_t> watcher_;
  std::atomic<bool> closing_{false};
};

}  // namespace freeflow::ffl
