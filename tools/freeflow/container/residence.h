// What a supervisor holds for its container on the host where it runs now.
#pragma once

#include <filesystem>
#include <memory>

#include "tools/freeflow/container/enrolment.h"
#include "tools/freeflow/container/own_host.h"
#include "tools/freeflow/container/segment_opener.h"

namespace freeflow::cli {

struct Residence {
  ~Residence() {
    std::error_code ignored;
    if (std::filesystem::is_symlink(home, ignored)) std::filesystem::remove(home, ignored);
  }

  std::unique_ptr<Enrolment> enrolment;
  // The folder that the command's environment names. After a migration it is a link.
  std::filesystem::path home;
  bool was_restored = false;  // by CRIU, so this process has namespaces of its own
  SegmentSocket segments;
  OwnHost own_host;
};

}  // namespace freeflow::cli
