// Roles that use RDMA-CM from several threads. They print no line and read none.
#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <map>
#include <thread>

#include "tests/programs/peer.h"

namespace freeflow::test {
namespace {

constexpr int kResolutionMs = 10'000;

sockaddr_in ListenerAddress() { return {AF_INET, htons(7000), {inet_addr("10.77.1.1")}}; }

bool HasInput() {
  pollfd input{0, POLLIN, 0};
  return poll(&input, 1, 0) != 0;
}

void AddQp(rdma_cm_id* id) {
  ibv_qp_init_attr init{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  Require(rdma_create_qp(id, nullptr, &init) == 0, "rdma_create_qp");
}

rdma_cm_id* Resolve() {
  rdma_cm_id* id = nullptr;
  sockaddr_in to = ListenerAddress();
  Require(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  Require(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&to), kResolutionMs) == 0,
          "rdma_resolve_addr");
  Require(rdma_resolve_route(id, kResolutionMs) == 0, "rdma_resolve_route");
  return id;
}

}  // namespace

void ResolveInThreads() {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([] { rdma_destroy_id(Resolve()); });
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

// Until a line of input comes, and all its connections have ended.
void AcceptConnections() {
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* listener = nullptr;
  sockaddr_in address = ListenerAddress();
  Require(channel != nullptr && rdma_create_id(channel, &listener, nullptr, RDMA_PS_TCP) == 0 &&
              rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&address)) == 0 &&
              rdma_listen(listener, 64) == 0,
          "listening");
  SayReady();
  std::map<rdma_cm_event_type, int> counts;
  for (int open = 0; open != 0 || !HasInput();) {
    rdma_cm_event* event = nullptr;
    if (!IsReadable(channel->fd, std::chrono::milliseconds(10))) continue;
    Require(rdma_get_cm_event(channel, &event) == 0, "rdma_get_cm_event");
    const rdma_cm_event taken = *event;
    rdma_ack_cm_event(event);
    ++counts[taken.event];
    if (taken.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      ++open;
      AddQp(taken.id);
      Require(rdma_accept(taken.id, nullptr) == 0, "rdma_accept");
    } else if (taken.event != RDMA_CM_EVENT_ESTABLISHED) {
      --open;
      rdma_destroy_ep(taken.id);
    }
  }
  std::cout << "requests=" << counts[RDMA_CM_EVENT_CONNECT_REQUEST]
            << " established=" << counts[RDMA_CM_EVENT_ESTABLISHED]
            << " disconnected=" << counts[RDMA_CM_EVENT_DISCONNECTED] << '\n';
}

// Until a line of input comes.
void ConnectAndDisconnect() {
  std::atomic<int> connections = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (; !HasInput(); ++connections) {
        rdma_cm_id* id = Resolve();
        AddQp(id);
        Require(rdma_connect(id, nullptr) == 0, "rdma_connect");
        rdma_disconnect(id);
        rdma_destroy_ep(id);
      }
    });
  }
  threads.clear();
  std::cout << "connections=" << connections << '\n';
}

}  // namespace freeflow::test
