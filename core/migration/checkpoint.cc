#include "core/migration/checkpoint.h"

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
  if (!codec::Decode(bytes, checkpoint)) return damaged;
  return checkpoint;
}

}  // namespace freeflow::checkpoint
