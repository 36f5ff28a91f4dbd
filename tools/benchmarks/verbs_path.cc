// The router's work on a verbs device that costs nothing (counted_writes.h): `verbs_path BATCH`
#include "tests/sim/null_cluster.h"
#include "tools/benchmarks/counted_writes.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  freeflow::test::NullCluster cluster;
  return CountWrites(cluster, std::stoull(argv[1]), 1000);
}
