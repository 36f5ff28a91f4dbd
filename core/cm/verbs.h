// The control requests of RDMA-CM (core/abi/cm_control.h).
#pragma once

#include "core/cm/calls.h"
#include "core/cm/events.h"
#include "core/cm/ports.h"
#include "core/cm/resolver.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class CmVerbs {
 public:
  CmVerbs(Runtime& runtime, CmEvents& cm_events, CmPorts& ports, CmResolver& resolver,
          CmCalls& calls);

  abi::Reply Run(Context& context, const abi::CmRequest& request);
  // Ends the ID's call, and those of a listener's unannounced callees.
  void DestroyCmId(CmId& id);

 private:
  Verdict Apply(CmId& id, const abi::CmDestroy& request);
  Verdict Apply(CmId& id, const abi::CmSetOption& request);
  Verdict Apply(CmId& id, const abi::CmBind& request);
  Verdict Apply(CmId& id, const abi::CmResolveAddress& request);
  Verdict Apply(CmId& id, const abi::CmResolveRoute& request);
  Verdict Apply(CmId& id, const abi::CmListen& request);
  Verdict Apply(CmId& id, const abi::CmConnect& request);
  Verdict Apply(CmId& id, const abi::CmAccept& request);
  Verdict Apply(CmId& id, const abi::CmEstablish& request);
  Verdict Apply(CmId& id, const abi::CmReject& request);
  Verdict Apply(CmId& id, const abi::CmDisconnect& request);
  Verdict Apply(CmId& id, const abi::CmJoin& request);
  Verdict Apply(CmId& id, const abi::CmLeave& request);
  Verdict Apply(CmId& id, const abi::CmMigrate& request);
  template <typename Request>
  abi::Reply Answer(Context& context, const Request& request);
  abi::Reply Answer(Context& context, const abi::CmCreate& request);
  abi::Reply Answer(Context& context, const abi::CmTakeEvent& request);

  Runtime& runtime_;
  CmEvents& cm_events_;
  CmPorts& ports_;
  CmResolver& resolver_;
  CmCalls& calls_;
};

}  // namespace freeflow
