#include "backends/mlx5/solicited_cq.h"

#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <sys/mman.h>

#include <span>
#include <utility>

namespace freeflow::mlx5 {
namespace {

// The provider takes the ring and its doorbell record from this object's allocator. The other way
// to find them, mlx5dv_init_obj(), stops it from removing a destroyed QP's CQEs (__mlx5_cq_clean).
class SolicitedCq final : public verbs::DeviceCq {
 public:
  ~SolicitedCq() override {
    cq_.reset();
    for (const std::span<std::byte> pages : {ring_, record_}) {
      if (!pages.empty()) munmap(pages.data(), pages.size());
    }
  }

  bool Create(ibv_comp_channel* channel, uint32_t entries, void* owner) {
    pd_.reset(ibv_alloc_pd(channel->context));
    if (!pd_) return false;
    ibv_parent_domain_init_attr domain{.pd = pd_.get(),
                                       .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                                                    IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
                                       .alloc = Allocate,
                                       .free = [](ibv_pd*, void*, void*, uint64_t) {},
                                       .pd_context = this};
    domain_.reset(ibv_alloc_parent_domain(channel->context, &domain));
    if (!domain_) return false;
    ibv_cq_init_attr_ex creation{.cqe = entries,
                                 .cq_context = owner,
                                 .channel = channel,
                                 .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
                                 .parent_domain = domain_.get()};
    cq_.reset(ibv_cq_ex_to_cq(ibv_create_cq_ex(channel->context, &creation)));
    return cq_ != nullptr;
  }

  uint64_t FindSolicited(int count) override {
    constexpr uint32_t kIndexMask = 0xffffff;
    const uint32_t consumed = be32toh(*reinterpret_cast<const volatile uint32_t*>(record_.data()));
    // The provider has removed entries by itself, so it is not known where these were.
    if (((std::exchange(polled_, consumed) ^ consumed) & kIndexMask) != 0) return UINT64_MAX;
    const size_t entries = cq_->cqe + 1;
    const size_t stride = ring_.size() / entries;  // MLX5_CQE_SIZE can double it
    uint64_t solicited = 0;
    for (int i = 0; i < count; ++i) {
      std::byte* end = ring_.data() + (((consumed - count + i) & (entries - 1)) + 1) * stride;
      solicited |= uint64_t{mlx5dv_get_cqe_se(reinterpret_cast<mlx5_cqe64*>(end) - 1)} << i;
    }
    return solicited;
  }

 private:
  static void* Allocate(ibv_pd* /*pd*/, void* self, size_t size, size_t /*alignment*/,
                        uint64_t resource) {
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return nullptr;
    auto& cq = *static_cast<SolicitedCq*>(self);
    (resource == MLX5DV_RES_TYPE_DBR ? cq.record_ : cq.ring_) = {static_cast<std::byte*>(pages),
                                                                 size};
    return pages;
  }

  verbs::Owned<ibv_pd> pd_;
  verbs::Owned<ibv_pd> domain_;
  std::span<std::byte> ring_;
  std::span<std::byte> record_;
};

}  // namespace

std::unique_ptr<verbs::DeviceCq> MakeSolicitedCq(ibv_comp_channel* channel, uint32_t entries,
                                                 void* owner) {
  auto cq = std::make_unique<SolicitedCq>();
  return cq->Create(channel, entries, owner) ? std::move(cq) : nullptr;
}

}  // namespace freeflow::mlx5
