// The router: one shard on the host's NIC, and the loop that feeds it time and I/O.
#pragma once

#include <array>
#include <memory>

#include "core/fair_share.h"
#include "core/shard.h"
#include "ffr/admin/host_folder.h"
#include "ffr/admin/protocol.h"
#include "ffr/admin_server.h"
#include "ffr/containers.h"
#include "ffr/event_loop.h"
#include "ffr/host_nic.h"
#include "ffr/janitor.h"
#include "ffr/pacer.h"
#include "ffr/peers/mesh.h"

namespace freeflow::router {

struct Options {
  admin::Mode mode = admin::Mode::kAdaptive;
  bool allow_realtime = true;
  admin::Settings settings;
};

class Router final : private Host {
 public:
  // The caller holds the folder's lock. Once this returns, commands can connect.
  static os::Result<std::unique_ptr<Router>> Start(const admin::HostFolder& folder,
                                                   const Options& options);
  ~Router();

  // Returns after `freeflow down`, SIGTERM or SIGINT; or with false if the NIC has died.
  bool Run();

 private:
  Router(const admin::HostFolder& folder, const Options& options, NodeId self,
         std::unique_ptr<EventLoop> loop, std::unique_ptr<HostNic> nic);

  os::MaybeFailure JoinPeers(const admin::Settings& settings);

  void CheckDescriptors();
  void Sleep(Time now, Time until);

  uint64_t Random() override;
  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) override;
  std::span<const NodeId> NodesOf(TenantId tenant) override;
  std::optional<nic::Address> PortOf(NodeId node) override;
  void Send(NodeId to, const peer::Message& message) override;
  bool WriteEvent(ContextId context, ChannelHandle channel,
                  std::span<const std::byte> record) override;

  admin::HostFolder folder_;
  std::unique_ptr<EventLoop> loop_;
  Janitor janitor_;
  std::unique_ptr<HostNic> nic_;
  Mesh mesh_;
  FairShare policy_;
  Shard shard_;
  Pacer pacer_;
  Containers containers_;
  AdminServer admin_;
  std::unique_ptr<EventLoop::Watch> signals_;

  bool stopping_ = false;

  Time last_io_{};
  Time next_io_check_{};
  std::array<uint64_t, 32> random_{};
  size_t random_left_ = 0;
};

}  // namespace freeflow::router
