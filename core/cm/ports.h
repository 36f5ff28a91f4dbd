// Who holds which RDMA-CM port. Ports belong to a tenant's address, so containers that share an
// address share its ports. A published port is one of the host's that leads to a container's.
#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "core/device/context.h"
#include "core/host/refusal.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class CmPorts {
 public:
  explicit CmPorts(Runtime& runtime);

  // Port 0 stands for any free one.
  Verdict BindPort(CmId& id, const cm::Endpoint& source);
  // IDs can share a port by the option to reuse it, but a listener must be alone on its own.
  Verdict CheckAloneOnPort(const CmId& id) const;
  void ReleasePort(CmId& id);
  // For an ID that has migrated here with its port.
  void RestorePort(CmId& id);

  // The container's address of the same family as `like`, or else its other one.
  static Gid OwnAddressLike(const Container& container, const Gid& like);

  // Null if nobody listens. With `container`, only its listeners count.
  CmId* FindListener(const cm::Message& request, const Container* container = nullptr) const;

  // Has the NIC listen on just those of the container's published ports that a program listens
  // behind. False if the one for `port` is another's.
  bool ReviewPublishedPorts(Container& container, uint16_t port = 0);
  // The container that this port of the host's leads to, or null.
  Container* FindPublisher(uint16_t host_port);

 private:
  auto Holders(TenantId tenant, cm::PortSpace space, uint16_t port) const;
  auto Holders(const CmId& beside, uint16_t port) const;
  Verdict CheckFree(const CmId& id, const cm::Endpoint& source, bool may_share) const;
  std::optional<uint16_t> FindFreePort(const CmId& id, const Gid& address);
  bool ListensOn(const Container& container, uint16_t port) const;

  Runtime& runtime_;
  std::multimap<std::tuple<TenantId, cm::PortSpace, uint16_t>, CmId*> holders_;
  std::map<uint16_t, Container*> published_;  // by the host's port
};

}  // namespace freeflow
