// The vocabulary of the verbs API. Values equal those of the kernel's user ABI, so they cross the
// library unchanged (ffl/abi_checks.cc holds them to that).
#pragma once

#include <cstdint>

#include "core/types/ids.h"

namespace freeflow {

enum class Opcode : uint8_t {
  kWrite = 0,
  kWriteWithImmediate = 1,
  kSend = 2,
  kSendWithImmediate = 3,
  kRead = 4,
  kCompareAndSwap = 5,
  kFetchAndAdd = 6,
  kLocalInvalidate = 7,
  kBindWindow = 8,
  kSendWithInvalidate = 9,
  kAtomicWrite = 15,
};

constexpr bool HasImmediate(Opcode opcode) {
  return opcode == Opcode::kWriteWithImmediate || opcode == Opcode::kSendWithImmediate;
}
constexpr bool IsSend(Opcode opcode) {
  return opcode == Opcode::kSend || opcode == Opcode::kSendWithImmediate ||
         opcode == Opcode::kSendWithInvalidate;
}
constexpr bool IsAtomic(Opcode opcode) {
  return opcode == Opcode::kCompareAndSwap || opcode == Opcode::kFetchAndAdd;
}
// Its SGE list takes data in.
constexpr bool Fetches(Opcode opcode) { return opcode == Opcode::kRead || IsAtomic(opcode); }
// It sends nothing.
constexpr bool ChangesWindow(Opcode opcode) {
  return opcode == Opcode::kLocalInvalidate || opcode == Opcode::kBindWindow;
}
constexpr bool ConsumesReceive(Opcode opcode) { return IsSend(opcode) || HasImmediate(opcode); }

inline constexpr uint32_t kAtomicBytes = 8;

namespace send_flag {
inline constexpr uint8_t kFence = 1;
inline constexpr uint8_t kSignalled = 2;
inline constexpr uint8_t kSolicited = 4;
inline constexpr uint8_t kInline = 8;
inline constexpr uint8_t kAll = 15;
}  // namespace send_flag

namespace access_flag {
inline constexpr uint32_t kLocalWrite = 1;
inline constexpr uint32_t kRemoteWrite = 2;
inline constexpr uint32_t kRemoteRead = 4;
inline constexpr uint32_t kRemoteAtomic = 8;
inline constexpr uint32_t kAll = 15;                    // that any region, window or QP can have
inline constexpr uint32_t kBindWindow = 16;             // regions only
inline constexpr uint32_t kZeroBased = 32;              // windows of type 2 only
inline constexpr uint32_t kRelaxedOrdering = 1U << 20;  // regions only
inline constexpr uint32_t kNeedLocalWrite = kRemoteWrite | kRemoteAtomic;
}  // namespace access_flag

// What a QP allows its peer, by its access flags and its `max_dest_rd_atomic`.
inline constexpr uint32_t kTakesReads = 16;  // it has resources for READs and atomics
constexpr uint32_t EffectiveRights(uint32_t access, uint8_t max_incoming_reads) {
  return max_incoming_reads == 0 ? access & access_flag::kAll & ~access_flag::kRemoteRead
                                 : (access & access_flag::kAll) | kTakesReads;
}

// What a region must allow for a window on it to give those rights.
constexpr uint32_t RegionRightsFor(uint32_t window_rights) {
  const bool writes = (window_rights & access_flag::kNeedLocalWrite) != 0;
  return access_flag::kBindWindow | (writes ? access_flag::kLocalWrite : 0);
}

enum class WindowType : uint32_t { kType1 = 1, kType2 = 2 };

// The low byte of a window's key is picked at each bind. The rest, its stem, names the window.
inline constexpr uint32_t kKeyTagMask = 0xff;

template <typename Key>
constexpr Key StemOf(Key key) {
  return Key{Raw(key) & ~kKeyTagMask};
}
template <typename Key, typename Other>
constexpr Key WithTagOf(Key key, Other tagged) {
  return Key{Raw(StemOf(key)) | (Raw(tagged) & kKeyTagMask)};
}

enum class Status : uint8_t {
  kSuccess = 0,
  kLocalLength = 1,
  kLocalQpOperation = 2,
  kLocalProtection = 4,
  kFlushed = 5,
  kWindowBind = 6,
  kRemoteInvalidRequest = 9,
  kRemoteAccess = 10,
  kRemoteOperation = 11,
  kRetryExceeded = 12,
  kRnrRetryExceeded = 13,
};

enum class CompletionOpcode : uint8_t {
  kSend = 0,
  kWrite = 1,
  kRead = 2,
  kCompareAndSwap = 3,
  kFetchAndAdd = 4,
  kBindWindow = 5,
  kLocalInvalidate = 6,
  kAtomicWrite = 9,
  kReceive = 128,
  kReceiveWriteWithImmediate = 129,
};

constexpr bool IsReceive(CompletionOpcode opcode) { return opcode >= CompletionOpcode::kReceive; }

constexpr CompletionOpcode CompletionOpcodeOf(Opcode opcode) {
  switch (opcode) {
    case Opcode::kWrite:
    case Opcode::kWriteWithImmediate:
      return CompletionOpcode::kWrite;
    case Opcode::kRead:
      return CompletionOpcode::kRead;
    case Opcode::kCompareAndSwap:
      return CompletionOpcode::kCompareAndSwap;
    case Opcode::kFetchAndAdd:
      return CompletionOpcode::kFetchAndAdd;
    case Opcode::kLocalInvalidate:
      return CompletionOpcode::kLocalInvalidate;
    case Opcode::kBindWindow:
      return CompletionOpcode::kBindWindow;
    case Opcode::kAtomicWrite:
      return CompletionOpcode::kAtomicWrite;
    default:
      return CompletionOpcode::kSend;
  }
}

namespace completion_flag {
inline constexpr uint8_t kWithGrh = 1;
inline constexpr uint8_t kWithImmediate = 2;
inline constexpr uint8_t kWithInvalidate = 8;
}  // namespace completion_flag

enum class QpType : uint8_t { kRc = 2, kUc = 3, kUd = 4 };

// A bit for each opcode that a QP of that type can send. None if there is no such type.
constexpr uint32_t OpcodesOf(QpType type) {
  using enum Opcode;
  constexpr auto kBits = [](auto... opcodes) { return ((1U << Raw(opcodes)) | ...); };
  constexpr uint32_t kDatagram = kBits(kSend, kSendWithImmediate);
  constexpr uint32_t kConnected =
      kDatagram | kBits(kWrite, kWriteWithImmediate, kLocalInvalidate, kBindWindow);
  switch (type) {
    case QpType::kUd:
      return kDatagram;
    case QpType::kUc:
      return kConnected;
    case QpType::kRc:
      return kConnected |
             kBits(kRead, kCompareAndSwap, kFetchAndAdd, kSendWithInvalidate, kAtomicWrite);
  }
  return 0;
}

constexpr bool IsAmong(Opcode opcode, uint32_t opcodes) {
  return Raw(opcode) < 32 && (opcodes >> Raw(opcode) & 1) != 0;
}

enum class QpState : uint8_t {
  kReset = 0,
  kInit = 1,
  kReadyToReceive = 2,
  kReadyToSend = 3,
  kSendQueueDrained = 4,
  kSendQueueError = 5,
  kError = 6,
};

enum class AsyncEvent : uint32_t {
  kCqError = 0,
  kQpFatal = 1,
  kQpRequestError = 2,
  kQpAccessError = 3,
  kSendQueueDrained = 5,
  kDeviceFatal = 8,
  kPortActive = 9,
  kPortError = 10,
  kSrqLimitReached = 15,
  kLastReceiveReached = 16,
  kGidChanged = 18,
};

// An `rnr_retry` of 7 means "for ever".
inline constexpr uint8_t kEndlessRnrRetry = 7;

}  // namespace freeflow
