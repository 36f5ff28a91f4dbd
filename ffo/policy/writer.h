// Writes a policy as a file that reader.h reads back to the same one.
#pragma once

#include <string>

#include "ffo/client/records.h"

namespace freeflow::ffo {

std::string PolicyAsYaml(const records::Policy& policy);
std::string PolicyAsJson(const records::Policy& policy);

// Such as "allow from 10.1.0.0/16 to any".
std::string Describe(const records::Rule& rule);

}  // namespace freeflow::ffo
