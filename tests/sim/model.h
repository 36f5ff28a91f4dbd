// A reference model of one RC connection, which also makes up the work that it checks.
//
// Each request has buffers of its own, so its outcome is known however requests interleave: it
// completes once, in order, with the right bytes and nothing around them changed. After a planted
// fault, the request with the fault fails in its own way and later ones are flushed.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <random>

#include "tests/sim/program.h"

namespace freeflow::test {

// How many sends ended in each way.
using ModelCoverage = std::map<Status, uint64_t>;

class ModelConnection {
 public:
  ModelConnection(Program& first, Program& second, std::mt19937_64& random,
                  ModelCoverage& coverage);

  // Does one random thing.
  void Act();
  // Checks the completions that have come. Returns how many.
  uint64_t Check();
  // Waits for all that is outstanding, and leaves both QPs in Error.
  void Finish();

 private:
  struct Request {
    uint64_t id;
    Opcode opcode;
    uint32_t length;
    bool signalled;
    Status planted;
  };
  struct End {
    Program& program;
    Program::Cq cq;
    Program::Qp qp;
    Program::Region local;     // a slot for each of its requests
    Program::Region remote;    // a slot for each of the peer's WRITEs and READs
    Program::Region received;  // a slot for each receive
    std::deque<Request> sends;
    std::deque<Request> incoming;  // the peer's requests that will take a receive
    std::deque<uint64_t> receives;
    uint64_t next_send = 0;
    uint64_t next_receive = 0;
    bool failed = false;    // a send has
    bool flushing = false;  // a receive has been flushed
  };

  static End MakeEnd(Program& program);
  End& PeerOf(const End& end) { return ends_[&end == ends_.data() ? 1 : 0]; }
  void Connect();
  void Recycle();
  void ReplaceRemoteRegion(End& end);
  void PostSend(End& end, bool last = false);
  void PostReceive(End& end);
  std::vector<abi::Sge> Split(const Program::Region& region, uint64_t id, uint32_t length);
  void CheckSend(End& end, const abi::WorkCompletion& completion);
  void CheckReceive(End& end, const abi::WorkCompletion& completion);
  void CheckData(End& end, const Request& request);

  std::mt19937_64& random_;
  ModelCoverage& coverage_;
  std::array<End, 2> ends_;
  bool broken_ = false;  // a fault has been planted
  VirtualKey stale_key_{};
};

}  // namespace freeflow::test
