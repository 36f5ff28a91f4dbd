#include "core/checkpoint.h"

#include <cstring>
#include <type_traits>

namespace freeflow::checkpoint {
namespace {

constexpr std::string_view kMagic = "FFCP";

// Visits the fields of what is no plain record, in the format's order.
template <typename Whole, typename Visitor>
bool VisitFields(Whole& whole, Visitor& visitor) {
  const auto all = [&visitor](auto&... fields) { return (visitor(fields) && ...); };
  if constexpr (std::is_same_v<const Whole, const Checkpoint>) {
    return all(whole.has_atomics, whole.message_bytes, whole.containers);
  } else if constexpr (std::is_same_v<const Whole, const Container>) {
    return all(whole.balance, whole.control_debt_ns, whole.traffic, whole.failures, whole.contexts);
  } else {
    static_assert(std::is_same_v<const Whole, const Context>, "a record has no padding");
    return all(whole.token, whole.page, whole.pds, whole.channels, whole.regions, whole.cqs,
               whole.srqs, whole.windows, whole.qps, whole.memberships, whole.events, whole.cm_ids,
               whole.cm_events);
  }
}

struct Encoder {
  template <typename T>
  bool operator()(const T& value) {
    if constexpr (std::has_unique_object_representations_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
      return true;
    } else {
      return VisitFields(value, *this);
    }
  }

  template <typename T>
  bool operator()(const std::vector<T>& list) {
    (*this)(static_cast<uint32_t>(list.size()));
    for (const T& item : list) (*this)(item);
    return true;
  }

  std::string bytes{kMagic};
};

struct Decoder {
  template <typename T>
  bool operator()(T& value) {
    if constexpr (std::has_unique_object_representations_v<T>) {
      if (bytes.size() < sizeof value) return false;
      std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
      bytes.remove_prefix(sizeof value);
      return true;
    } else {
      return VisitFields(value, *this);
    }
  }

  // It grows with the bytes that are there, whatever the count says.
  template <typename T>
  bool operator()(std::vector<T>& list) {
    uint32_t count = 0;
    if (!(*this)(count)) return false;
    while (list.size() < count) {
      if (!(*this)(list.emplace_back())) return false;
    }
    return true;
  }

  std::string_view bytes;
};

}  // namespace

std::string Encode(const Checkpoint& checkpoint) {
  Encoder encoder;
  encoder(kVersion);
  encoder(checkpoint);
  return std::move(encoder.bytes);
}

std::variant<Checkpoint, std::string> Decode(std::string_view bytes) {
  const char* const damaged = "the checkpoint is damaged; try again";
  if (!bytes.starts_with(kMagic) || bytes.size() > kMaxBytes) return damaged;
  Decoder decoder{bytes.substr(kMagic.size())};
  uint32_t version = 0;
  if (!decoder(version)) return damaged;
  if (version != kVersion) {
    return "the checkpoint has format " + std::to_string(version) + " and this router reads " +
           std::to_string(kVersion) + "; upgrade the target first";
  }
  Checkpoint checkpoint;
  if (!decoder(checkpoint) || !decoder.bytes.empty()) return damaged;
  return checkpoint;
}

}  // namespace freeflow::checkpoint
