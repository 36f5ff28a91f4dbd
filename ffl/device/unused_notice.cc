#include "ffl/device/unused_notice.h"

#include <cerrno>

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

std::atomic<bool> has_made_qp = false;
std::atomic<bool> may_have_used_qp = false;

}  // namespace

void NoteUseOf(const Qp& qp) {
  if (qp.qpn == VirtualQpn{}) return;  // its creation has failed
  has_made_qp = true;
  // On a direct path, a peer can read and write without either this library or the router knowing.
  const bool is_direct = qp.context->direct || qp.context->card;
  if (qp.sends.produced() != 0 || (is_direct && qp.was_connected)) may_have_used_qp = true;
}

// At exit, another thread may be anywhere, so this waits for no lock.
void NoteUseOf(Context& context) {
  if (std::unique_lock lock(context.mutex, std::try_to_lock); lock) {
    for (const auto& [handle, qp] : context.qps) NoteUseOf(*qp);
  } else {
    may_have_used_qp = true;
  }
  if (!has_made_qp || may_have_used_qp || context.open_error != 0) return;
  const std::unique_lock inside(context.attachment.gate, std::try_to_lock);
  if (!inside || context.link.TryCall(abi::AskIfReached{}, {}).error != ENODATA)
    may_have_used_qp = true;
}

void SayIfUnused() {
  if (!has_made_qp || may_have_used_qp) return;
  Warn(program_invocation_short_name,
       " made an RDMA QP, but sent and received nothing on it. If it moved data, that went over "
       "TCP or shared memory.");
}

void ForgetUseInChild() { has_made_qp = may_have_used_qp = false; }

}  // namespace freeflow::ffl
