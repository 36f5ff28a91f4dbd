// Binds again, at the target of a migration, the windows that were bound at its source.
//
// Only a QP can bind, and on hardware only one that is ready to send. So a physical QP is connected
// to itself for a moment, before any peer knows of it.
#pragma once

#include <deque>
#include <memory>
#include <utility>
#include <variant>

#include "core/connection/connections.h"
#include "core/device/registry.h"
#include "core/runtime/runtime.h"
#include "core/verbs/contexts.h"

namespace freeflow {

// What is left to do for one context.
struct Rebinding {
  std::deque<std::pair<QueuePair*, std::variant<QpState, const Window*>>> steps;
  ReplyOnce done;
  int error = 0;
};

class WindowRebinder {
 public:
  WindowRebinder(Runtime& runtime, Registry& registry, Connections& connections,
                 Contexts& contexts);

  // The QP that has bound the window or, for type 1, any that could have. Null if there is none.
  QueuePair* FindBinder(const Context& context, const Window& window) const;

  // The context is away, and its QPs are idle. `done` gets the first error, now or later.
  void RebindWindows(Context& context, const ReplyOnce& done);

 private:
  static nic::QpSettings LoopSettings(const QueuePair& qp, QpState state);
  static void Bind(QueuePair& qp, const Window& window);
  void RebindNext(const std::shared_ptr<Rebinding>& job);

  Runtime& runtime_;
  Registry& registry_;
  Connections& connections_;
  Contexts& contexts_;
};

}  // namespace freeflow
