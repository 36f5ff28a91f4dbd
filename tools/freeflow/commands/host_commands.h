// The commands that bring a host up or take one away.
#pragma once

#include "tools/freeflow/host/daemons.h"

namespace freeflow::cli {

struct CertificateOptions {
  std::string token_file;
  std::filesystem::path folder;
  std::vector<std::string> hosts;
};

Result<int> Up(UpOptions options);
Result<int> Down();
// Of each in a router's status that is not up.
void WarnOfCards(const nlohmann::json& status);
Result<int> Forget(const std::string& host);
Result<int> WriteEtcdCertificates(const CertificateOptions& options);

}  // namespace freeflow::cli
