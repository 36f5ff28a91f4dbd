#include "ffl/memory/thread_hold.h"

namespace freeflow::ffl {

ThreadHold::ThreadHold() {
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
  if (HoldBySignal(threads_)) method_ = Method::kSignal;
}

ThreadHold::~ThreadHold() {
  if (method_ == Method::kTracer) ReleaseFromTracer();
  if (method_ == Method::kSignal) ReleaseFromSignal();
}

}  // namespace freeflow::ffl
