#include "ffl/interpose/fork_handlers.h"

#include <pthread.h>

#include "ffl/cm/channel_file.h"
#include "ffl/device/queues.h"
#include "ffl/device/unused_notice.h"
#include "ffl/interpose/fork_calls.h"
#include "ffl/memory/files/kept_files.h"
#include "ffl/memory/files/mapped_file.h"
#include "ffl/memory/fork/fork_copy.h"
#include "ffl/memory/relay/relayed_range.h"
#include "ffl/memory/tidying.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/heap.h"
#include "ffl/uverbs/device_file.h"

namespace freeflow::ffl {

void ResetLibraryInChild() {
  RestartHeapInChild();
  SeparateMemoryInChild();
  DisownDescriptorsInChild();
  DisownDevicesInChild();
  ForgetUseInChild();
  direct::DirectContext::ForgetInChild();
  DisownCmChannelsInChild();
  ResetKeptFilesInChild();
  ResetMappedFilesInChild();
  ResetForkCallsInChild();
  ResetTidyingInChild();
  ForgetRelayedInChild();
  queue_pairs.ResetLockInChild();
  completion_queues.ResetLockInChild();
  shared_queues.ResetLockInChild();
  address_handles.ResetLockInChild();
}

void InstallForkHandlers() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    pthread_atfork(PrepareMemoryForFork, ResumeMemoryInParent, ResetLibraryInChild);
  });
}

}  // namespace freeflow::ffl
