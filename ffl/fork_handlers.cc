#include "ffl/fork_handlers.h"

#include <pthread.h>

#include "ffl/cm/channel_file.h"
#include "ffl/device_file.h"
#include "ffl/memory/fork_copy.h"
#include "ffl/memory/kept_files.h"
#include "ffl/queues.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/heap.h"

namespace freeflow::ffl {
namespace {

// A child cannot use its parent's contexts, but can open its own.
void InChild() {
  RestartHeapInChild();
  SeparateMemoryInChild();
  DisownDescriptorsInChild();
  DisownDevicesInChild();
  DisownCmChannelsInChild();
  ResetKeptFilesInChild();
  queue_pairs.ResetLockInChild();
  completion_queues.ResetLockInChild();
  shared_queues.ResetLockInChild();
  address_handles.ResetLockInChild();
}

}  // namespace

void InstallForkHandlers() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(PrepareMemoryForFork, ResumeMemoryInParent, InChild); });
}

}  // namespace freeflow::ffl
