#include "tests/mlx5/card/objects.h"

#include <sys/eventfd.h>

namespace freeflow::model {

void EventFile::Raise(uint64_t element, uint32_t type) {
  records.push_back({element, type});
  if (descriptor >= 0) eventfd_write(descriptor, 1);
}

uint32_t EventFile::Forget(uint64_t element) {
  std::erase_if(records, [&](const auto& record) { return record.element == element; });
  const auto count = reported.extract(element);
  return count ? count.mapped() : 0;
}

}  // namespace freeflow::model
