// Says so when a program that has made a QP ends without having used one. Middleware that cannot
// use a device falls back on TCP or shared memory without a word.
#pragma once

#include "ffl/device/context.h"

namespace freeflow::ffl {

// Before a QP goes, by itself or with its context. The caller holds the context's lock.
void NoteUseOf(const Qp& qp);
// Before a context goes, by itself or with its process.
void NoteUseOf(Context& context);

// When the process ends, after NoteUseOf() for its open devices.
void SayIfUnused();
void ForgetUseInChild();

}  // namespace freeflow::ffl
