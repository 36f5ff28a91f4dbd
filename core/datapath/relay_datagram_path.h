// Datagrams that are sent from relayed memory (core/nic/relay.h), or received into it.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "core/datapath/completion_writer.h"
#include "core/datapath/send_poller.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

inline bool IsGathering(const QueuePair& qp) {
  return qp.relayed && qp.relayed->send && qp.relayed->send->in_flight();
}

inline bool IsScattering(const QueuePair& qp) {
  return qp.relayed && !qp.relayed->receives.empty();
}

inline bool HasRoomToScatter(const QueuePair& qp) {
  constexpr size_t kMaxWaitingReceives = 4096;
  return !qp.relayed || qp.relayed->receives.size() < kMaxWaitingReceives;
}

class RelayDatagramPath {
 public:
  RelayDatagramPath(Runtime& runtime, Registry& registry, SendPoller& poller,
                    CompletionWriter& completions);

  // Copies the SGEs' bytes to `to`, which has room for them. None while the library is reading
  // them: the QP then gets another turn, and calls this again for the same send.
  std::optional<Status> GatherByRelay(QueuePair& qp, std::span<const abi::Sge> list,
                                      std::span<std::byte> to);
  // Takes the QP's next receive, whose SGEs are `list`, and completes it once those before it have
  // completed and the GRH and payload are in place. False, with nothing taken, if there is no
  // staging memory.
  bool ScatterByRelay(QueuePair& qp, std::span<const abi::Sge> list, std::span<const std::byte> grh,
                      std::span<const std::byte> payload, const nic::Completion& outcome,
                      Sender source);
  // The same for a receive that needs no copy, but must not pass the others.
  static void CompleteBehindRelayed(QueuePair& qp, const nic::Completion& outcome, Sender source);

 private:
  void ContinueReceives(QueuePair& qp);
  std::function<void()> ContinueLater(const QueuePair& qp);

  Runtime& runtime_;
  Registry& registry_;
  SendPoller& poller_;
  CompletionWriter& completions_;
};

}  // namespace freeflow
