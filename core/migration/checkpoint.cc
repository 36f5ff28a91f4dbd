#include "core/migration/checkpoint.h"

#include <algorithm>

#include "core/migration/codec.h"

namespace freeflow::checkpoint {
namespace {

constexpr std::string_view kMagic = "FFCP";

template <typename... Records>
constexpr std::array kFixedSizes = {codec::FixedBytesOf<Records>()...};

static_assert(kFixedSizes<Features, Account, Traffic, Failures, Identity, Region, Cq, Srq, Window,
                          Qp, abi::JoinGroup, Event, CmId, CmEvent> ==
                  std::array<size_t, 14>{8, 24, 64, 184, 24, 40, 72, 72, 48, 200, 20, 24, 360, 248},
              "a record that gains a field needs kFixedBytes; see codec.h");

// Each is added to the clock, which must not overflow.
bool HasSoundDurations(const Container& container) {
  const auto is_sound = [](int64_t ns) { return ns >= -1 && ns < int64_t{1} << 60; };
  for (const Context& context : container.contexts) {
    for (const CmId& id : context.cm_ids) {
      if (!std::ranges::all_of(std::array{id.timer_ns, id.waited_ns, id.retry_delay_ns}, is_sound))
        return false;
    }
  }
  return is_sound(container.account.control_debt_ns);
}

}  // namespace

std::string Encode(const Checkpoint& checkpoint) {
  std::string bytes(kMagic);
  codec::Append(bytes, kVersion);
  codec::Encode(checkpoint, bytes);
  return bytes;
}

Result<Checkpoint> Decode(std::string_view bytes) {
  Failure damaged{"the checkpoint is damaged; try again"};
  if (!bytes.starts_with(kMagic) || bytes.size() > kMaxBytes) return damaged;
  bytes.remove_prefix(kMagic.size());
  uint32_t version = 0;
  if (!codec::Take(bytes, version)) return damaged;
  if (version != kVersion) {
    return Failure{"the checkpoint has format " + std::to_string(version) +
                   " and this router reads " + std::to_string(kVersion) +
                   "; upgrade the older router"};
  }
  Checkpoint checkpoint;
  if (!codec::Decode(bytes, checkpoint) ||
      !std::ranges::all_of(checkpoint.containers, HasSoundDurations))
    return damaged;
  return checkpoint;
}

}  // namespace freeflow::checkpoint
