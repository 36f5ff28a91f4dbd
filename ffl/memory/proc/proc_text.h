// Reads the kernel's text in /proc. Names in it are the program's, and can hold anything. Nothing
// here allocates.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "ffl/memory/proc/address_space.h"

namespace freeflow::ffl {

// Takes a number and the one character after it. Spaces and a "0x" before it are skipped.
uint64_t TakeNumber(std::string_view& text, int base = 10);

// What follows the colon of "name: value", or "name   :  value", at the start of a line but the
// first. Empty if there is none.
std::string_view FieldOf(std::string_view text, std::string_view name);

// Such as "7f00-7f10 rw-s 00001000 00:01 42    /name". An empty mapping if it is cut short.
Mapping ParseMapsLine(std::string_view line);

struct ThreadStat {
  enum class Kind : uint8_t { kEnded, kUser, kIoWorker, kIoPoller };  // the last two are io_uring's

  Kind kind = Kind::kEnded;
  bool asleep = false;  // and not waiting for a disk
  uint32_t cpu = 0;     // on which it ran last
};
// Of "tid (name) state ppid pgrp session tty tpgid flags ...".
ThreadStat ParseThreadStat(std::string_view stat);

struct BlockedCall {
  int64_t number;
  uint64_t stack_pointer;
  uint64_t return_address;
};
// Of a thread's `syscall` file. None unless it is blocked in a system call.
std::optional<BlockedCall> ParseBlockedCall(std::string_view text);

}  // namespace freeflow::ffl
