// The contract of core/nic/nic.h, as tests. A backend joins by instantiating NicContract with a
// Rig.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/nic/nic.h"

namespace freeflow::test {

// Two NICs that can reach each other. They may be the same one.
class Rig {
 public:
  virtual ~Rig() = default;
  virtual nic::Nic& nic(int side) = 0;
  // Lets time pass, at most until `wanted`, and returns the time.
  virtual Time Advance(Time wanted) = 0;
  // The least that a timer of that length may take.
  virtual Duration LeastWait(Duration nominal) const { return nominal; }
  // docs/compatibility.md lists the statuses in which SoftRoCE departs from the specification.
  virtual bool IsSoftRoce() const { return false; }
};

struct Backend {
  std::string name;
  std::function<std::unique_ptr<Rig>()> make;
};

inline void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }

// A NIC wants a region's memory and its address to start at the same place in a page.
template <typename T>
struct PageAllocator {
  using value_type = T;
  static constexpr std::align_val_t kPage{4096};
  T* allocate(size_t count) { return static_cast<T*>(operator new(count * sizeof(T), kPage)); }
  void deallocate(T* memory, size_t /*count*/) { operator delete(memory, kPage); }
  bool operator==(const PageAllocator&) const = default;
};
using Pages = std::vector<std::byte, PageAllocator<std::byte>>;

class NicContract : public testing::TestWithParam<Backend>, private nic::Listener {
 protected:
  static constexpr uint64_t kAddress = 0x7000'0000'0000;  // unlike where the memory really is
  static constexpr uint32_t kMemoryBytes = 3 << 20;

  // A PD with one region and one QP.
  struct Side {
    nic::Nic* nic = nullptr;
    nic::QpTag tag{};
    PhysicalPd pd{};
    PhysicalQpn qpn{};
    Pages memory = Pages(kMemoryBytes);
    nic::ControlResult keys;
    nic::QpSettings settings{.access = access_flag::kAll,
                             .path_mtu = 3,
                             .min_rnr_timer = 1,
                             .max_incoming_reads = 4,
                             .timeout = 15,
                             .retry_count = 2,
                             .rnr_retry = kEndlessRnrRetry,
                             .max_outgoing_reads = 4};
    std::deque<nic::Completion> completions;
    std::vector<AsyncEvent> failures;

    nic::Sge Sge(uint32_t offset, uint32_t length) const {
      return {kAddress + offset, length, keys.lkey};
    }
    std::span<std::byte> Bytes(uint32_t offset, uint32_t length) {
      return std::span(memory).subspan(offset, length);
    }
  };

  void SetUp() override;

  nic::ControlResult Control(const Side& side, const nic::ControlRequest& request);
  nic::ControlResult Register(Side& side, PhysicalPd pd, uint32_t access);
  // In place of the side's QP, if it has one.
  void CreateQp(Side& side, QpType type = QpType::kRc, std::optional<PhysicalSrq> srq = {});
  void Move(const Side& side, QpState state);
  void ConnectTo(Side& side, const Side& peer);
  void Connect();

  // Signalled, and aimed at the start of b_'s region.
  nic::SendRequest Request(uint32_t id, Opcode opcode, const std::vector<nic::Sge>& sges);
  void Post(const nic::SendRequest& request) const;
  static void PostReceive(const Side& side, uint32_t id, const std::vector<nic::Sge>& sges);

  bool RunUntil(const std::function<bool()>& condition,
                Duration time_limit = std::chrono::seconds(10));
  // Takes the side's next completion, and checks it.
  nic::Completion Expect(Side& side, uint32_t id, Status status = Status::kSuccess,
                         std::optional<Status> or_on_softroce = {});
  bool StaysQuiet(const Side& side);

  Side a_;
  Side b_;
  std::unique_ptr<Rig> rig_;  // goes before the memory that it has registered

  Time now_{};
  std::vector<std::pair<nic::Address, std::vector<std::byte>>> datagrams_;

 private:
  void OnControlDone(nic::Ticket ticket, const nic::ControlResult& result) override;
  void OnCompletions(std::span<const nic::Completion> completions) override;
  void OnQpFailed(nic::QpTag tag, AsyncEvent cause) override;
  void OnReceiveNeeded(nic::QpTag /*tag*/) override {}
  void OnDatagram(const nic::Address& from, std::span<const std::byte> datagram) override;
  Side& SideOf(nic::QpTag tag) { return tag == a_.tag ? a_ : b_; }

  uint64_t last_ticket_ = 0;
  std::map<nic::Ticket, nic::ControlResult> results_;
  std::deque<std::vector<nic::Sge>> sge_lists_;
};

}  // namespace freeflow::test
