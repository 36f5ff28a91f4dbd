// The commands that bring a host up or take one away.
#pragma once

#include "tools/freeflow/daemons.h"

namespace freeflow::cli {

struct CertificateOptions {
  std::string token_file;
  std::filesystem::path folder;
  std::vector<std::string> hosts;
};

os::Result<int> Up(UpOptions options);
os::Result<int> Down();
os::Result<int> Forget(const std::string& host);
os::Result<int> WriteEtcdCertificates(const CertificateOptions& options);

}  // namespace freeflow::cli
