// The names of tenants, containers and hosts.
#pragma once

#include <string>
#include <string_view>

#include "core/types/ids.h"
#include "core/types/result.h"

namespace freeflow::ffo {

// `kind` is such as "tenant".
Result<> CheckName(std::string_view kind, std::string_view name);

// From a hash of its name, so that hosts agree on it without asking each other.
TenantId TenantIdOf(std::string_view name);

// What the cluster knows a container by, in place of its secret: 32 hexadecimal digits.
std::string PublicIdOf(std::string_view secret);

// For a message: in quotes, cut short, and with nothing in it that a terminal would act on.
std::string Quoted(std::string_view text);

}  // namespace freeflow::ffo
