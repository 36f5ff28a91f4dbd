// The vocabulary of the verbs API. Values equal those of the kernel's user ABI, so they cross the
// library unchanged (ffl/abi_checks.cc holds them to that).
#pragma once

#include <cstdint>

#include "core/ids.h"

namespace freeflow {

enum class Opcode : uint8_t {
  kWrite = 0,
  kWriteWithImmediate = 1,
  kSend = 2,
  kSendWithImmediate = 3,
  kRead = 4,
};

constexpr bool HasImmediate(Opcode opcode) {
  return opcode == Opcode::kWriteWithImmediate || opcode == Opcode::kSendWithImmediate;
}
constexpr bool IsSend(Opcode opcode) {
  return opcode == Opcode::kSend || opcode == Opcode::kSendWithImmediate;
}
constexpr bool ConsumesReceive(Opcode opcode) { return IsSend(opcode) || HasImmediate(opcode); }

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
inline constexpr uint32_t kAll = 15;
}  // namespace access_flag

enum class Status : uint8_t {
  kSuccess = 0,
  kLocalLength = 1,
  kLocalQpOperation = 2,
  kLocalProtection = 4,
  kFlushed = 5,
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
    default:
      return CompletionOpcode::kSend;
  }
}

namespace completion_flag {
inline constexpr uint8_t kWithImmediate = 2;
}  // namespace completion_flag

enum class QpType : uint8_t { kRc = 2 };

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
};

// An `rnr_retry` of 7 means "for ever".
inline constexpr uint8_t kEndlessRnrRetry = 7;

}  // namespace freeflow
