// Posting, and the router's orders. lent_completions.cc has the rest of LentQp.
#include "ffl/card/lent_qp.h"

#include "core/abi/take_back.h"

namespace freeflow::ffl::card {
namespace {

using Orders = abi::CardOrders;

// When a QP knows this many rkeys, it starts afresh.
constexpr size_t kMostRkeys = 65536;
constexpr uint64_t kLongestWindow = uint64_t{1} << 31;
constexpr auto kRelaxed = std::memory_order_relaxed;

// Of a SEND, a WRITE or a READ.
uint64_t LengthOf(const abi::SendWqe& entry) {
  if (entry.flags & send_flag::kInline) return entry.count;
  uint64_t length = 0;
  for (const abi::Sge& sge : ListOf(entry)) length += sge.length;
  return length;
}

}  // namespace

void LentQp::ForgetRkeys() {
  rkeys_.clear();
  recent_rkeys_ = {};
}

// False for any request that the router has to rule on.
[[gnu::noinline]] bool LentQp::FindRkey(const abi::SendWqe& entry, PhysicalKey& rkey) {
  if (const uint32_t epoch = link_->key_epoch; std::exchange(key_epoch_, epoch) != epoch)
    ForgetRkeys();
  if (!IsAmong(entry.opcode, OpcodesOf(QpType::kRc)) || ChangesWindow(entry.opcode) ||
      (entry.opcode == Opcode::kAtomicWrite && entry.remote_address % kAtomicBytes != 0))
    return false;
  if (entry.opcode == Opcode::kSend || entry.opcode == Opcode::kSendWithImmediate) return true;
  const auto found = rkeys_.find(entry.rkey);
  if (found == rkeys_.end()) return entry.opcode <= Opcode::kRead && LengthOf(entry) == 0;
  rkey = found->second;
  RecentAt(entry.rkey) = {entry.rkey, rkey};
  return true;
}

void LentQp::PostMarker() {
  posted_[queue_.position() & posted_mask_] = {
      .end = static_cast<uint16_t>(sends_posted_.load(kRelaxed)), .kind = Posted::Kind::kMarker};
  queue_.WriteMarker();
  tail_ = Tail::kSignalled;
}

// A message can wait for a receive for ever, and a pause must then know that all before it is done.
// The peer's count tells only of messages. The provider leaves room for a bind in each request, so
// a marker always fits.
[[gnu::always_inline]] inline bool LentQp::Post(const abi::SendWqe& entry, PhysicalKey rkey) {
  const bool is_message = ConsumesReceive(entry.opcode);
  if (is_message && tail_ == Tail::kOther) PostMarker();
  const uint8_t flags = entry.flags | of_.forced_flags;
  Posted& posted = posted_[queue_.position() & posted_mask_];
  const uint64_t length = queue_.Write(
      entry, flags, rkey, of_.longest_message,
      [this](VirtualKey key, PhysicalKey& lkey) { return of_.keys.FindLkey(key, lkey); });
  if (length > of_.longest_message) return false;
  OnPosted(posted, entry, static_cast<uint32_t>(length));
  return true;
}

bool LentQp::PostSends() {
  if (!may_post_) [[unlikely]] {
    if (page_ != nullptr) OnHeldUp();
    return page_ != nullptr;
  }
  const uint16_t start = queue_.position();
  const uint32_t end = of_.sends.produced();
  uint32_t index = sends_posted_.load(kRelaxed);
  for (; index != end; ++index) {
    const auto& entry = of_.sends.slots().At<abi::SendWqe>(index);
    auto [recent, rkey] = RecentAt(entry.rkey);
    const bool is_plain = entry.opcode <= Opcode::kFetchAndAdd &&
                          (IsSend(entry.opcode) ||
                           (entry.rkey == recent && link_->key_epoch.load(kRelaxed) == key_epoch_));
    if (PhysicalKey found{}; !is_plain) {
      if (!FindRkey(entry, found)) break;
      rkey = found;
    }
    if (!Post(entry, rkey)) break;
  }
  if (queue_.position() != start) Ring();
  if (index != end) OnHeldUp();
  return true;
}

[[gnu::noinline]] void LentQp::OnHeldUp() {
  if (orders_.bits & Orders::kFlush) {
    wait_ = Wait::kReset;  // a send that was referred is flushed with the rest
    while (sends_posted_ == of_.header.sends_retired && sends_posted_ != of_.sends.produced())
      CompleteNextSend(Status::kFlushed);
  } else if (wait_ == Wait::kNone && !is_taken_back_ && sends_posted_ != of_.sends.produced()) {
    wait_ = Wait::kRuling;
    may_post_ = false;
    link_->sends_posted = sends_posted_.load();
    last_referral_ = std::max(last_referral_ + 1, 1U);
    link_->referral = last_referral_;
    AlertRouter();
  }
}

void LentQp::TakeRuling() {
  const abi::CardRuling ruling = link_->ruling;
  const auto& entry = of_.sends.slots().At<abi::SendWqe>(sends_posted_);
  const auto fail = [this](Status status) {
    wait_ = Wait::kFailure;
    failure_ = status;
  };
  if (ruling.status != 0) return fail(static_cast<Status>(ruling.status));
  if ((orders_.bits & Orders::kSend) == 0) return;
  if (entry.opcode == Opcode::kAtomicWrite && entry.remote_address % kAtomicBytes != 0)
    return fail(Status::kRemoteInvalidRequest);
  if (entry.opcode == Opcode::kBindWindow &&
      reinterpret_cast<const abi::BindOperands*>(&entry + 1)->length > kLongestWindow)
    return fail(Status::kWindowBind);
  if (ChangesWindow(entry.opcode)) {
    of_.keys.AddWindow(entry.rkey, ruling.rkey);
    Posted& posted = posted_[queue_.position() & posted_mask_];
    OnPosted(posted, entry, 0);
    posted.kind =
        tail_ == Tail::kSignalled ? Posted::Kind::kWindowChange : Posted::Kind::kSilentWindowChange;
    queue_.WriteWindowChange(entry, entry.flags | send_flag::kSignalled, ruling);
    tail_ = Tail::kSignalled;
    wait_ = Wait::kWindowChange;
    return Ring();
  }
  if (PhysicalKey known{};
      ruling.rkey != PhysicalKey{} && !FindRkey(entry, known) && ruling.key_epoch == key_epoch_) {
    if (rkeys_.size() == kMostRkeys) rkeys_.clear();
    rkeys_[entry.rkey] = ruling.rkey;
    RecentAt(entry.rkey) = {entry.rkey, ruling.rkey};
  }
  const uint16_t start = queue_.position();
  wait_ = Wait::kNone;
  // Its region has gone since the router looked.
  if (!Post(entry, ruling.rkey)) fail(Status::kLocalProtection);
  if (queue_.position() != start) Ring();
}

// The card has no sends.
void LentQp::FinishWaiting() {
  if (wait_ == Wait::kWindowChange) wait_ = Wait::kNone;
  if (wait_ != Wait::kFailure) return;
  wait_ = Wait::kReset;
  // Only a QP's first error keeps its status, and the card may have failed an earlier request.
  const bool is_first = link_->has_failed.exchange(1) == 0;
  AlertRouter();
  CompleteNextSend(is_first ? failure_ : Status::kFlushed);
}

bool LentQp::PostReceives() {
  if (page_ == nullptr) return false;
  if ((orders_.bits & Orders::kReceive) == 0) {
    if (orders_.bits & Orders::kFlush) FlushReceives();
    return true;
  }
  uint32_t index = receives_posted_.load(kRelaxed);
  for (; index != of_.receives.produced(); ++index) {
    std::byte* wqe =
        receive_wqes_ + size_t{(index - first_receive_) & receive_mask_} * receive_bytes_;
    WriteReceive(
        {reinterpret_cast<mlx5_wqe_data_seg*>(wqe), receive_bytes_ / kSegmentBytes},
        of_.receives.slots().At<abi::ReceiveWqe>(index),
        [this](VirtualKey key, PhysicalKey& lkey) { return of_.keys.FindLkey(key, lkey); });
  }
  receives_posted_.store(index, kRelaxed);
  std::atomic_thread_fence(std::memory_order_release);
  record_[MLX5_RCV_DBR] = htobe32((index - first_receive_) & 0xffff);
  return true;
}

// The router has seen the peer freeze. Until the reset, the card's queue keeps what is taken back.
void LentQp::TakeBack() {
  std::unique_lock lock(of_.send_cq.lock());
  const uint32_t retired = of_.header.sends_retired;
  const std::optional<uint32_t> succeeded =
      abi::SendsInFlight{of_.sends.slots(), retired, sends_posted_}.CountSucceeded(
          sent_messages_, link_->delivered);
  if (!succeeded) return;
  is_taken_back_ = hides_flushes_ = true;
  sends_posted_ = retired;
  std::ranges::fill(posted_,
                    Posted{.end = static_cast<uint16_t>(retired), .kind = Posted::Kind::kMarker});
  lock.unlock();
  for (uint32_t i = 0; i < *succeeded; ++i)
    CompleteNextSend(Status::kSuccess, LengthOf(of_.sends.slots().At<abi::SendWqe>(sends_posted_)));
}

// The card's queues are empty, and start anew. What has not completed is posted again.
void LentQp::Restart() {
  queue_.MoveTo(0);
  sends_posted_ = of_.header.sends_retired.load();
  receives_posted_ = first_receive_ = of_.header.receives_retired;
  tail_ = Tail::kSignalled;
  wait_ = Wait::kNone;
  sent_messages_ = 0;
  ForgetRkeys();
  is_taken_back_ = false;
  reported_.reset();
  link_->referral = link_->has_failed = link_->received_messages = 0;
}

void LentQp::Report(const Progress& progress) {
  if (std::exchange(reported_, progress) == progress) return;
  link_->sends_posted = sends_posted_.load();
  link_->receives_posted = receives_posted_.load();
  link_->obeyed = progress.orders;
  AlertRouter();
}

bool LentQp::Review() {
  const std::scoped_lock sending(of_.send_lock);
  const std::scoped_lock receiving(of_.receive_lock);
  if (page_ == nullptr) return false;
  const Orders orders = link_->orders;
  const Orders before = std::exchange(orders_, orders);
  of_.send_cq.Refresh();
  of_.receive_cq.Refresh();
  if (orders.resets != before.resets) Restart();
  hides_flushes_ = is_taken_back_ || (orders.bits & Orders::kResetting) != 0;
  if ((orders.bits & Orders::kTakeBack) != 0 && !is_taken_back_ && wait_ != Wait::kWindowChange)
    TakeBack();
  if (wait_ == Wait::kRuling && link_->ruled == last_referral_ && !is_taken_back_) TakeRuling();
  if (sends_posted_ == of_.header.sends_retired && !is_taken_back_) FinishWaiting();

  may_post_ = (orders.bits & Orders::kSend) != 0 && wait_ == Wait::kNone;
  PostSends();
  if (receive_wqes_ != nullptr) PostReceives();
  const bool awaits_sends = sends_posted_ != of_.header.sends_retired &&
                            ((orders.bits & Orders::kSend) == 0 || wait_ > Wait::kRuling);
  if (awaits_sends && tail_ != Tail::kSignalled) {
    PostMarker();
    Ring();
  }
  const bool awaits_receives =
      (orders.bits & Orders::kReceive) == 0 && receives_posted_ != of_.header.receives_retired;
  Report({orders, may_post_ ? 0 : sends_posted_.load(), awaits_sends, awaits_receives});
  const bool owes_flushes =
      (orders.bits & Orders::kFlush) != 0 &&
      (sends_posted_ != of_.sends.produced() || receives_posted_ != of_.receives.produced());
  return awaits_sends || awaits_receives || owes_flushes || wait_ == Wait::kWindowChange ||
         wait_ == Wait::kFailure;
}

void LentQp::Attach(abi::CardPage& page, abi::CardLink& link, volatile uint64_t* doorbell) {
  const std::scoped_lock sending(of_.send_lock);
  const std::scoped_lock receiving(of_.receive_lock);
  const abi::CardQueues& queues = link.queues;
  auto* file = reinterpret_cast<std::byte*>(&page);
  const uint16_t position = queue_.position();
  page_ = &page;
  link_ = &link;
  doorbell_ = doorbell;
  record_ = reinterpret_cast<uint32_t*>(file + queues.record);
  queue_ = {file + queues.sends, queues.send_blocks, queues.qpn};
  queue_.MoveTo(position);
  posted_.resize(queues.send_blocks);
  posted_mask_ = queues.send_blocks - 1;
  receive_wqes_ = queues.receive_entries == 0 ? nullptr : file + queues.receives;
  receive_mask_ = queues.receive_entries - 1;
  receive_bytes_ = queues.receive_bytes;
  if (std::exchange(file_name_, page.name) == page.name) return;
  orders_ = {.resets = link.orders.load().resets};
  Restart();
}

void LentQp::Detach() {
  const std::scoped_lock sending(of_.send_lock);
  const std::scoped_lock receiving(of_.receive_lock);
  page_ = nullptr;
  may_post_ = false;
}

void LentQp::Discard() {
  const std::scoped_lock sending(of_.send_lock);
  const std::scoped_lock receiving(of_.receive_lock);
  if (page_ == nullptr) return;
  of_.header.sends_retired = of_.sends.produced();
  of_.header.receives_retired = of_.receives.produced();
  Restart();
}

}  // namespace freeflow::ffl::card
