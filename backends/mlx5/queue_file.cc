#include "backends/mlx5/queue_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <random>

namespace freeflow::mlx5 {
namespace {

constexpr uint64_t kPageBytes = 4096;
constexpr uint64_t kFirstPlace = abi::RoundUp(sizeof(abi::CardPage), kPageBytes);

}  // namespace

QueueFile::~QueueFile() {
  if (data_ != nullptr) munmap(data_, abi::kCardFileBytes);
}

bool QueueFile::Open() {
  file_ = os::UniqueFd(memfd_create("freeflow-card", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file_ || ftruncate(file_.get(), abi::kCardFileBytes) != 0 ||
      fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    return false;
  void* mapped = mmap(nullptr, abi::kCardFileBytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_NORESERVE, file_.get(), 0);
  if (mapped == MAP_FAILED) return false;
  data_ = static_cast<std::byte*>(mapped);
  madvise(data_, abi::kCardFileBytes, MADV_DONTDUMP);
  std::random_device random;
  page().name = uint64_t{random()} << 32 | random();
  return true;
}

verbs::Owned<ibv_pd> QueueFile::MakeParentDomain(ibv_pd* pd) {
  ibv_parent_domain_init_attr domain{
      .pd = pd,
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
      .alloc = [](ibv_pd*, void* self, size_t bytes, size_t,
                  uint64_t) { return static_cast<QueueFile*>(self)->Allocate(bytes); },
      .free = [](ibv_pd*, void* self, void* memory,
                 uint64_t) { static_cast<QueueFile*>(self)->Free(memory); },
      .pd_context = this};
  return verbs::Owned<ibv_pd>(ibv_alloc_parent_domain(pd->context, &domain));
}

// The search goes on from the last block, so that it is short.
void* QueueFile::Allocate(uint64_t bytes) {
  const uint64_t length = abi::RoundUp(bytes, kPageBytes);
  const std::scoped_lock lock(mutex_);
  for (uint64_t place : {std::max(next_place_, kFirstPlace), kFirstPlace}) {
    for (auto next = blocks_.lower_bound(place);
         next != blocks_.end() && place + length > next->first; ++next)
      place = next->first + next->second;
    if (place + length > abi::kCardFileBytes) continue;
    blocks_[place] = length;
    next_place_ = place + length;
    return data_ + place;
  }
  return nullptr;
}

void QueueFile::Free(const void* memory) {
  const std::scoped_lock lock(mutex_);
  const auto block = blocks_.extract(PlaceOf(memory));
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(block.key()), static_cast<off_t>(block.mapped()));
}

}  // namespace freeflow::mlx5
