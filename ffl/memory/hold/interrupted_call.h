// Decides what a stopped thread's system call needs in order to go on unnoticed (resumption.h).
// Nothing here allocates or uses thread-local storage.
#pragma once

#include <cstdint>
#include <optional>

#include "ffl/memory/hold/resumption.h"

namespace freeflow::ffl {

// A thread's registers on its way back from a system call.
struct CallRegisters {
  SystemCall call;
  int64_t result;  // -EINTR if it was interrupted before it had done anything
  uint64_t stack_pointer;
  uint64_t return_address;
};

// Whether a call of that number may have a timeout that a stop would put off.
bool MayHaveTimeout(int64_t number);
// Whether only the time at which the call began tells how much of that timeout is left.
bool MayTimeOutFromStart(int64_t number);

// For a call that a stop may have cut short, with its time counted from `began`. Returns the
// registers with which the thread must make its next call: `return_address` is then that after a
// `syscall` instruction. None if the thread can go on as it is.
//
// `room` is on the thread's stack, where nothing else will write before the thread goes on.
// `was_asleep` says that it was blocked in this call just before the stop.
std::optional<CallRegisters> PlanResumption(const CallRegisters& stopped, Resumption* room,
                                            bool was_asleep, int64_t began);

}  // namespace freeflow::ffl
