// Tells the router of the verbs that have failed, for `freeflow status` and the metrics.
#pragma once

#include "core/abi/inquiry.h"
#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {

// Its cause is the last that this thread has given to Warn() or Explain().
void ReportRefusal(abi::Verb verb, int error);

// `run` returns an errno value, or 0.
int RunVerb(abi::Verb verb, auto run) {
  ForgetCause();
  const int error = run();
  if (error != 0) ReportRefusal(verb, error);
  return error;
}

}  // namespace freeflow::ffl
