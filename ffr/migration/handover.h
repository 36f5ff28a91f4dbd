// The old router's side of `freeflow restart`.
#pragma once

#include <map>
#include <memory>

#include "ffr/cluster/follower.h"
#include "ffr/migration/handover_link.h"
#include "ffr/migration/source_end.h"
#include "ffr/peers/peer_links.h"

namespace freeflow::router {

class Handover {
 public:
  Handover(MigrationEnd::Parts parts, PeerLinks& links, Follower& follower,
           const os::UniqueFd& lock);

  // Why the next router cannot take over now, if it cannot.
  Result<> Check(bool changes_network) const;
  // If it succeeds, this process ends.
  void Start(std::unique_ptr<EventLoop::Watch> connection, bool leaves_behind);

 private:
  void Send(uint32_t shard, const migration::Message& message);
  void OnPacket(HandoverLink::Packet packet);
  void OnProgress(uint32_t shard, const MigrationEnd::Progress& progress);
  void CancelAll(const std::string& why);
  // A program that ends aborts the restart. If none can open a device until the next try, the
  // programs that could abort that one only get fewer.
  void SetAwaitsRetry(bool awaits);
  [[noreturn]] void Commit();

  MigrationEnd::Parts parts_;
  PeerLinks& links_;
  Follower& follower_;
  const os::UniqueFd& lock_;
  std::unique_ptr<HandoverLink> link_;
  std::map<uint32_t, std::shared_ptr<SourceEnd>> source_ends_;  // by shard, until they end
  bool is_off_ = false;
  bool expects_retry_ = false;
  Ticker retry_timeout_;
};

}  // namespace freeflow::router
