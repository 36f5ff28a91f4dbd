#include "tests/mlx5/card/memory.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace freeflow::model {
namespace {

constexpr uint64_t kPage = 4096;

bool IsOnDisk(const std::string& path) {
  struct statfs system{};
  return statfs(path.c_str(), &system) == 0 && system.f_type != TMPFS_MAGIC &&
         system.f_type != HUGETLBFS_MAGIC;
}

bool HasSharedDiskFile(uint64_t start, uint64_t end) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uint64_t from = 0;
    uint64_t to = 0;
    char dash = 0;
    std::string rights;
    std::istringstream(line) >> std::hex >> from >> dash >> to >> rights;
    if (from >= end) break;
    const size_t name = line.find('/');
    if (to > start && rights.ends_with('s') && name != std::string::npos &&
        IsOnDisk(line.substr(name)))
      return true;
  }
  return false;
}

template <typename Byte, typename Copy>
bool ForEachPart(const Qp& qp, uint32_t pd, std::span<const Sge> sges, uint64_t offset,
                 std::span<Byte> bytes, uint32_t access, Copy copy) {
  for (const Sge& sge : sges) {
    if (bytes.empty()) break;
    if (offset >= sge.length) {
      offset -= sge.length;
      continue;
    }
    const auto length = static_cast<uint32_t>(std::min(sge.length - offset, bytes.size()));
    const auto address = Translate(qp, pd, {sge.address + offset, length, sge.key}, access);
    if (!address) return false;
    copy(*address, bytes.first(length));
    bytes = bytes.subspan(length);
    offset = 0;
  }
  return true;
}

}  // namespace

int Pin(const CardState& card, uint64_t address, uint64_t length, uint32_t access) {
  constexpr uint32_t kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
  if (length == 0 || address + length < address) return EINVAL;
  const bool writes = card.pins_for_writing || (access & kWritable) != 0;
  const uint64_t start = address / kPage * kPage;
  if (madvise(PointerTo<void>(start), address + length - start,
              writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) != 0)
    return EFAULT;
  // Later kernels refuse to pin a page for writing if its file system tracks dirty pages.
  return writes && !card.pins_for_writing && HasSharedDiskFile(start, address + length) ? EFAULT
                                                                                        : 0;
}

// An index is used again at once. The low byte tells its keys apart.
uint32_t AddMkey(Context& context, Mkey mkey) {
  const uint32_t index =
      context.mkeys.empty() ? context.first_mkey : context.mkeys.rbegin()->first + 1;
  mkey.key = index << 8 | (++context.last_handle & 0xff);
  return (context.mkeys[index] = mkey).key;
}

Mkey* FindMkey(Context& context, uint32_t key) {
  const auto found = context.mkeys.find(key >> 8);
  return found == context.mkeys.end() || found->second.key != key || found->second.is_free
             ? nullptr
             : &found->second;
}

std::optional<uint64_t> Translate(const Qp& qp, uint32_t pd, const Sge& range, uint32_t access) {
  const Mkey* mkey = FindMkey(*qp.context, range.key);
  if (mkey == nullptr || mkey->pd != pd || (mkey->access & access) != access ||
      range.length > mkey->length || range.address - mkey->start > mkey->length - range.length)
    return std::nullopt;
  const uint64_t address = mkey->target + (range.address - mkey->start);
  if (mkey->window_type == 0) return address;
  if (mkey->window_type == IBV_MW_TYPE_2 && mkey->qpn != qp.qpn) return std::nullopt;
  const bool writes = (access & ~IBV_ACCESS_REMOTE_READ) != 0;
  return Translate(qp, pd, {address, range.length, mkey->region_key},
                   writes ? IBV_ACCESS_LOCAL_WRITE : 0);
}

// A pinned page that its file has lost takes DMA that no one sees, so a fault here is no error.
void ReadMemory(uint64_t address, std::span<std::byte> bytes) {
  const iovec own{bytes.data(), bytes.size()};
  const iovec pinned{PointerTo<void>(address), bytes.size()};
  process_vm_readv(getpid(), &own, 1, &pinned, 1, 0);
}

void WriteMemory(uint64_t address, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  // The last byte lands last.
  const size_t most = bytes.size() - 1;
  const iovec own{const_cast<std::byte*>(bytes.data()), bytes.size()};
  const std::array<iovec, 2> pinned = {
      {{PointerTo<void>(address), most}, {PointerTo<void>(address + most), 1}}};
  process_vm_writev(getpid(), &own, 1, pinned.data(), pinned.size(), 0);
}

uint64_t LengthOf(std::span<const Sge> sges) {
  uint64_t length = 0;
  for (const Sge& sge : sges) length += sge.length;
  return length;
}

bool Gather(const Qp& qp, std::span<const Sge> sges, uint64_t offset, std::span<std::byte> bytes) {
  return ForEachPart(qp, qp.pd, sges, offset, bytes, 0, ReadMemory);
}

bool Scatter(const Qp& qp, uint32_t pd, std::span<const Sge> sges, uint64_t offset,
             std::span<const std::byte> bytes) {
  return ForEachPart(qp, pd, sges, offset, bytes, IBV_ACCESS_LOCAL_WRITE, WriteMemory);
}

}  // namespace freeflow::model
