#include "backends/verbs/datagram_port.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace freeflow::verbs {
namespace {

constexpr uint8_t kVersion = 1;
constexpr uint32_t kGrhBytes = 40;
// A peer that is there answers sooner. Until then its senders wait, so that nothing is dropped.
constexpr Duration kLongestHold = std::chrono::milliseconds(20);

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
  routes_.emplace(config_, peer_jobs_, pd_.get());
  pkey_index_ = config_.pkey_index;
  if (const int error = BringUp(pkey_index_)) return error;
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

int DatagramPort::BringUp(uint16_t pkey_index) const {
  ibv_qp_attr attributes{
      .qkey = address_.datagram_qkey, .pkey_index = pkey_index, .port_num = config_.port};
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
  handles_in_use_ = {};
  for (uint32_t slot = 0; slot < kReceives; ++slot) PostReceive(slot);
}

// A send fails, and the QP with it, when the port has no route for it.
void DatagramPort::Restart() {
  running_ = false;
  ++epoch_;
  pkey_index_ = config_.pkey_index;
  workers_.Run([this, index = pkey_index_]() -> Workers::Sequel {
    const bool up = BringUp(index) == 0;
    if (!up) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return [this, up] { up&& pkey_index_ == config_.pkey_index ? Start() : Restart(); };
  });
}

void DatagramPort::OnPortChanged() {
  routes_->Clear();
  if (running_ && pkey_index_ != config_.pkey_index) Restart();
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
    handles_in_use_[sends_done_++ % kSends].reset();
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
  if (arrivals_.size() >= kMaxPeers) arrivals_.clear();
  Arrival& arrival = arrivals_[{from.gid, from.lid}];
  if (header.index == 0) {
    arrival.serial = header.serial;
    arrival.fragments = 0;
    arrival.partial.clear();
  }
  if (header.serial != arrival.serial || header.index != arrival.fragments ||
      arrival.partial.size() + fragment.size() > nic::kMaxDatagramBytes)
    return;
  arrival.partial.insert(arrival.partial.end(), fragment.begin(), fragment.end());
  if (++arrival.fragments == header.count) listener.OnDatagram(from, arrival.partial);
}

bool DatagramPort::TrySend(const nic::Address& to, std::span<const std::byte> datagram,
                           const DatagramRoutes::Handle& handle) {
  const size_t room =
      MtuBytes(std::clamp<uint8_t>(to.mtu, IBV_MTU_256, address_.mtu)) - sizeof(FragmentHeader);
  const auto count = static_cast<uint8_t>(std::max<size_t>(1, (datagram.size() + room - 1) / room));
  if (!running_ || sends_posted_ - sends_done_ + count > kSends) return false;
  for (FragmentHeader header{kVersion, 0, count, address_.mtu, address_.datagram_qkey, ++serial_};
       header.index < count; ++header.index) {
    handles_in_use_[sends_posted_ % kSends] = handle;
    const uint32_t slot = kReceives + sends_posted_++ % kSends;
    const size_t length = std::min(room, datagram.size());
    std::memcpy(Slot(slot), &header, sizeof header);
    std::copy_n(datagram.begin(), length, Slot(slot) + sizeof header);
    datagram = datagram.subspan(length);
    ibv_sge entry{reinterpret_cast<uint64_t>(Slot(slot)),
                  static_cast<uint32_t>(sizeof header + length), region_->lkey};
    ibv_send_wr request{
        .wr_id = IdOf(slot, epoch_), .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
    request.wr.ud = {handle.get(), to.datagram_qpn, to.datagram_qkey};
    ibv_send_wr* bad = nullptr;
    if (ibv_post_send(qp_.get(), &request, &bad) == 0) continue;
    Restart();
    break;
  }
  return true;
}

void DatagramPort::Post(const nic::Address& to, std::span<const std::byte> datagram, Time now) {
  if (to == address_) return looped_.Push(datagram);
  const DatagramRoutes::Route& route = routes_->To(to, now);
  const bool is_first = backlog_.empty() && !parked_.contains(to);
  if (route.handle ? is_first && TrySend(to, datagram, route.handle) : !route.is_coming) return;
  if (backlog_.size() < kMaxBacklog) backlog_.push_back({to, {datagram.begin(), datagram.end()}});
}

// They go before all that have come since.
void DatagramPort::Unpark(Time now) {
  std::erase_if(parked_, [&](auto& entry) {
    auto& [to, datagrams] = entry;
    if (routes_->To(to, now).is_coming) return false;
    parked_count_ -= datagrams.size();
    backlog_.insert(backlog_.begin(), std::move_iterator(datagrams.begin()),
                    std::move_iterator(datagrams.end()));
    return true;
  });
}

Time DatagramPort::Resume(nic::Listener& listener, Time now) {
  looped_.Deliver(address_, listener);
  Unpark(now);
  for (; !backlog_.empty(); backlog_.pop_front()) {
    Waiting& first = backlog_.front();
    const DatagramRoutes::Route& route = routes_->To(first.to, now);
    if (route.handle && !TrySend(first.to, first.datagram, route.handle)) break;
    if (!route.is_coming) continue;
    if (now < route.asked_at + kLongestHold) return route.asked_at + kLongestHold;
    if (parked_count_ == kMaxBacklog) continue;
    ++parked_count_;
    parked_[first.to].push_back(std::move(first));
  }
  return kNever;
}

}  // namespace freeflow::verbs
