// A role with no peer. It sets up what is hard to move, waits for a line of input while it is
// moved, and then uses all of it.
#include <algorithm>
#include <array>

#include "tests/programs/peer.h"

namespace freeflow::test {
namespace {

Owned<ibv_mw> BindWindow(const Endpoint& end, ibv_mw_type type, const Buffer& memory,
                         size_t offset) {
  Owned<ibv_mw> window = Own(ibv_alloc_mw(end.device.pd.get(), type), ibv_dealloc_mw, "window");
  const ibv_mw_bind_info range{memory.region.get(), memory.Address(offset), 8,
                               IBV_ACCESS_REMOTE_WRITE};
  if (type == IBV_MW_TYPE_1) {
    ibv_mw_bind bind{0, IBV_SEND_SIGNALED, range};
    Require(ibv_bind_mw(end.qp.get(), window.get(), &bind) == 0, "binding");
  } else {
    ibv_send_wr bind = Request(IBV_WR_BIND_MW);
    bind.bind_mw = {window.get(), ibv_inc_rkey(window->rkey), range};
    end.Post(bind);
    window->rkey = bind.bind_mw.rkey;
  }
  Require(end.Await().status == IBV_WC_SUCCESS, "binding");
  return window;
}

}  // namespace

void Last() {
  const Device device;
  Buffer source(device, 8);
  Buffer target(device, 24, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  std::ranges::fill(source.bytes, std::byte{7});
  Endpoint sender(device);
  Endpoint receiver(device);
  receiver.srq = device.CreateSrq(4);
  Connect(sender, receiver);
  const std::array windows = {BindWindow(receiver, IBV_MW_TYPE_1, target, 0),
                              BindWindow(receiver, IBV_MW_TYPE_2, target, 8)};
  sender.Post(Request(IBV_WR_SEND), {source.All()});  // it finds no receive
  SayReady();
  std::cin.get();

  PostSharedReceive(receiver.srq.get(), 0, target.Entry(16, 8));
  int failures =
      (sender.Await().status != IBV_WC_SUCCESS) + (receiver.Await().status != IBV_WC_SUCCESS);
  for (size_t i = 0; i < windows.size(); ++i) {
    failures += sender.Do(Request(IBV_WR_RDMA_WRITE, 0, target.Address(8 * i), windows.at(i)->rkey),
                          {source.All()}) != IBV_WC_SUCCESS;
  }
  std::cout << "failures=" << failures
            << " bytes=" << std::ranges::count(target.bytes, std::byte{7}) << '\n';
}

}  // namespace freeflow::test
