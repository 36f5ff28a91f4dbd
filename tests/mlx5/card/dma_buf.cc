#include "tests/mlx5/card/dma_buf.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "tests/mlx5/card/memory.h"

namespace freeflow::model {

// The checks of the descriptor and the range are those of ib_umem_dmabuf_get().
int RegisterDmaBuf(Context& context, ib_uverbs_ioctl_hdr& call) {
  if (call.object_id != UVERBS_OBJECT_MR || call.method_id != UVERBS_METHOD_REG_DMABUF_MR)
    return ENOTTY;
  // A value of up to eight bytes is in the attribute itself.
  const auto data_of = [&](uint16_t id) -> auto& {
    return std::ranges::find(call.attrs, call.attrs + call.num_attrs, id, &ib_uverbs_attr::attr_id)
        ->data;
  };
  const uint64_t offset = data_of(UVERBS_ATTR_REG_DMABUF_MR_OFFSET);
  const auto descriptor = static_cast<int>(data_of(UVERBS_ATTR_REG_DMABUF_MR_FD));
  Mkey mkey{.pd = static_cast<uint32_t>(data_of(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE)),
            .access = static_cast<uint32_t>(data_of(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS)),
            .start = data_of(UVERBS_ATTR_REG_DMABUF_MR_IOVA),
            .length = data_of(UVERBS_ATTR_REG_DMABUF_MR_LENGTH)};
  constexpr uint32_t kAllowed = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC |
                                IBV_ACCESS_RELAXED_ORDERING;
  if ((offset ^ mkey.start) % 4096 != 0 || (mkey.access & ~kAllowed) != 0) return EINVAL;
  struct stat file{};
  if (fstat(descriptor, &file) != 0) return EBADF;
  const auto size = static_cast<uint64_t>(file.st_size);
  const std::string name =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor));
  if (!name.starts_with("/memfd:dma-buf") || mkey.length == 0 || offset > size ||
      mkey.length > size - offset)
    return EINVAL;

  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (pages == MAP_FAILED) return errno;
  mkey.dma_buf = {pages, [size](void* unused) { munmap(unused, size); }};
  mkey.target = reinterpret_cast<uint64_t>(pages) + offset;
  const uint32_t key = AddMkey(context, mkey);
  data_of(UVERBS_ATTR_REG_DMABUF_MR_HANDLE) = key >> 8;
  for (const uint16_t id :
       {UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY})
    *PointerTo<uint32_t>(data_of(id)) = key;
  return 0;
}

}  // namespace freeflow::model
