// A shard's port on this host's NIC: the backend that `--nic` names, joined to the event loop.
#pragma once

#include <memory>
#include <vector>

#include "backends/soft/soft_nic.h"
#include "ffr/admin/settings.h"
#include "ffr/event_loop.h"

namespace freeflow::router {

class HostNic {
 public:
  // It may confine the calling thread to the NIC's cores.
  static os::Result<std::unique_ptr<HostNic>> Open(const admin::Settings& settings, NodeId node,
                                                   EventLoop& loop, soft::Fabric& fabric);

  nic::Nic& nic() { return *nic_; }
  // The device lets go of all memory. Nothing may use it afterwards.
  void Close() {
    watches_.clear();
    nic_.reset();
  }
  // With what was chosen filled in, such as "mlx5:mlx5_0:1:3".
  const std::string& name() const { return name_; }
  // Null unless it is a soft NIC in a cluster.
  soft::NetworkNic* networked() { return networked_; }
  // The device has died.
  bool has_failed() const { return has_failed_; }

 private:
  std::string name_;
  bool has_failed_ = false;
  std::unique_ptr<nic::Nic> nic_;
  soft::NetworkNic* networked_ = nullptr;
  std::vector<std::unique_ptr<EventLoop::Watch>> watches_;
};

}  // namespace freeflow::router
