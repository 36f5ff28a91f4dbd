// Opens this host's NICs, and joins each to its shard's event loop.
#pragma once

#include <memory>
#include <vector>

#include "backends/soft/soft_nic.h"
#include "backends/table.h"
#include "ffo/base/host/settings.h"
#include "ffr/loop/event_loop.h"

namespace freeflow::router {

// The backend that `--nic` names, with a NIC for each of `wakers`.
Result<backend::Device> OpenDevice(const admin::Settings& settings, NodeId host,
                                   std::vector<std::function<void()>> wakers);

class HostNic {
 public:
  // The loop calls `on_new_address` when the port has got another GID or LID.
  static Result<std::unique_ptr<HostNic>> Watch(std::unique_ptr<nic::Nic> nic, EventLoop& loop,
                                                const std::function<void()>& on_new_address);

  nic::Nic& nic() { return *nic_; }
  // The device lets go of all memory. Nothing may use it afterwards.
  void Close() {
    watches_.clear();
    nic_.reset();
  }
  // Null unless it is a soft NIC in a cluster.
  soft::NetworkNic* networked() { return dynamic_cast<soft::NetworkNic*>(nic_.get()); }
  // The device has died.
  bool has_failed() const { return has_failed_; }

 private:
  bool has_failed_ = false;
  std::unique_ptr<nic::Nic> nic_;
  std::vector<std::unique_ptr<EventLoop::Watch>> watches_;
};

}  // namespace freeflow::router
