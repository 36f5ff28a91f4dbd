// The library's WQEs beside the stock provider's, for the same requests on the model card.
#include "ffl/card/wqes.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/verbs/endpoint.h"

namespace freeflow::ffl::card {
namespace {

constexpr uint32_t kSges = 6;
constexpr uint32_t kInlineBytes = 200;

// Keys are the same on both sides.
bool SameKey(VirtualKey key, PhysicalKey& physical) {
  physical = PhysicalKey{Raw(key)};
  return true;
}

class Wqes : public testing::Test {
 protected:
  struct Entry {
    abi::SendWqe send;
    std::array<std::byte, 256> payload;
  };

  // A QP in Error takes any request, and flushes it.
  void SetUp() override {
    endpoint_.init.cap = {4, 4, kSges, kSges, kInlineBytes};
    endpoint_.Create();
    endpoint_.Connect(device_.gid, endpoint_.qp->qp_num);
    ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
    ASSERT_EQ(ibv_modify_qp(endpoint_.qp.get(), &failed, IBV_QP_STATE), 0);
    mlx5dv_obj objects{.qp = {endpoint_.qp.get(), &layout_}};
    ASSERT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP), 0);
    ours_.resize(size_t{layout_.sq.wqe_cnt} * MLX5_SEND_WQE_BB);
    queue_ = {ours_.data(), layout_.sq.wqe_cnt, PhysicalQpn{endpoint_.qp->qp_num}};
  }

  uint32_t Pick(uint32_t count) { return random_() % count; }
  std::vector<ibv_sge> PickList(uint32_t longest) {
    std::vector<ibv_sge> list(Pick(kSges + 1));
    for (ibv_sge& sge : list)
      sge = {buffer_.Address(Pick(1000)), Pick(3) == 0 ? 0 : Pick(longest), 1000 + Pick(1000)};
    return list;
  }

  // Both queues start from zeros, since neither side writes the bytes that the card ignores.
  void ExpectSame(ibv_send_wr request, const std::function<void()>& write) {
    const std::span theirs(static_cast<std::byte*>(layout_.sq.buf), ours_.size());
    std::ranges::fill(theirs, std::byte{});
    std::ranges::fill(ours_, std::byte{});
    ibv_send_wr* bad = nullptr;
    ASSERT_EQ(ibv_post_send(endpoint_.qp.get(), &request, &bad), 0);
    write();
    ASSERT_TRUE(std::ranges::equal(theirs, ours_)) << "opcode " << request.opcode;
    ASSERT_EQ(be32toh(layout_.dbrec[MLX5_SND_DBR]), queue_.position());
    endpoint_.Await();
  }

  test::Device device_;
  test::Buffer buffer_{device_, 4096};
  test::Endpoint endpoint_{device_};
  mlx5dv_qp layout_{};
  std::vector<std::byte> ours_;
  SendQueue queue_;
  std::mt19937_64 random_{1};
};

TEST_F(Wqes, OfSendsWritesReadsAndAtomicsAreTheProviders) {
  using enum Opcode;
  constexpr std::array kAll = {kWrite, kWriteWithImmediate, kSend,        kSendWithImmediate,
                               kRead,  kCompareAndSwap,     kFetchAndAdd, kSendWithInvalidate};
  for (std::byte& byte : buffer_.bytes) byte = std::byte(random_());
  for (int i = 0; i < 3000 && !HasFailure(); ++i) {
    const Opcode opcode = kAll.at(Pick(kAll.size()));
    const auto flags = static_cast<uint8_t>(Pick(Fetches(opcode) ? 8 : 16));
    std::vector list = PickList(kInlineBytes / kSges);
    if (IsAtomic(opcode)) list = {buffer_.Entry(0, kAtomicBytes)};
    Entry entry{{.opcode = opcode,
                 .flags = flags,
                 .remote_address = random_(),
                 .rkey = VirtualKey{Pick(UINT32_MAX)},
                 .immediate = Pick(UINT32_MAX)}};
    const abi::SendWqe& send = entry.send;
    ibv_send_wr request{.sg_list = list.data(),
                        .num_sge = static_cast<int>(list.size()),
                        .opcode = static_cast<ibv_wr_opcode>(opcode),
                        .send_flags = flags};
    request.imm_data = opcode == kSendWithInvalidate ? Raw(send.rkey) : send.immediate;
    request.wr.rdma = {send.remote_address, Raw(send.rkey)};
    std::byte* payload = entry.payload.data();
    if (IsAtomic(opcode)) {
      const abi::AtomicOperands operands{random_(), random_()};
      request.wr.atomic = {send.remote_address, operands.compare_or_add, operands.swap,
                           Raw(send.rkey)};
      payload = static_cast<std::byte*>(mempcpy(payload, &operands, sizeof operands));
    }
    for (const ibv_sge& sge : list) {
      const bool is_inline = (flags & send_flag::kInline) != 0;
      const void* bytes = &buffer_.bytes[sge.addr - buffer_.Address(0)];
      payload = static_cast<std::byte*>(
          mempcpy(payload, is_inline ? bytes : &sge, is_inline ? sge.length : sizeof sge));
      entry.send.count += is_inline ? sge.length : 1;
    }
    const PhysicalKey rkey{Raw(send.rkey)};
    ExpectSame(request, [&] { queue_.Write(send, flags, rkey, 1 << 30, SameKey); });
    if (opcode > kRead || flags >= send_flag::kInline || list.size() != 1 || list[0].length == 0)
      continue;
    ExpectSame(request,
               [&] { queue_.WritePlain(send, rkey, ListOf(send)[0], PhysicalKey{list[0].lkey}); });
  }
}

// With a fence of their own, the provider adds none after the last one.
TEST_F(Wqes, OfBindsAndInvalidationsAreTheProviders) {
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    const bool binds = Pick(3) != 0;
    ibv_mw window{.rkey = Pick(UINT32_MAX),
                  .type = binds && Pick(2) == 0 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2};
    const abi::BindOperands bind{
        Pick(4) == 0 ? 0 : Pick(4096), {}, Pick(16) | Pick(2) * access_flag::kZeroBased};
    Entry entry{{.opcode = binds ? Opcode::kBindWindow : Opcode::kLocalInvalidate,
                 .remote_address = random_()}};
    std::memcpy(entry.payload.data(), &bind, sizeof bind);
    ibv_send_wr request{.opcode = static_cast<ibv_wr_opcode>(entry.send.opcode),
                        .send_flags = IBV_SEND_FENCE};
    request.invalidate_rkey = window.rkey;
    request.bind_mw = {&window,
                       window.rkey,
                       {buffer_.region.get(), entry.send.remote_address, bind.length, bind.access}};
    const abi::CardRuling ruling{.rkey = PhysicalKey{window.rkey},
                                 .window_region = PhysicalKey{buffer_.region->lkey},
                                 .window_type = WindowType{window.type}};
    ExpectSame(request, [&] { queue_.WriteWindowChange(entry.send, send_flag::kFence, ruling); });
  }
}

TEST_F(Wqes, OfReceivesAreTheProviders) {
  for (uint32_t i = 0; i < 200; ++i) {
    struct {
      abi::ReceiveWqe receive;
      std::array<ibv_sge, kSges> list;
    } entry{};
    const std::vector list = PickList(1 << 20);
    entry.receive.count = list.size();
    std::ranges::copy(list, entry.list.begin());
    const std::span theirs(static_cast<std::byte*>(layout_.rq.buf) +
                               size_t{i % layout_.rq.wqe_cnt} * layout_.rq.stride,
                           layout_.rq.stride);
    std::ranges::fill(theirs, std::byte{});
    ASSERT_EQ(endpoint_.PostReceive(0, list), 0);
    std::vector<mlx5_wqe_data_seg> ours(layout_.rq.stride / kSegmentBytes);
    WriteReceive(ours, entry.receive, SameKey);
    ASSERT_TRUE(std::ranges::equal(theirs, std::as_bytes(std::span(ours))));
    endpoint_.Await();
  }
}

}  // namespace
}  // namespace freeflow::ffl::card
