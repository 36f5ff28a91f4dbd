// The interface of a congestion control scheme in FreeFlow's simulator. It needs C++20 and no
// library.
//
// A plug-in is a shared object that defines FreeFlowScheme(). `freeflow sim run --plugin` loads it.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string_view>

namespace freeflow::congestion {

// A plug-in that was built against another version is refused.
inline constexpr uint32_t kVersion = 1;

using Picos = std::chrono::duration<int64_t, std::pico>;

inline constexpr Picos kNoTimer = Picos::max();
inline constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// Rates are in bits a second, and count headers. Windows and sequences count payload.
struct Path {
  double line_bits;   // of the sender's link
  double least_bits;  // the NIC paces no slower than this
  Picos round_trip;   // with no queue
  uint32_t mtu;
};

// What a switch records of the port by which a packet leaves.
struct Hop {
  Picos at;
  uint64_t sent_bytes;  // ever
  uint64_t bits;
  uint32_t queued_bytes;
  uint32_t port;  // unique in the fabric
};

// The receiver has got one packet.
struct Ack {
  Picos round_trip;
  uint64_t sequence;  // the bytes that the QP had sent with that packet, repeated ones included
  uint64_t sent;      // the same count now
  uint32_t bytes;     // of that packet
  bool marked;        // by ECN
  std::span<const Hop> hops;
};

enum class Loss : uint8_t { kGap, kTimeout };

// Each connected QP has one. After each call, the NIC reads the three fields.
class Control {
 public:
  virtual ~Control() = default;

  virtual void OnSend(uint32_t /*bytes*/, Picos /*now*/) {}
  virtual void OnAck(const Ack& /*ack*/, Picos /*now*/) {}
  virtual void OnCnp(Picos /*now*/) {}
  virtual void OnLoss(Loss /*loss*/, Picos /*now*/) {}
  // `timer` has been cleared.
  virtual void OnTimer(Picos /*now*/) {}
  // At the receiver, for a marked packet.
  virtual bool ShouldSendCnp(Picos /*now*/) { return true; }

  double rate_bits = kUnlimited;  // as of OnSend(), it sets the gap after that packet
  // A packet may leave while less than this is unacknowledged. It needs Feedback::kAcks.
  double window_bytes = kUnlimited;
  Picos timer = kNoTimer;  // when to call OnTimer()
};

enum class Feedback : uint8_t {
  kNone,
  kCnps,  // for marked packets
  kAcks,  // for every packet
};

// A key under `fabric.SCHEME` in a scenario.
struct Parameter {
  enum class Unit : uint8_t { kBitsPerSecond, kSeconds, kBytes, kFraction, kCount, kSwitch };

  std::string_view name;
  Unit unit;
  double value;  // unless the scenario gives one
  double least = 0;
  double most = 1e13;
};

struct Scheme {
  uint32_t version = kVersion;
  std::string_view name;
  Feedback feedback = Feedback::kNone;
  bool uses_ecn = false;
  bool records_hops = false;
  uint32_t header_bytes = 0;  // that it adds to each packet and each ACK; at most 128
  std::span<const Parameter> parameters;
  // `values` are in the order of `parameters`, and outlive the result.
  std::unique_ptr<Control> (*make)(const Path& path, std::span<const double> values) = nullptr;
};

inline double SecondsIn(Picos time) { return static_cast<double>(time.count()) * 1e-12; }
inline Picos PicosIn(double seconds) {
  return std::chrono::round<Picos>(std::chrono::duration<double>(seconds));
}

}  // namespace freeflow::congestion

// The scheme must last as long as the process.
extern "C" const freeflow::congestion::Scheme* FreeFlowScheme();
