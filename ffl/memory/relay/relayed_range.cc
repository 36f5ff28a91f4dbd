#include "ffl/memory/relay/relayed_range.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <map>
#include <utility>

#include "ffl/memory/relay/forced_copy.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl {

struct RelayedPages {
  struct Piece {
    Range addresses;
    bool is_lost = false;
    std::shared_ptr<const Range> rescued;  // the library's own mapping that they now lie in
  };

  abi::RelayedId id;
  Range bytes;  // as they were registered
  // Held during an access, which can wait long for a page. It is taken before the table's.
  Mutex mutex;
  std::vector<Piece> pieces;  // in the region's order; change them under both locks
};

namespace {

using Piece = RelayedPages::Piece;

struct Table {
  std::map<abi::RelayedId, std::shared_ptr<RelayedPages>> regions;
  RangeCounts addresses;  // of the pieces that are not lost
  uint32_t last_id = 0;
};

Mutex table_mutex;
std::atomic<Table*> table{nullptr};  // never destroyed: other threads may run on during exit

// The caller holds both locks. Returns the old ones.
std::vector<Piece> SetChunks(RelayedPages& region, std::vector<Piece> pieces) {
  for (const Piece& piece : pieces) {
    if (!piece.is_lost) table.load()->addresses.Hold(piece.addresses);
  }
  for (const Piece& piece : region.pieces) {
    if (!piece.is_lost) table.load()->addresses.Release(piece.addresses);
  }
  return std::exchange(region.pieces, std::move(pieces));
}

bool Overlaps(const RelayedPages& region, Range addresses) {
  return std::ranges::any_of(region.pieces, [&](const Piece& piece) {
    return !piece.is_lost && piece.addresses.Overlaps(addresses);
  });
}

// What the region had at `from` is now in `to`, which is as long. The caller holds its lock.
void Relocate(RelayedPages& region, Range from, const Piece& to) {
  std::vector<Piece> pieces;
  for (const Piece& piece : region.pieces) {
    if (piece.is_lost || !piece.addresses.Overlaps(from)) {
      pieces.push_back(piece);
      continue;
    }
    const Range part = piece.addresses.CutTo(from);
    const uintptr_t start = to.addresses.start + (part.start - from.start);
    pieces.push_back({{piece.addresses.start, part.start}, false, piece.rescued});
    pieces.push_back({{start, start + part.length()}, to.is_lost, to.rescued});
    pieces.push_back({{part.end, piece.addresses.end}, false, piece.rescued});
  }
  std::erase_if(pieces, [](const Piece& piece) { return piece.addresses.length() == 0; });
  const std::scoped_lock lock(table_mutex);
  SetChunks(region, std::move(pieces));
}

// Returns their address, or a negative number.
int64_t CopyPages(Range pages) {
  const int64_t copy = Syscall(SYS_mmap, nullptr, pages.length(), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const iovec from{PointerTo<void>(pages.start), pages.length()};
  if (copy < 0 || CopyByForce(SYS_pread64, {&from, 1}, PointerTo<std::byte>(copy)) == 0)
    return copy;
  Syscall(SYS_munmap, copy, pages.length());
  return -1;
}

// Maps the same pages elsewhere. A private mapping stays, but is left without them.
Piece TakePages(const Mapping& mapping) {
  const uint64_t length = mapping.length();
  int64_t taken = Syscall(SYS_mremap, mapping.start, mapping.shared ? 0 : length, length,
                          MREMAP_MAYMOVE | (mapping.shared ? 0 : MREMAP_DONTUNMAP), nullptr);
  // Valgrind lacks that flag, and so do huge pages.
  if (taken < 0 && !mapping.shared) taken = CopyPages(mapping.range());
  if (taken < 0) return {mapping.range(), true};
  const Range addresses = PagesOf(PointerTo<void>(taken), length);
  return {addresses, false, {new Range(addresses), [](const Range* unused) {
                               Syscall(SYS_munmap, unused->start, unused->length());
                               delete unused;
                             }}};
}

}  // namespace

RelayedRange::RelayedRange(Range bytes) : pages_(std::make_shared<RelayedPages>()) {
  const std::scoped_lock lock(table_mutex);
  if (table == nullptr) table = new Table;
  pages_->bytes = bytes;
  do {
    pages_->id = abi::RelayedId{++table.load()->last_id};
  } while (!table.load()->regions.emplace(pages_->id, pages_).second);
  SetChunks(*pages_, {{{PageDown(bytes.start), PageUp(bytes.end)}}});
}

RelayedRange::~RelayedRange() {
  const std::scoped_lock lock(pages_->mutex);
  const std::scoped_lock table_lock(table_mutex);
  SetChunks(*pages_, {});
  table.load()->regions.erase(pages_->id);
}

FileRange RelayedRange::extent() const {
  return {static_cast<int>(pages_->id), 0, pages_->bytes.length(), abi::ExtentKind::kRelayed};
}

int AccessRelayed(const abi::RelayRequest& request,
                  const std::function<int(std::span<const iovec>)>& access) {
  std::unique_lock table_lock(table_mutex);
  if (table == nullptr || !table.load()->regions.contains(request.region)) return EFAULT;
  const std::shared_ptr<RelayedPages> region = table.load()->regions.at(request.region);
  table_lock.unlock();
  const uint64_t size = region->bytes.length();
  if (request.offset > size || request.length > size - request.offset) return EFAULT;

  const std::scoped_lock lock(region->mutex);
  std::vector<iovec> places;
  uint64_t skip = region->bytes.start % kPageSize + request.offset;
  uint64_t left = request.length;
  for (const Piece& piece : region->pieces) {
    const uint64_t skipped = std::min(skip, piece.addresses.length());
    const uint64_t taken = std::min(left, piece.addresses.length() - skipped);
    skip -= skipped;
    if (taken == 0) continue;
    if (piece.is_lost) return EFAULT;
    places.push_back({PointerTo<void>(piece.addresses.start + skipped), taken});
    left -= taken;
  }
  return left == 0 ? access(places) : EFAULT;
}

bool IsAnyRelayedIn(Range addresses) {
  if (table == nullptr || addresses.start % kPageSize != 0 || addresses.end <= addresses.start)
    return false;
  const std::scoped_lock lock(table_mutex);
  return table.load()->addresses.Overlaps(addresses);
}

RelayPause::RelayPause(Range addresses) {
  if (!IsAnyRelayedIn(addresses)) return;
  std::unique_lock lock(table_mutex);
  for (const auto& [id, region] : table.load()->regions) {
    if (Overlaps(*region, addresses)) regions_.push_back(region);
  }
  lock.unlock();
  for (const auto& region : regions_) region->mutex.lock();
}

RelayPause::~RelayPause() {
  for (const auto& region : regions_) region->mutex.unlock();
}

void RelayPause::Rescue(Range addresses) const {
  RangeMap<bool> wanted;
  for (const auto& region : regions_) {
    for (const Piece& piece : region->pieces) {
      if (!piece.is_lost && piece.addresses.Overlaps(addresses))
        wanted.Set(piece.addresses.CutTo(addresses), true);
    }
  }
  for (const auto& run : wanted.EntriesIn(addresses)) {
    for (const Mapping& mapping : MappingsIn(run.range).value_or(std::vector<Mapping>{})) {
      const Piece taken = TakePages(mapping);
      for (const auto& region : regions_) Relocate(*region, mapping.range(), taken);
    }
  }
}

void RelayPause::Follow(Range addresses, uintptr_t to) const {
  for (const auto& region : regions_) Relocate(*region, addresses, {{to, to + addresses.length()}});
}

void ForgetRelayedInChild() {
  table_mutex.Reset();
  table = nullptr;
}

}  // namespace freeflow::ffl
