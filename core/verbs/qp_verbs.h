// The verbs of queue pairs, and of their multicast memberships.
#pragma once

#include "core/accounting/firewall.h"
#include "core/connection/connections.h"
#include "core/connection/quiescer.h"
#include "core/datapath/completion_writer.h"
#include "core/datapath/receive_path.h"
#include "core/datapath/ring_attachments.h"
#include "core/datapath/send_path.h"
#include "core/datapath/send_poller.h"
#include "core/device/multicast_groups.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"
#include "core/verbs/command.h"

namespace freeflow {

class QpVerbs {
 public:
  QpVerbs(Runtime& runtime, Registry& registry, MulticastGroups& groups, Firewall& firewall,
          SendPoller& poller, ReceivePath& receives, CompletionWriter& completions, SendPath& sends,
          RingAttachments& rings, Quiescer& quiescer, Connections& connections, LentLinks& lent);

  Verdict Run(const Command& command, const abi::CreateQp& request);
  Verdict Run(const Command& command, const abi::ModifyQp& request);
  Verdict Run(const Command& command, const abi::QueryQp& request);
  Verdict Run(const Command& command, const abi::DestroyQp& request);
  Verdict Run(const Command& command, const abi::JoinGroup& request);
  Verdict Run(const Command& command, const abi::LeaveGroup& request);

 private:
  Verdict CheckCreation(const Command& command, const abi::CreateQp& request);
  QueuePair& InsertQp(const Command& command, const abi::CreateQp& request);
  void EraseQp(QueuePair& qp);

  Runtime& runtime_;
  Registry& registry_;
  MulticastGroups& groups_;
  Firewall& firewall_;
  SendPoller& poller_;
  ReceivePath& receives_;
  CompletionWriter& completions_;
  SendPath& sends_;
  RingAttachments& rings_;
  Quiescer& quiescer_;
  Connections& connections_;
  LentLinks& lent_;
};

}  // namespace freeflow
