// Applies a tenant's rules and profiles, and a container's access to hosts outside FreeFlow, to its
// traffic.
#pragma once

#include <optional>

#include "core/device/context.h"
#include "core/host/refusal.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class Firewall {
 public:
  explicit Firewall(Runtime& runtime);

  // `admission` is none for QPs that RDMA-CM did not introduce. A profile that is not known yet
  // denies nothing here, so the caller also asks whether the connection has to wait.
  bool Admits(const Container& container, const Gid& own, const Gid& peer,
              const std::optional<Admission>& admission, Protocol protocol = Protocol::kTcp) const;
  // Whether it has the profiles of both addresses, or the tenant has none.
  bool Knows(const Container& container, const Gid& own, const Gid& peer) const;
  // A new connection waits until the latest profiles of both its ends are here.
  bool MustWait(const Container& container, const Gid& own, const Gid& peer) const;
  // If the QP may connect to the peer that `wanted` names, this notes in its link on what grounds.
  Verdict AdmitConnection(QueuePair& qp, const abi::QpAttributes& wanted) const;
  // It counts a denial against the container.
  bool AdmitDatagram(Container& container, const Gid& from, const Gid& to, Port port) const;

 private:
  Party PartyAt(const Container& container, const Gid& address) const;
  bool Allows(const Container& container, const Gid& from, const Gid& to, Protocol protocol,
              Port port) const;

  Runtime& runtime_;
};

}  // namespace freeflow
