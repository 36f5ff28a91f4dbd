#include "ffl/memory/hold/thread_hold.h"

#include <algorithm>

namespace freeflow::ffl {

bool ThreadHold::Prepare() { return PrepareTracer(); }

ThreadHold::ThreadHold(Means means) {
  if (threads_.FindNew().empty()) {
    if (threads_.ok()) method_ = Method::kAlone;
    return;
  }
  threads_.Forget();
  if (HoldByTracer(threads_)) {
    method_ = Method::kTracer;
    return;
  }
  threads_.Forget();
  if (means == Means::kTracerOrSignal && HoldBySignal(threads_)) method_ = Method::kSignal;
}

ThreadHold::~ThreadHold() {
  if (method_ == Method::kTracer) ReleaseFromTracer();
  if (method_ == Method::kSignal) ReleaseFromSignal();
}

bool ThreadHold::AreIoThreadsIdle() const {
  return std::ranges::all_of(threads_.found(), [this](int32_t tid) {
    const ThreadStat thread = threads_.StatOf(tid);
    const bool runs_on = thread.kind == ThreadStat::Kind::kIoWorker ||
                         (thread.kind == ThreadStat::Kind::kIoPoller && method_ == Method::kSignal);
    return !runs_on || thread.asleep;
  });
}

}  // namespace freeflow::ffl
