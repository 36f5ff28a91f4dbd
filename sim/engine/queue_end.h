// One end of a connection, as its program has it: a region, a CQ and an RC QP, with their rings.
#pragma once

#include <optional>

#include "core/abi/ring_writer.h"
#include "sim/engine/program.h"

namespace freeflow::sim {

class QueueEnd {
 public:
  struct Shape {
    SharedMemory region;
    uint64_t address;  // of the region
    uint32_t access;   // to it
    uint32_t sends;
    uint32_t receives;
    uint64_t cookie;  // of the CQ's events
    roce::Lane lane = roce::kUsualLane;
  };

  QueueEnd(Program& program, Shape shape);
  ~QueueEnd() { program_.ReturnHandle(handle_); }

  // Each makes several calls. `done` gets the first error, or 0, when all have been answered.
  using Done = std::function<void(int error)>;
  void Create(const Done& done);
  void Connect(const Gid& address, const QueueEnd& peer, uint8_t timeout, const Done& done);
  void Destroy(const Done& done);

  // True while its program is frozen. Its CQ's event then comes when that runs again.
  bool MustWait() { return program_.Defers(shape_.cookie); }
  // The program runs, and the rings have room. Offsets are in the regions.
  void PostSend(Opcode opcode, uint64_t id, uint64_t offset, uint32_t length, const QueueEnd& peer);
  void PostReceive(uint64_t id, uint64_t offset, uint32_t length);
  // When there is none, the next one raises an event.
  std::optional<abi::WorkCompletion> Poll();

  std::byte* data() const { return shape_.region.data; }

 private:
  void Call(const abi::Request& request, const SharedMemory& memory = {}, const Done& done = {});
  abi::QpHeader& header() const { return *reinterpret_cast<abi::QpHeader*>(qp_memory_.data); }
  abi::CqHeader& cq_header() const { return *reinterpret_cast<abi::CqHeader*>(cq_memory_.data); }
  void WriteScatter(std::byte* to, uint64_t offset, uint32_t length) const;

  Program& program_;
  const Shape shape_;
  const uint32_t handle_ = program_.TakeHandle();
  const abi::QpLayout layout_{QpType::kRc, {shape_.sends, shape_.receives, 1, 1, 0}};
  const abi::CqLayout cq_layout_{shape_.sends + shape_.receives};
  const SharedMemory qp_memory_ = NewMemory(layout_.size_bytes());
  const SharedMemory cq_memory_ = NewMemory(cq_layout_.size_bytes());
  abi::WorkRingWriter<abi::SendWqe> sends_;
  abi::WorkRingWriter<abi::ReceiveWqe> receives_;
  abi::CompletionRingReader completions_;
  VirtualKey key_{};
  VirtualQpn qpn_{};
  int error_ = 0;
};

}  // namespace freeflow::sim
