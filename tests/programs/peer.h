// One end of a connection between two containers.
//
// It prints its GID, its RC and UD QP numbers, its buffer's address and its key on one line, reads
// the other end's from standard input, and prints "ready". What it then finds, it prints as
// `name=value` words.
#pragma once

#include <iostream>

#include "tests/verbs/endpoint.h"

namespace freeflow::test {

inline constexpr size_t kGuard = 67;  // odd, so that nothing is aligned
inline constexpr uint32_t kDepth = 32;

struct Peer {
  explicit Peer(size_t size, uint8_t timeout = 14);

  // Returns once the other end has called it too.
  void Meet() const;

  Device device;
  Owned<ibv_comp_channel> channel =
      Own(ibv_create_comp_channel(device.context.get()), ibv_destroy_comp_channel, "channel");
  Buffer buffer;
  Endpoint endpoint{device};
  Endpoint datagrams{device};
  // The other end's.
  ibv_gid gid{};
  uint32_t datagram_qpn = 0;
  uint64_t address = 0;
  uint32_t key = 0;
};

inline void SayReady() { std::cout << "ready\n"; }

// transfer_roles.cc
void CheckEverySize(bool requester, size_t largest);
void CheckAtomicsAndDatagrams(bool first, size_t rounds);

// counting_roles.cc
void CountOut(uint64_t seed);
void CountIn(uint64_t seed);

// lasting_role.cc
void Last();

// memory_roles.cc
void StallOnAPageFault();
void RegisterManyFiles(size_t count);
enum class Untouched : uint8_t { kPrivate, kShared, kFile, kPunched };
void FillByWrites(Untouched kind, size_t mebibytes);

// obeying_role.cc
void Obey(size_t mebibytes);

// cm_roles.cc
void ResolveInThreads();
void AcceptConnections();
void ConnectAndDisconnect();

// card_roles.cc
void RingTheCard();

// direct_roles.cc
void ScribbleOnAll(uint64_t seed);
void KeepMappings();
void WatchBuffer();
void Persist();

// fault_roles.cc
void Stream();
void Sleep();
void Scribble();
void HoardDescriptors();
void Intrude();
void BeVictim();

}  // namespace freeflow::test
