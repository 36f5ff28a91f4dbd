#include "backends/mlx5/lender.h"

#include <infiniband/mlx5dv.h>
#include <sys/eventfd.h>

#include <atomic>
#include <bit>
#include <list>

#include "backends/mlx5/create_qp.h"
#include "backends/mlx5/queue_file.h"

namespace freeflow::mlx5 {
namespace {

constexpr uint32_t kLeastEntries = 256;
constexpr uintptr_t kDoorbellPageBytes = 4096;

struct LentCq {
  CqHandle handle;
  uint32_t entries;
  uint32_t room;
  uint32_t users = 0;
  verbs::Owned<ibv_cq> cq;
  mlx5dv_cq layout{};
  uint64_t serial = 0;
  uint32_t events = 0;

  abi::CardCqRecord& record() const { return *reinterpret_cast<abi::CardCqRecord*>(layout.dbrec); }
};

// As the provider's mlx5_arm_cq(), which does not know how far the library has polled.
void Arm(const LentCq& cq, bool solicited_only) {
  abi::CardCqRecord& record = cq.record();
  const uint32_t command = (cq.events & 3) << 28 |
                           (solicited_only ? MLX5_CQ_DB_REQ_NOT_SOL : MLX5_CQ_DB_REQ_NOT) |
                           (be32toh(abi::LoadAcquire(record.consumed)) & 0xffffff);
  abi::StoreRelease(record.arming, htobe32(command));
  __builtin_ia32_sfence();
  static_cast<volatile uint64_t*>(cq.layout.cq_uar)[MLX5_CQ_DOORBELL / sizeof(uint64_t)] =
      htobe64(uint64_t{command} << 32 | cq.layout.cqn);
  __builtin_ia32_sfence();
}

class CardLender final : public verbs::Lender {
 public:
  bool Open(ibv_context* context) {
    arming_ = os::UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    channel_.reset(ibv_create_comp_channel(context));
    pd_.reset(ibv_alloc_pd(context));
    if (!arming_ || !channel_ || !pd_ || !file_.Open()) return false;
    cq_domain_ = file_.MakeParentDomain(pd_.get());
    loan_ = {&file_.page(), file_.descriptor(), context->cmd_fd, arming_.get()};
    return cq_domain_ != nullptr;
  }

  const nic::Loan& loan() const override { return loan_; }
  std::unique_ptr<Queues> Prepare(ibv_pd* pd, const nic::CreateQp& request) override;

  void ArmWantedCqs() override {
    const std::scoped_lock lock(mutex_);
    for (const LentCq& cq : cqs_) {
      if (cq.record().wanted != 0)
        Arm(cq, (cq.record().wanted.exchange(0) & abi::kArmedForAny) == 0);
    }
  }
  int events() const override { return channel_->fd; }
  // A CQ cannot be destroyed before its event is acknowledged.
  std::optional<CqHandle> TakeEvent() override {
    ibv_cq* fired = nullptr;
    void* owner = nullptr;
    if (ibv_get_cq_event(channel_.get(), &fired, &owner) != 0) return std::nullopt;
    LentCq& cq = *static_cast<LentCq*>(owner);
    ++cq.events;
    const CqHandle handle = cq.handle;
    ibv_ack_cq_events(fired, 1);
    return handle;
  }

  // For workers. The first is null if the device refuses.
  LentCq* Reserve(CqHandle handle, uint32_t entries);
  void Release(LentCq* cq, uint32_t entries);
  QueueFile& file() { return file_; }

 private:
  QueueFile file_;
  os::UniqueFd arming_;
  verbs::Owned<ibv_comp_channel> channel_;
  verbs::Owned<ibv_pd> pd_;
  verbs::Owned<ibv_pd> cq_domain_;
  nic::Loan loan_{};
  std::mutex mutex_;  // never held across a verb, since the shard's thread takes it
  std::list<LentCq> cqs_;
  uint64_t last_serial_ = 0;
};

class CardQueues final : public verbs::Lender::Queues {
 public:
  // Each request can leave two WQEs to be flushed, with the library's markers.
  CardQueues(CardLender& lender, ibv_pd* pd, const nic::CreateQp& request)
      : lender_(lender),
        sends_(2 * request.lending->send_depth),
        receives_(request.srq ? 0 : request.receive_depth),
        domain_(lender.file().MakeParentDomain(pd)),
        send_cq_(lender.Reserve(request.lending->send_cq, sends_)),
        receive_cq_(request.srq ? nullptr
                                : lender.Reserve(request.lending->receive_cq, receives_)) {}
  ~CardQueues() override {
    lender_.Release(send_cq_, sends_);
    lender_.Release(receive_cq_, receives_);
  }

  ibv_qp* Create(ibv_qp_init_attr_ex attributes) override {
    attributes.pd = domain_.get();
    attributes.send_cq = send_cq_ == nullptr ? nullptr : send_cq_->cq.get();
    if (receive_cq_ != nullptr) attributes.recv_cq = receive_cq_->cq.get();
    return domain_ && attributes.send_cq != nullptr && attributes.recv_cq != nullptr
               ? CreateQp(domain_->context, &attributes)
               : nullptr;
  }

  // The link shares the page of the doorbell record.
  uint32_t Publish(ibv_qp& qp) override {
    mlx5dv_qp layout{.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET};
    mlx5dv_obj objects{.qp = {&qp, &layout}};
    mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP);
    const QueueFile& file = lender_.file();
    auto* link =
        reinterpret_cast<abi::CardLink*>(reinterpret_cast<std::byte*>(layout.dbrec) + abi::kApart);
    link->queues = {.qpn = PhysicalQpn{qp.qp_num},
                    .record = file.PlaceOf(layout.dbrec),
                    .sends = file.PlaceOf(layout.sq.buf),
                    .send_blocks = layout.sq.wqe_cnt,
                    .receives = file.PlaceOf(layout.rq.buf),
                    .receive_entries = receive_cq_ == nullptr ? 0 : layout.rq.wqe_cnt,
                    .receive_bytes = layout.rq.stride,
                    .doorbell = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(layout.bf.reg) %
                                                      kDoorbellPageBytes),
                    .doorbell_page = static_cast<uint64_t>(layout.uar_mmap_offset),
                    .send_cq = Describe(send_cq_),
                    .receive_cq = Describe(receive_cq_)};
    return file.PlaceOf(link);
  }

 private:
  abi::CardCq Describe(const LentCq* cq) const {
    if (cq == nullptr) return {};
    const QueueFile& file = lender_.file();
    return {cq->serial, file.PlaceOf(cq->layout.buf), cq->layout.cqe_cnt, cq->layout.cqe_size,
            file.PlaceOf(cq->layout.dbrec)};
  }

  CardLender& lender_;
  uint32_t sends_;
  uint32_t receives_;
  verbs::Owned<ibv_pd> domain_;
  LentCq* send_cq_;
  LentCq* receive_cq_;
};

std::unique_ptr<verbs::Lender::Queues> CardLender::Prepare(ibv_pd* pd,
                                                           const nic::CreateQp& request) {
  return std::make_unique<CardQueues>(*this, pd, request);
}

// A new CQ is as large as all of that handle's together, so a poll looks at few.
LentCq* CardLender::Reserve(CqHandle handle, uint32_t entries) {
  std::unique_lock lock(mutex_);
  uint32_t total = 0;
  auto found = std::ranges::find_if(cqs_, [&](const LentCq& cq) {
    total += cq.handle == handle ? cq.entries : 0;
    return cq.handle == handle && cq.room >= entries;
  });
  if (found == cqs_.end()) {
    constexpr uint32_t kMostSpareEntries = 1U << 20;
    const uint32_t size =
        std::bit_ceil(std::max({2 * entries, std::min(total, kMostSpareEntries), kLeastEntries})) -
        1;
    std::list<LentCq> made;
    LentCq& cq = made.emplace_back(LentCq{handle, size, size});
    cq.serial = ++last_serial_;
    lock.unlock();
    ibv_cq_init_attr_ex creation{.cqe = size,
                                 .cq_context = &cq,
                                 .channel = channel_.get(),
                                 .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
                                 .parent_domain = cq_domain_.get()};
    cq.cq.reset(ibv_cq_ex_to_cq(ibv_create_cq_ex(channel_->context, &creation)));
    if (!cq.cq) return nullptr;
    // That also keeps the provider from reading the CQ when a QP is reset or destroyed.
    mlx5dv_obj objects{.cq = {cq.cq.get(), &cq.layout}};
    mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ);
    lock.lock();
    found = made.begin();
    cqs_.splice(cqs_.end(), made);
  }
  found->room -= entries;
  ++found->users;
  return &*found;
}

void CardLender::Release(LentCq* cq, uint32_t entries) {
  if (cq == nullptr) return;
  std::list<LentCq> unused;
  const std::scoped_lock lock(mutex_);
  cq->room += entries;
  if (--cq->users != 0) return;
  unused.splice(unused.end(), cqs_,
                std::ranges::find_if(cqs_, [cq](const LentCq& other) { return &other == cq; }));
}

}  // namespace

std::unique_ptr<verbs::Lender> OpenLender(ibv_context* context) {
  auto lender = std::make_unique<CardLender>();
  return lender->Open(context) ? std::move(lender) : nullptr;
}

}  // namespace freeflow::mlx5
