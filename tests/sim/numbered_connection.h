// An RC connection whose every request is numbered, so that one that takes effect twice, never or
// out of order shows. Receives are posted late, and so messages are often stuck.
#pragma once

#include <array>
#include <deque>
#include <random>

#include "tests/sim/program.h"

namespace freeflow::test {

class NumberedConnection {
 public:
  NumberedConnection(Program& first, Program& second, bool shares_receives,
                     std::mt19937_64& random);

  // Posts something, and checks the completions that have come. It makes no control request.
  void Act();
  // Waits for all that is outstanding.
  void Finish(Cluster& cluster);
  bool has_failed() const { return failed_; }

  // From now on requests may fail. Still none may happen twice.
  bool may_fail = false;

 private:
  struct Sent {
    uint64_t id;
    bool signalled;
    std::optional<uint64_t> fetches;
  };
  struct End {
    Program& program;
    Program::Region memory;
    Program::Cq cq;
    Program::Qp qp;
    Program::Qp shared;  // only the receives of this count: it stands for an SRQ
    VirtualKey window{};
    std::deque<Sent> sent;
    uint64_t next_id = 0;
    uint64_t adds = 0;
    uint64_t writes = 0;
    uint32_t messages = 0;
    uint32_t receives = 0;
    uint32_t received = 0;
    uint64_t last_written = 0;  // by the peer
  };

  End MakeEnd(Program& program);
  void BindWindow(End& end);
  End& PeerOf(const End& end) { return ends_[&end == ends_.data() ? 1 : 0]; }
  void PostSend(End& end, bool last);
  void PostReceive(End& end) const;
  void Check(End& end);
  bool Await(Cluster& cluster, const std::function<bool(End&)>& is_done);
  void CheckSend(End& end, const abi::WorkCompletion& completion);

  std::mt19937_64& random_;
  bool shares_receives_;
  std::array<End, 2> ends_;
  bool failed_ = false;
};

}  // namespace freeflow::test
