#include "backends/verbs/peer_jobs.h"

#include <cerrno>

namespace freeflow::verbs {

void PeerJobs::Run(const Gid& peer, Verb verb, Sequel then) {
  peers_[peer].waiting.emplace_back(std::move(verb), std::move(then));
  StartMore();
}

// Every peer gets its first worker before any gets a second.
void PeerJobs::StartMore() {
  for (int share = 1; share <= kMaxRunningForPeer; ++share) {
    for (auto& [address, peer] : peers_) {
      if (running_ == kMaxRunning) return;
      if (peer.waiting.empty() || peer.running >= (peer.has_answered ? share : 1)) continue;
      ++running_;
      ++peer.running;
      workers_.Run([this, address, job = std::move(peer.waiting.front())]() -> Workers::Sequel {
        return [this, address, error = job.first(), then = job.second] {
          OnDone(address, error, then);
        };
      });
      peer.waiting.pop_front();
    }
  }
}

void PeerJobs::OnDone(const Gid& address, int error, const Sequel& then) {
  Peer& peer = peers_.at(address);
  --running_;
  --peer.running;
  peer.has_answered = error == 0;
  decltype(peer.waiting) refused;
  if (error == ETIMEDOUT) refused.swap(peer.waiting);
  if (peer.running == 0 && peer.waiting.empty()) peers_.erase(address);
  StartMore();
  then(error);
  for (const auto& job : refused) job.second(error);
}

}  // namespace freeflow::verbs
