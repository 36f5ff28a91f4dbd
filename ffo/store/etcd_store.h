// The store of a cluster: etcd 3.4 or later.
#pragma once

#include <memory>

#include "ffo/base/names/token.h"
#include "ffo/store/store.h"

namespace freeflow::ffo {

// `urls` are those of its members. It connects when it is first used.
std::unique_ptr<Store> OpenEtcd(std::vector<std::string> urls,
                                std::optional<Token::Credentials> credentials);

}  // namespace freeflow::ffo
