#include "tests/programs/peer.h"

#include <map>
#include <string>

namespace freeflow::test {

Peer::Peer(size_t size, uint8_t timeout) : buffer(device, size + 2 * kGuard) {
  endpoint.cq = device.CreateCq(2 * kDepth, channel.get());
  endpoint.attributes.timeout = timeout;
  endpoint.Create();
  datagrams.init.qp_type = IBV_QPT_UD;
  datagrams.Create();
  datagrams.Connect({}, 0);
  std::cout << device.gid.global.subnet_prefix << ' ' << device.gid.global.interface_id << ' '
            << endpoint.qp->qp_num << ' ' << datagrams.qp->qp_num << ' ' << buffer.Address(kGuard)
            << ' ' << buffer.region->rkey << '\n';
  uint32_t qpn = 0;
  Require(static_cast<bool>(std::cin >> gid.global.subnet_prefix >> gid.global.interface_id >>
                            qpn >> datagram_qpn >> address >> key),
          "reading the peer's line");
  endpoint.Connect(gid, qpn);
}

void Peer::Meet() const {
  endpoint.PostReceive(0, {});
  endpoint.Post(Request(IBV_WR_SEND));
  for (int i = 0; i < 2; ++i)
    Require(endpoint.Await().status == IBV_WC_SUCCESS, "meeting the peer");
}

}  // namespace freeflow::test

// peer ROLE [COUNT]
int main(int argc, char** argv) {
  namespace test = freeflow::test;
  const size_t count = argc > 2 ? std::stoull(argv[2]) : 0;
  const std::map<std::string, std::function<void()>> roles = {
      {"request-every-size", [=] { test::CheckEverySize(true, count); }},
      {"serve-every-size", [=] { test::CheckEverySize(false, count); }},
      {"ping", [=] { test::CheckAtomicsAndDatagrams(true, count); }},
      {"pong", [=] { test::CheckAtomicsAndDatagrams(false, count); }},
      {"count-out", [=] { test::CountOut(count); }},
      {"count-in", [=] { test::CountIn(count); }},
      {"last", test::Last},
      {"obey", [=] { test::Obey(count); }},
      {"stall", test::StallOnAPageFault},
      {"many-files", [=] { test::RegisterManyFiles(count); }},
      {"fill-private", [=] { test::FillByWrites(test::Untouched::kPrivate, count); }},
      {"fill-shared", [=] { test::FillByWrites(test::Untouched::kShared, count); }},
      {"fill-file", [=] { test::FillByWrites(test::Untouched::kFile, count); }},
      {"fill-punched", [=] { test::FillByWrites(test::Untouched::kPunched, count); }},
      {"cm-threads", test::ResolveInThreads},
      {"cm-accept", test::AcceptConnections},
      {"cm-connect", test::ConnectAndDisconnect},
      {"hoard", test::HoardDescriptors},
      {"stream", test::Stream},
      {"sleep", test::Sleep},
      {"scribble", test::Scribble},
      {"scribble-on-all", [=] { test::ScribbleOnAll(count); }},
      {"keep-mappings", test::KeepMappings},
      {"ring-the-card", test::RingTheCard},
      {"watch", test::WatchBuffer},
      {"persist", test::Persist},
      {"intrude", test::Intrude},
      {"victim", test::BeVictim}};
  const auto role = roles.find(argc > 1 ? argv[1] : "");
  if (role == roles.end()) return 2;
  std::cout << std::unitbuf;
  role->second();
  return 0;
}
