// One end of a move (move.h). These are plain data; moves.h acts on them.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/checkpoint.h"
#include "core/device.h"
#include "core/move.h"

namespace freeflow {

// What an object keeps from its earlier life. A new object has the defaults.
struct Inheritance {
  std::optional<VirtualKey> key;
  std::optional<VirtualQpn> qpn;
  abi::QpAttributes attributes{};
};

// A command that makes one object at the target.
struct Preparation {
  Context* context;
  abi::Request request;
  SharedMemory memory;  // with no bytes yet
  Inheritance inheritance;
};

struct Move {
  move::Order order;
  move::Escort* escort = nullptr;
  bool arrives = false;
  move::Stage stage = move::Stage::kNew;
  Time deadline = kNever;
  std::deque<move::Message> inbox;
  std::optional<bool> decision;
  std::optional<std::string> trouble;
  std::vector<Context*> contexts;  // in the checkpoint's order
  std::optional<checkpoint::Checkpoint> state;

  // At the source.
  std::vector<QueuePair*> restless;

  // At the target.
  std::optional<checkpoint::Checkpoint> plan;
  std::deque<Preparation> preparations;
  uint32_t open_steps = 0;
  bool told_prepared = false;
  bool windows_bound = false;
};

}  // namespace freeflow
