// Which of the process's descriptors concern the library. Interposers ask on every call, so the
// answer is one load.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

namespace freeflow::ffl {

enum class DescriptorKind : uint8_t {
  kOther,
  kDevice,     // the program's descriptor of /dev/infiniband/uverbs0, or a later one
  kChannel,    // the program's end of a completion channel
  kCmChannel,  // the program's descriptor of /dev/infiniband/rdma_cm
  kNetlink,    // the program's socket for NETLINK_RDMA
  kPrivate,    // the library's own
};

inline constexpr int kMaxDescriptor = 1 << 20;
extern std::array<std::atomic<DescriptorKind>, kMaxDescriptor> descriptor_kinds;

inline DescriptorKind KindOf(int fd) {
  if (fd < 0 || fd >= kMaxDescriptor) return DescriptorKind::kOther;
  return descriptor_kinds[fd].load(std::memory_order_relaxed);
}

// False if the number is too high to track.
bool SetKind(int fd, DescriptorKind kind);

// The lowest descriptor from `fd` on that is not kOther.
std::optional<int> NextTracked(unsigned fd);

// False in a vfork() child, which shares this table but has descriptors of its own.
bool OwnsDescriptorTable();

// Closes the private descriptors, so that the router notices when the parent dies.
void DisownDescriptorsInChild();

// A descriptor that the program did not ask for and does not know of. It sits at a high number,
// cannot be closed by the program, and moves aside if the program wants that number.
class PrivateFd {
 public:
  PrivateFd() = default;
  PrivateFd(const PrivateFd&) = delete;
  PrivateFd& operator=(const PrivateFd&) = delete;
  ~PrivateFd() { Close(); }

  // Takes ownership of `fd`.
  void Adopt(int fd);
  // The same without a new number, since to close the old one would release record locks.
  void AdoptInPlace(int fd);
  // The same, under the number that it has, which other threads may be using.
  void Replace(int fd);
  // The caller owns the result.
  int Release();
  // From now on, a forked child keeps it too.
  void Bequeath() { inherited_ = true; }
  void Close();

  int get() const { return fd_.load(std::memory_order_relaxed); }
  explicit operator bool() const { return get() >= 0; }

  // Frees that number for the program. Returns an errno value, or 0.
  static int MoveAside(int fd);

 private:
  friend void DisownDescriptorsInChild();
  void Track(int fd);

  std::atomic<int> fd_{-1};
  bool inherited_ = false;
};

}  // namespace freeflow::ffl
