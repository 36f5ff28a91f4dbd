// A session's requests about the direct paths (core/abi/direct.h, core/abi/card.h).
#include <cerrno>

#include "core/abi/direct.h"
#include "ffr/container/descriptor_reserve.h"
#include "ffr/container/session.h"

namespace freeflow::router {

bool Session::ServeDirect(const abi::Request& request, SharedMemory& memory,
                          std::span<os::UniqueFd> files) {
  Shard& shard = setting_.runner.shard();
  if (std::holds_alternative<abi::OfferExport>(request)) {
    TakeExport(std::move(memory), files);
  } else if (const auto* fetch = std::get_if<abi::FetchExport>(&request)) {
    GiveExport(*fetch);
  } else if (std::holds_alternative<abi::AskForReclaim>(request)) {
    if (export_) setting_.runner.switchboard().OnReclaimNeeded(setting_.container);
    Reply({});
  } else if (std::holds_alternative<abi::BorrowQueues>(request) && is_open()) {
    shard.LetBorrow(setting_.context);
    Reply({});
  } else if (std::holds_alternative<abi::FetchCard>(request) && is_open()) {
    GiveCard();
  } else if (const auto* key = std::get_if<abi::FetchLkey>(&request)) {
    Reply({.key = VirtualKey{Raw(shard.FindLentKey(setting_.context, key->region))}});
  } else {
    return false;
  }
  return true;
}

void Session::GiveCard() {
  const nic::Loan* loan = setting_.runner.shard().FindLoan(setting_.context);
  if (loan == nullptr) return Reply(Refusal{ENOENT, "the context has no lent queues"}.ToReply());
  if (!kept_) kept_ = setting_.keeper.Keep(loan->device, lifeline_.get());
  if (!kept_) {
    return Reply(Refusal{
        ENOMEM, "the router cannot run libexec/freeflow/card-keeper; check the installation"}
                     .ToReply());
  }
  Reply({}, std::array{loan->file, loan->device, loan->arming});
}

// A peer that maps these files must not meet a fault there, so they are checked as rings are.
void Session::TakeExport(SharedMemory memory, std::span<os::UniqueFd> files) {
  const MemoryRequest as_ring{MemoryUse::kRing, peer_};
  const auto is_sound = [&](uint32_t index, uint64_t least_bytes) {
    const auto source = InspectSource({.source = index}, files, as_ring);
    return source && source->size_bytes >= least_bytes;
  };
  if (files.size() != 2 || !is_sound(0, abi::kExportBytes) || !is_sound(1, 0))
    return Reply(Refusal{EINVAL, "an export is two memfds with F_SEAL_SHRINK"}.ToReply());
  const Usage usage = setting_.runner.shard().Report(setting_.container).usage;
  if (is_open() && IsInReserve(files[1].get(), usage.contexts, usage.channels))
    return Reply(kPastDescriptorReserve.ToReply());
  // Closing the last descriptor frees all the pages, which takes long.
  const std::shared_ptr<Exports::Files> taken(
      new Exports::Files{std::move(files[0]), std::move(files[1])},
      [&janitor = setting_.janitor](Exports::Files* unused) {
        janitor.Discard(std::unique_ptr<Exports::Files>(unused));
      });
  const Verdict set = setting_.runner.shard().SetExport(setting_.context, std::move(memory),
                                                        setting_.exports.Add(taken));
  if (!set) return Reply(set.error().ToReply());
  export_ = taken;
  Reply({});
}

void Session::GiveExport(const abi::FetchExport& request) {
  const uint64_t allowed = setting_.runner.shard().PeerExportOf(setting_.context, request.qp);
  const auto files = allowed == request.peer_export ? setting_.exports.Find(allowed) : nullptr;
  if (!files) return Reply(Refusal{EAGAIN, "that QP has no such direct peer now"}.ToReply());
  Reply({}, std::array{files->exported.get(), files->arena.get()});
}

}  // namespace freeflow::router
