// Allocating memory windows. window_path.h binds them.
#include "core/commands.h"
#include "core/keys.h"
#include "core/window_path.h"

namespace freeflow {
namespace {

void EraseWindow(Context& context, Window& window) {
  Unbind(window);
  --window.pd->users;
  --context.container->usage.windows;
  context.window_by_stem.erase(window.stem);
  context.windows.erase(WindowHandle{window.creation.window});
}

}  // namespace

Verdict Run(const Command& command, const abi::CreateWindow& request) {
  Context& context = command.context;
  Container& container = *context.container;
  Pd* pd = Find(context.pds, request.pd);
  const std::optional<VirtualKey> inherited = command.inheritance.key;
  if (pd == nullptr) return kNoSuchObject;
  if (context.windows.contains(request.window) ||
      (inherited && container.windows.contains(StemOf(*inherited)))) {
    return kHandleTaken;
  }
  if (request.type != WindowType::kType1 && request.type != WindowType::kType2) {
    return Refusal{EINVAL, "no such type of window; use IBV_MW_TYPE_1 or IBV_MW_TYPE_2"};
  }
  if (context.container->usage.windows >= command.shard.limits.windows) {
    return Refusal{ENOMEM, "the container has as many windows as max_mw allows; deallocate some"};
  }

  Window& window = context.windows[request.window];
  window = {request, pd, inherited ? *inherited : NewWindowKey(command.shard, container),
            command.lease};
  container.windows[StemOf(window.key)] = &window;
  ++pd->users;
  ++context.container->usage.windows;
  command.shard.AskNic(nic::CreateWindow{pd->physical, request.type},
                       [command, &window](const nic::ControlResult& result) {
                         if (result.error != 0) {
                           RevokeKey(command.shard, command.context, window);
                           EraseWindow(command.context, window);
                           command.reply(NicRefusal(result.error));
                           return;
                         }
                         window.stem = result.remote_key;
                         command.context.window_by_stem[window.stem] = &window;
                         command.reply({.key = window.key});
                       });
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::DestroyWindow& request) {
  Window* window = Find(command.context.windows, request.window);
  if (window == nullptr) return kNoSuchObject;
  RevokeKey(command.shard, command.context, *window);
  command.shard.AskNic(nic::DestroyWindow{window->stem},
                       [command, window](const nic::ControlResult&) {
                         EraseWindow(command.context, *window);
                         command.reply({});
                       });
  return std::nullopt;
}

}  // namespace freeflow
