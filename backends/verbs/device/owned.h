// Ownership of verbs objects.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>

namespace freeflow::verbs {

struct Destroy {
  int operator()(ibv_context* context) const { return ibv_close_device(context); }
  int operator()(ibv_comp_channel* channel) const { return ibv_destroy_comp_channel(channel); }
  int operator()(ibv_pd* pd) const { return ibv_dealloc_pd(pd); }
  int operator()(ibv_mr* region) const { return ibv_dereg_mr(region); }
  int operator()(ibv_mw* window) const { return ibv_dealloc_mw(window); }
  int operator()(ibv_cq* cq) const { return ibv_destroy_cq(cq); }
  int operator()(ibv_srq* srq) const { return ibv_destroy_srq(srq); }
  int operator()(ibv_qp* qp) const { return ibv_destroy_qp(qp); }
  int operator()(ibv_ah* address) const { return ibv_destroy_ah(address); }
};

template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

// After a verb has returned null. Some providers leave errno as it was.
inline int LastError() { return errno != 0 ? errno : ENOMEM; }

}  // namespace freeflow::verbs
