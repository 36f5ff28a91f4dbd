// A connection that no router sees. A flow has finished when its last byte has arrived.
#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "sim/engine/carrier.h"
#include "sim/scenario/scenario.h"

namespace freeflow::sim {

class ByteStream : public Carrier {
 public:
  void Add(uint32_t flow) final {
    if (!closed_.empty()) return listener_.OnFlowEnded(flow, closed_);
    // An empty flow needs a byte to show its end. An endless one must not overflow a sum.
    const uint64_t bytes = std::clamp<uint64_t>(scenario_.flows[flow].bytes, 1, UINT64_MAX / 2);
    flows_.push_back({flow, bytes});
    Write(bytes);
  }

  void Close(std::string_view how) final {
    if (!closed_.empty()) return;
    closed_ = how;
    for (const Unfinished& one : std::exchange(flows_, {})) listener_.OnFlowEnded(one.flow, how);
    listener_.OnClosed(connection_);
  }

 protected:
  ByteStream(const Scenario& scenario, uint32_t connection, Listener& listener)
      : scenario_(scenario), connection_(connection), listener_(listener) {}

  virtual void Write(uint64_t bytes) = 0;

  // 0 if no flow is left.
  uint64_t LeftOfFirstFlow() const { return flows_.empty() ? 0 : flows_.front().bytes; }

  void OnArrived(uint64_t bytes) {
    while (bytes != 0 && !flows_.empty()) {
      const uint32_t flow = flows_.front().flow;
      const uint64_t part = std::min(bytes, flows_.front().bytes);
      listener_.OnPayload(connection_, std::min(part, scenario_.flows[flow].bytes));
      bytes -= part;
      flows_.front().bytes -= part;
      if (flows_.front().bytes != 0) continue;
      flows_.pop_front();
      listener_.OnFlowEnded(flow, outcome::kFinished);
    }
  }

 private:
  struct Unfinished {
    uint32_t flow;
    uint64_t bytes;
  };

  const Scenario& scenario_;
  const uint32_t connection_;
  Listener& listener_;
  std::string_view closed_;  // how, if it is
  std::deque<Unfinished> flows_;
};

}  // namespace freeflow::sim
