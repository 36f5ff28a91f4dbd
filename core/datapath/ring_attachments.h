// Attaches a context's objects to the program's rings, and detaches them while the context
// migrates.
#pragma once

#include <memory>

#include "core/datapath/doorbells.h"
#include "core/datapath/receive_path.h"
#include "core/datapath/send_poller.h"
#include "core/device/events.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class RingAttachments {
 public:
  RingAttachments(Runtime& runtime, SendPoller& poller, ReceivePath& receives,
                  Doorbells& doorbells);

  // Each object has its memory, and goes on from those indices.
  static void MapPage(Context& context);
  static void MapRing(CompletionQueue& cq, uint32_t produced);
  static void MapRing(SharedReceiveQueue& srq, uint32_t retired);
  static void MapRings(QueuePair& qp, uint32_t sends_retired, uint32_t receives_retired);

  // From here on the shard takes nothing from those rings, and writes nothing to them.
  void Detach(ReceiveQueue& receive);
  void Detach(QueuePair& qp);
  void Detach(Context& context);
  // Undoes that. The rings have been mapped. Its QPs take no turn before they are reconciled.
  void Attach(Context& context);

 private:
  Runtime& runtime_;
  SendPoller& poller_;
  ReceivePath& receives_;
  Doorbells& doorbells_;
  // What is written in place of the memory of a context that is detached.
  std::unique_ptr<abi::DoorbellPage> spare_page_ = std::make_unique<abi::DoorbellPage>();
  std::unique_ptr<abi::QpHeader> spare_header_ = std::make_unique<abi::QpHeader>();
};

}  // namespace freeflow
