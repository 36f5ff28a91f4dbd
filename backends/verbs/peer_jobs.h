// Runs the verbs that need a peer's Ethernet address. The kernel waits a second for a peer that
// does not answer, so these must not take every worker, nor queue up behind an absent peer.
#pragma once

#include <deque>
#include <map>

#include "backends/verbs/workers.h"
#include "core/types/ids.h"

namespace freeflow::verbs {

class PeerJobs {
 public:
  using Verb = std::function<int()>;  // returns an errno value, or 0
  using Sequel = std::function<void(int error)>;

  explicit PeerJobs(Workers& workers) : workers_(workers) {}

  // If an earlier verb finds the peer absent, `then` gets that error and `verb` never runs.
  void Run(const Gid& peer, Verb verb, Sequel then);

 private:
  static constexpr int kMaxRunning = Workers::kThreads - 4;
  // A peer gets one worker until it has answered.
  static constexpr int kMaxRunningForPeer = 4;

  struct Peer {
    std::deque<std::pair<Verb, Sequel>> waiting;
    int running = 0;
    bool has_answered = false;
  };

  void StartMore();
  void OnDone(const Gid& address, int error, const Sequel& then);

  Workers& workers_;
  std::map<Gid, Peer> peers_;  // those with jobs
  int running_ = 0;
};

}  // namespace freeflow::verbs
