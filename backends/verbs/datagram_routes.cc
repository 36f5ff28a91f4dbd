#include "backends/verbs/datagram_routes.h"

namespace freeflow::verbs {
namespace {

// Longer than the kernel waits for an absent peer.
constexpr Duration kRouteLifetime = std::chrono::seconds(2);
// Past this many, those that are not in use are forgotten.
constexpr size_t kAmpleRoutes = 4096;

}  // namespace

const DatagramRoutes::Route& DatagramRoutes::To(const nic::Address& peer, Time now) {
  const std::pair key(peer.gid, peer.lid);
  const auto is_old = [now](const Route& route) { return now - route.asked_at >= kRouteLifetime; };
  if (const auto found = routes_.find(key); found != routes_.end()) {
    // A job that is under way shares the route.
    if (is_old(*found->second) && found->second.use_count() == 1) Resolve(found->second, peer, now);
    return *found->second;
  }
  if (routes_.size() >= kAmpleRoutes)
    std::erase_if(routes_, [&](const auto& entry) { return is_old(*entry.second); });
  const auto& route = routes_[key] = std::make_shared<Route>(Route{.is_coming = true});
  Resolve(route, peer, now);
  return *route;
}

void DatagramRoutes::Resolve(const std::shared_ptr<Route>& route, const nic::Address& peer,
                             Time now) {
  route->asked_at = now;
  ibv_ah_attr path = PathTo(config_, {.peer_address = peer});
  path.is_global = 1;  // so that the receiver learns this port's GID
  const auto made = std::make_shared<Owned<ibv_ah>>();
  jobs_.Run(
      peer.gid,
      [pd = pd_, path, made]() mutable {
        errno = 0;
        made->reset(ibv_create_ah(pd, &path));
        return *made ? 0 : LastError();
      },
      [route, made](int error) {
        if (error == 0) route->handle = std::move(*made);
        route->is_coming = false;
      });
}

}  // namespace freeflow::verbs
