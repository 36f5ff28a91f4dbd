#include "backends/sim/edge/frames.h"

#include <ns3/crc32.h>

#include <algorithm>

namespace freeflow::roce {
namespace {

using Kind = Packet::Kind;

constexpr size_t kIpAt = 14;
constexpr size_t kUdpAt = kIpAt + 20;
constexpr size_t kBthAt = kUdpAt + 8;
constexpr size_t kIcrcBytes = 4;
constexpr size_t kLeastFrameBytes = 60;
constexpr uint16_t kRocePort = 4791;
constexpr uint8_t kControlDscp = 48;

// The opcodes of the base transport header (BTH), for RC. Each of the first two starts a run of
// first, middle, last, last with immediate, only, and only with immediate.
enum Bth : uint8_t {
  kSendFirst = 0x00,
  kWriteFirst = 0x06,
  kReadRequest = 0x0c,
  kResponseFirst = 0x0d,  // then middle, last and only
  kAcknowledge = 0x11,
  kAtomicAcknowledge = 0x12,
  kCompareAndSwap = 0x13,
  kFetchAndAdd = 0x14,
  kLastWithInvalidate = 0x16,  // then only
  kUcBit = 0x20,
  kDatagramSend = 0x64,
  kCongestionNotice = 0x81,
};

// Big-endian fields.
struct Frame : std::vector<uint8_t> {
  void Put(uint64_t value, size_t bytes) {
    resize(size() + bytes);
    PutAt(size() - bytes, value, bytes);
  }
  void PutAt(size_t at, uint64_t value, size_t bytes) {
    for (; bytes != 0; value >>= 8) (*this)[at + --bytes] = static_cast<uint8_t>(value);
  }
  void PutPayload(const Packet& packet, size_t bytes) {
    const size_t at = size();
    resize(at + bytes);
    std::copy_n(reinterpret_cast<const uint8_t*>(packet.payload.data()),
                std::min(bytes, packet.payload.size()), data() + at);
  }
};

uint64_t MacOf(Node node) { return uint64_t{0x02} << 40 | node; }

void PutBth(Frame& frame, const Packet& packet, uint8_t opcode, uint64_t psn) {
  frame.Put(opcode, 1);
  frame.Put((packet.IsData() || packet.kind == Kind::kDatagram ? -packet.length % 4 : 0) << 4, 1);
  frame.Put(0xffff, 2);  // the default partition
  frame.Put(packet.kind == Kind::kCnp || packet.echoes_mark ? 0x40 : 0, 1);
  // Numbers 0 and 1 are for management, and so would be decoded as that.
  frame.Put(Raw(packet.to_qpn) | 1U << 23, 3);
  frame.Put(packet.wants_ack ? 0x80 : 0, 1);
  frame.Put(psn, 3);
}

void PutRequest(Frame& frame, const Packet& packet) {
  const nic::SendRequest& request = packet.request;
  const bool first = packet.offset == 0;
  const bool last = packet.offset + packet.length == request.length;
  const bool has_immediate = last && HasImmediate(request.opcode);
  const bool invalidates = last && request.opcode == Opcode::kSendWithInvalidate;
  const int place = last ? 2 + 2 * first + has_immediate : !first;
  const int opcode = request.opcode == Opcode::kRead          ? kReadRequest
                     : request.opcode == Opcode::kFetchAndAdd ? kFetchAndAdd
                     : IsAtomic(request.opcode)               ? kCompareAndSwap
                     : invalidates                            ? kLastWithInvalidate + first
                     : IsSend(request.opcode)                 ? kSendFirst + place
                                                              : kWriteFirst + place;
  PutBth(frame, packet, opcode | (packet.type == QpType::kUc ? kUcBit : 0), packet.psn);
  if (Fetches(request.opcode) || (first && !IsSend(request.opcode))) {
    frame.Put(request.remote_address + packet.offset, 8);
    frame.Put(Raw(request.rkey), 4);
    if (IsAtomic(request.opcode)) {
      frame.Put(opcode == kFetchAndAdd ? request.compare_or_add : request.swap, 8);
      frame.Put(opcode == kFetchAndAdd ? 0 : request.compare_or_add, 8);
    } else {
      frame.Put(request.length - packet.offset, 4);
    }
  }
  if (has_immediate) frame.Put(__builtin_bswap32(request.immediate), 4);
  if (invalidates) frame.Put(Raw(request.rkey), 4);
  frame.PutPayload(packet, packet.length);
}

uint8_t SyndromeOf(const Packet& packet) {
  constexpr uint8_t kAck = 0x1f;  // with no count of credits
  constexpr uint8_t kRnrNak = 0x20;
  constexpr uint8_t kSequenceNak = 0x60;  // then invalid request, access and operation
  switch (packet.kind) {
    case Kind::kSequenceNak:
    case Kind::kSelectiveNak:
      return kSequenceNak;
    case Kind::kRnrNak:
      return kRnrNak | packet.rnr_timer;
    case Kind::kRefusal:
      return kSequenceNak + (packet.refusal == Status::kRemoteInvalidRequest ? 1
                             : packet.refusal == Status::kRemoteAccess       ? 2
                                                                             : 3);
    default:
      return kAck;
  }
}

void PutTransport(Frame& frame, const Packet& packet) {
  const uint32_t aeth = uint32_t{SyndromeOf(packet)} << 24;
  if (packet.kind == Kind::kRequest) {
    PutRequest(frame, packet);
  } else if (packet.kind == Kind::kResponse) {
    const bool first = packet.offset == 0;
    const bool last = packet.offset + packet.length == packet.request.length;
    PutBth(frame, packet,
           IsAtomic(packet.request.opcode) ? kAtomicAcknowledge
                                           : kResponseFirst + (last ? 2 + first : !first),
           packet.psn);
    if (first || last) frame.Put(aeth, 4);
    frame.PutPayload(packet, packet.length);
  } else if (packet.kind == Kind::kDatagram) {
    PutBth(frame, packet, kDatagramSend, 0);
    frame.Put(0, kDatagramHeaderBytes);
    frame.PutPayload(packet, packet.length);
  } else if (packet.kind == Kind::kCnp) {
    PutBth(frame, packet, kCongestionNotice, 0);
    frame.Put(0, kCnpBytes);
  } else {
    // An ACK names the last packet that has come, and a NAK the first that has not.
    const bool acks = packet.kind == Kind::kAck || packet.kind == Kind::kEcho;
    PutBth(frame, packet, kAcknowledge, packet.psn + packet.offset - acks);
    frame.Put(aeth, 4);
  }
  frame.Put(0, (kBthAt - frame.size()) % 4);
}

// It covers 8 bytes of ones, and then the packet with ones in the fields that switches may change.
uint32_t IcrcOf(Frame frame) {
  constexpr size_t kFrom = kIpAt - 8;
  for (const auto& [at, bytes] : {std::pair<size_t, size_t>{kFrom, 8},
                                  {kIpAt + 1, 1},
                                  {kIpAt + 8, 1},
                                  {kIpAt + 10, 2},
                                  {kUdpAt + 6, 2},
                                  {kBthAt + 4, 1}})
    frame.PutAt(at, UINT64_MAX, bytes);
  return ns3::CRC32Calculate(&frame[kFrom], static_cast<int>(frame.size() - kFrom));
}

void PutRoce(Frame& frame, const Packet& packet) {
  frame.Put(0x45, 1);
  frame.Put(packet.markable ? 2 : 0, 1);
  frame.Put(0x4000, 6);               // don't fragment
  frame.Put(64 << 24 | 17 << 16, 4);  // hops left, and UDP
  frame.Put(AddressOf(packet.from), 4);
  frame.Put(AddressOf(packet.to), 4);
  frame.Put(0xc000 | packet.entropy, 2);
  frame.Put(kRocePort, 2);
  frame.Put(0, 4);
  PutTransport(frame, packet);
  frame.PutAt(kIpAt + 2, frame.size() + kIcrcBytes - kIpAt, 2);
  frame.PutAt(kUdpAt + 4, frame.size() + kIcrcBytes - kUdpAt, 2);
  frame.Put(__builtin_bswap32(IcrcOf(frame)), kIcrcBytes);
}

void FinishIpHeader(Frame& frame, const Packet& packet) {
  const int dscp = packet.lane == kControlLane ? kControlDscp : 8 * packet.lane;
  frame[kIpAt + 1] = dscp << 2 | (packet.marked ? 3 : frame[kIpAt + 1] & 3);
  uint32_t sum = 0;
  for (size_t at = kIpAt; at < kUdpAt; at += 2) sum += frame[at] << 8 | frame[at + 1];
  sum = (sum & 0xffff) + (sum >> 16);
  frame.PutAt(kIpAt + 10, ~(sum + (sum >> 16)), 2);
}

}  // namespace

std::vector<uint8_t> FrameOf(const Packet& packet, const Port& port) {
  Frame frame;
  frame.Put(packet.IsPfc() ? 0x0180c2000001 : MacOf(port.peer().node()), 6);
  frame.Put(MacOf(port.node()), 6);
  if (packet.IsPfc()) {
    frame.Put(0x88080101, 4);  // MAC control, for classes
    frame.Put(1 << packet.lane, 2);
    for (Lane lane = 0; lane < kDataLanes; ++lane)
      frame.Put(lane == packet.lane && packet.kind == Kind::kPause ? 0xffff : 0, 2);
  } else {
    frame.Put(0x0800, 2);
    packet.kind == Kind::kIp ? frame.PutPayload(packet, packet.payload.size())
                             : PutRoce(frame, packet);
    FinishIpHeader(frame, packet);
  }
  frame.resize(std::max(frame.size(), kLeastFrameBytes));
  return frame;
}

}  // namespace freeflow::roce
