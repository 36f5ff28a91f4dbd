#include "backends/verbs/datagram_port.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace freeflow::verbs {
namespace {

constexpr uint8_t kVersion = 1;
constexpr uint32_t kGrhBytes = 40;
constexpr Duration kResolveInterval = std::chrono::seconds(5);

struct FragmentHeader {
  uint8_t version;
  uint8_t index;
  uint8_t count;
  uint8_t mtu;  // this and the Q_Key complete the sender's address
  uint32_t qkey;
  uint32_t serial;
};

// A request's id holds its slot, and the epoch above that.
uint64_t IdOf(uint32_t slot, uint32_t epoch) { return kDatagramBit | uint64_t{epoch} << 16 | slot; }

// An IPv4 header takes the last 20 of the 40 bytes.
Gid SourceOf(const std::byte* grh, bool ipv4) {
  Gid source = Gid::FromIpv4(0);
  ipv4 ? std::memcpy(&source.bytes[12], grh + 32, 4)
       : std::memcpy(source.bytes.data(), grh + 8, 16);
  return source;
}

}  // namespace

int DatagramPort::Open(ibv_context* context, CqPool& cqs, nic::Address& address) {
  slot_bytes_ = kGrhBytes + MtuBytes(address.mtu);
  buffers_.resize(size_t{kReceives + kSends} * slot_bytes_);
  // Twice the room, for what a restart leaves behind.
  cq_ = cqs.Reserve(2 * (kReceives + kSends)).cq->Make();
  if (cq_ != nullptr) pd_.reset(ibv_alloc_pd(context));
  if (pd_) {
    region_.reset(ibv_reg_mr_iova2(pd_.get(), buffers_.data(), buffers_.size(),
                                   reinterpret_cast<uint64_t>(buffers_.data()),
                                   IBV_ACCESS_LOCAL_WRITE));
  }
  if (region_) qp_.reset(CreateQp(kSends, kReceives));
  if (!qp_) return LastError();
  address.datagram_qpn = qp_->qp_num;
  address.datagram_qkey = std::random_device()() >> 1;  // the top bit is for privileged users
  address_ = address;
  if (const int error = BringUp()) return error;
  Start();
  return 0;
}

ibv_qp* DatagramPort::CreateQp(uint32_t sends, uint32_t receives) const {
  ibv_qp_init_attr_ex creation{.send_cq = cq_,
                               .recv_cq = cq_,
                               .cap = {sends, receives, 1, 1, 0},
                               .qp_type = IBV_QPT_UD,
                               .sq_sig_all = 1,
                               .comp_mask = IBV_QP_INIT_ATTR_PD,
                               .pd = pd_.get()};
  return ibv_create_qp_ex(pd_->context, &creation);
}

int DatagramPort::BringUp() const {
  ibv_qp_attr attributes{.qkey = address_.datagram_qkey, .port_num = config_.port};
  for (const auto& [state, mask] : {std::pair<ibv_qp_state, int>{IBV_QPS_RESET, 0},
                                    {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
                                    {IBV_QPS_RTR, 0},
                                    {IBV_QPS_RTS, IBV_QP_SQ_PSN}}) {
    attributes.qp_state = state;
    if (const int error = ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask)) return error;
  }
  return 0;
}

void DatagramPort::Start() {
  running_ = true;
  sends_done_ = sends_posted_;
  for (uint32_t slot = 0; slot < kReceives; ++slot) PostReceive(slot);
}

// A send fails, and the QP with it, when the port has no route for it.
void DatagramPort::Restart() {
  running_ = false;
  ++epoch_;
  workers_.Run([this]() -> Workers::Sequel {
    const bool up = BringUp() == 0;
    if (!up) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return [this, up] { up ? Start() : Restart(); };
  });
}

void DatagramPort::PostReceive(uint32_t slot) {
  ibv_sge entry{reinterpret_cast<uint64_t>(Slot(slot)), slot_bytes_, region_->lkey};
  ibv_recv_wr request{IdOf(slot, epoch_), nullptr, &entry, 1};
  ibv_recv_wr* bad = nullptr;
  ibv_post_recv(qp_.get(), &request, &bad);
}

void DatagramPort::OnCompletion(const ibv_wc& completion, nic::Listener& listener) {
  const auto slot = static_cast<uint16_t>(completion.wr_id);
  if (completion.wr_id != IdOf(slot, epoch_)) return;
  if (completion.status != IBV_WC_SUCCESS) {
    Restart();
  } else if (slot >= kReceives) {
    ++sends_done_;
  } else {
    Receive(completion, Slot(slot), listener);
    PostReceive(slot);
  }
}

void DatagramPort::Receive(const ibv_wc& completion, const std::byte* slot,
                           nic::Listener& listener) {
  FragmentHeader header{};
  constexpr uint32_t kHeaderBytes = kGrhBytes + sizeof header;
  if (completion.byte_len < kHeaderBytes || (completion.wc_flags & IBV_WC_GRH) == 0) return;
  std::memcpy(&header, slot + kGrhBytes, sizeof header);
  if (header.version != kVersion) return;
  const std::span fragment(slot + kHeaderBytes, completion.byte_len - kHeaderBytes);
  const nic::Address from{SourceOf(slot, address_.gid.IsIpv4()),
                          address_.lid == 0 ? uint16_t{0} : completion.slid, header.mtu,
                          completion.src_qp, header.qkey};
  if (header.count == 1) {
    listener.OnDatagram(from, fragment);
    return;
  }
  Peer* peer = FindPeer(from);
  if (peer == nullptr) return;
  if (header.index == 0) {
    peer->serial = header.serial;
    peer->fragments = 0;
    peer->partial.clear();
  }
  if (header.serial != peer->serial || header.index != peer->fragments ||
      peer->partial.size() + fragment.size() > nic::kMaxDatagramBytes)
    return;
  peer->partial.insert(peer->partial.end(), fragment.begin(), fragment.end());
  if (++peer->fragments == header.count) listener.OnDatagram(from, peer->partial);
}

DatagramPort::Peer* DatagramPort::FindPeer(const nic::Address& address) {
  const std::pair key(address.gid, address.lid);
  return peers_.size() < kMaxPeers || peers_.contains(key) ? &peers_[key] : nullptr;
}

// On RoCE this waits for the peer's Ethernet address.
void DatagramPort::Resolve(Peer& peer, const nic::Address& address) {
  peer.resolving = true;
  workers_.Run([this, &peer, address]() -> Workers::Sequel {
    ibv_ah_attr path = PathTo(config_, address, nic::Priority::kNormal, 0);
    path.is_global = 1;  // so that the receiver learns this port's GID
    return [this, &peer, made = ibv_create_ah(pd_.get(), &path)] {
      peer.address.reset(made);
      peer.resolving = false;
      peer.resolve_after = now_ + kResolveInterval;
    };
  });
}

bool DatagramPort::TrySend(const nic::Address& to, std::span<const std::byte> datagram) {
  Peer* peer = FindPeer(to);
  if (peer == nullptr) return true;
  if (!peer->address) {
    if (!peer->resolving && now_ >= peer->resolve_after) Resolve(*peer, to);
    return !peer->resolving;
  }
  const size_t room =
      MtuBytes(std::clamp<uint8_t>(to.mtu, IBV_MTU_256, address_.mtu)) - sizeof(FragmentHeader);
  const auto count = static_cast<uint8_t>(std::max<size_t>(1, (datagram.size() + room - 1) / room));
  if (!running_ || sends_posted_ - sends_done_ + count > kSends) return false;
  for (FragmentHeader header{kVersion, 0, count, address_.mtu, address_.datagram_qkey, ++serial_};
       header.index < count; ++header.index) {
    const uint32_t slot = kReceives + sends_posted_++ % kSends;
    const size_t length = std::min(room, datagram.size());
    std::memcpy(Slot(slot), &header, sizeof header);
    std::copy_n(datagram.begin(), length, Slot(slot) + sizeof header);
    datagram = datagram.subspan(length);
    ibv_sge entry{reinterpret_cast<uint64_t>(Slot(slot)),
                  static_cast<uint32_t>(sizeof header + length), region_->lkey};
    ibv_send_wr request{
        .wr_id = IdOf(slot, epoch_), .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
    request.wr.ud = {peer->address.get(), to.datagram_qpn, to.datagram_qkey};
    ibv_send_wr* bad = nullptr;
    if (ibv_post_send(qp_.get(), &request, &bad) == 0) continue;
    Restart();
    break;
  }
  return true;
}

void DatagramPort::Post(const nic::Address& to, std::span<const std::byte> datagram, Time now) {
  now_ = now;
  if (to == address_) {
    looped_.Push(datagram);
  } else if ((!backlog_.empty() || !TrySend(to, datagram)) && backlog_.size() < kMaxBacklog) {
    backlog_.push_back({to, {datagram.begin(), datagram.end()}});
  }
}

void DatagramPort::Resume(nic::Listener& listener) {
  looped_.Deliver(address_, listener);
  while (!backlog_.empty() && TrySend(backlog_.front().to, backlog_.front().datagram))
    backlog_.pop_front();
}

}  // namespace freeflow::verbs
