// The router's and the provider's work on a ConnectX (counted_writes.h): `mlx5_path BATCH`
#include "backends/mlx5/mlx5.h"
#include "backends/verbs/verbs_nic.h"
#include "tools/benchmarks/counted_writes.h"

int main(int argc, char** argv) {
  namespace verbs = freeflow::verbs;
  const verbs::Choice choice = freeflow::mlx5::Choose(verbs::Survey(), {});
  if (argc != 2 || !choice.config) return 2;
  freeflow::test::Cluster cluster(1, 1, [&](freeflow::soft::Fabric& /*fabric*/, uint32_t /*port*/) {
    return std::move(*verbs::Open(*choice.config));
  });
  cluster.real_time = true;
  return CountWrites(cluster, std::stoull(argv[1]), 100, std::chrono::milliseconds(50));
}
