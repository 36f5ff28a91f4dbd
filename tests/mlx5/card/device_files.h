// The descriptors that stand for the kernel's files: open devices, and their event files.
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <optional>
#include <span>

namespace freeflow::model {

// The functions that take a descriptor give no result unless it is one of these, and then a system
// call's.
int OpenDevice(const char* name);
std::optional<ssize_t> WriteCommand(int descriptor, std::span<const std::byte> bytes);
std::optional<int> Ioctl(int descriptor, void* call);
std::optional<ssize_t> ReadEvent(int descriptor, std::span<std::byte> room);
std::optional<void*> MapDoorbellPage(int descriptor, off_t offset);
void Forget(int descriptor);

// A store to a doorbell page calls nothing, so the card looks there after each verb that may ring.
void WatchDoorbells(ibv_context* context);
// Others than the provider may ring from now on, so the card's thread keeps looking.
void PollDoorbells(const ibv_context* context);

}  // namespace freeflow::model
