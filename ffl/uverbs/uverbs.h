// Answers the commands that libibverbs writes to the device, as the kernel would
// (<rdma/ib_user_verbs.h>, and <rdma/rdma_user_rxe.h> for the provider's part).
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_rxe.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <span>

#include "ffl/device/context.h"
#include "ffl/router/refusals.h"

namespace freeflow::ffl {

// They all act alike: events come from the router, not from interrupts.
inline constexpr uint32_t kCompletionVectors = 8;

// One command. Handlers return an errno value, or 0.
struct Command {
  Context& context;
  std::span<const std::byte> request;
  std::span<std::byte> response;
  std::span<std::byte>
      provider_response;  // of an extended command; otherwise it follows `response`

  // Fields that an older libibverbs does not send read as zero.
  template <typename T>
  T Request(size_t offset = 0) const {
    T value{};
    const std::span<const std::byte> bytes = request.subspan(std::min(offset, request.size()));
    std::memcpy(static_cast<void*>(&value), bytes.data(), std::min(sizeof value, bytes.size()));
    return value;
  }

  template <typename T>
  int Respond(const T& value) const {
    Fill(response, value);
    return 0;
  }

  template <typename T, typename P>
  int Respond(const T& value, const P& provider_value) const {
    Fill(provider_response.empty() ? response.subspan(std::min(sizeof value, response.size()))
                                   : provider_response,
         provider_value);
    return Respond(value);
  }

 private:
  template <typename T>
  static void Fill(std::span<std::byte> to, const T& value) {
    if (!to.empty()) std::memcpy(to.data(), &value, std::min(sizeof value, to.size()));
  }
};

int Dispatch(Context& context, std::span<const std::byte> bytes);

// Runs a verb while the context does not migrate.
int RunInside(Context& context, abi::Verb verb, auto run) {
  std::unique_lock inside(context.attachment.gate);
  const int error = RunVerb(verb, run);
  if (context.direct) {
    // A verb that has given up on a peer must not return before the pages have left that peer.
    inside.unlock();
    inside.lock();
  }
  return error;
}

// Gives a new queue its context and ring memory, and returns its handle. None if there is no room.
// The caller holds the context's lock.
template <typename Table, typename Queue>
std::optional<uint32_t> AddQueue(Context& context, Table& table, Queue& queue, uint64_t user_handle,
                                 size_t size_bytes) {
  const std::optional<RingMemory::Block> block = context.ring_memory.Allocate(size_bytes);
  if (!block) return std::nullopt;
  queue.context = &context;
  queue.memory = *block;
  const std::optional<uint32_t> handle = table.Add(&queue, user_handle);
  if (!handle) context.ring_memory.Free(*block);
  return handle;
}

// Null if the context has no such object.
template <typename Handle, typename Object>
Object* FindIn(Context& context, std::map<Handle, std::unique_ptr<Object>>& objects,
               uint32_t handle) {
  const std::scoped_lock lock(context.mutex);
  const auto found = objects.find(Handle{handle});
  return found == objects.end() ? nullptr : found->second.get();
}

// device.cc
int GetContext(const Command& command);
int QueryDevice(const Command& command);
int QueryDeviceExtended(const Command& command);
int QueryPort(const Command& command);

// memory.cc
int AllocatePd(const Command& command);
int DeallocatePd(const Command& command);
int RegisterMemory(const Command& command);
// With a dma-buf's descriptor, the request's `start` is an offset in that.
int AddRegion(Context& context, const ib_uverbs_reg_mr& request, std::optional<int> dma_buf,
              ib_uverbs_reg_mr_resp& response);
// `flags` are those of ibv_rereg_mr(3), and say which parts of `changes` count.
int ReplaceRegion(Context& context, RegionHandle region, int flags, const ib_uverbs_reg_mr& changes,
                  ib_uverbs_reg_mr_resp& response);
int DeregisterMemory(const Command& command);
int AllocateWindow(const Command& command);
int DeallocateWindow(const Command& command);

// cq.cc
int CreateChannel(const Command& command);
// The program is closing the channel's descriptor. False if it is not one of this context's.
bool CloseChannel(Context& context, int fd);
int CreateCq(const Command& command);
int CreateCqExtended(const Command& command);
int ResizeCq(const Command& command);
int DestroyCq(const Command& command);

// srq.cc
int CreateSrq(const Command& command);
int ModifySrq(const Command& command);
int QuerySrq(const Command& command);
int DestroySrq(const Command& command);

// datagram.cc
int CreateAddressHandle(const Command& command);
int DestroyAddressHandle(const Command& command);
int AttachToGroup(const Command& command);
int DetachFromGroup(const Command& command);

// qp.cc
int CreateQp(const Command& command);
int CreateQpExtended(const Command& command);
int ModifyQp(const Command& command);
int QueryQp(const Command& command);
int DestroyQp(const Command& command);

}  // namespace freeflow::ffl
