// Looks a key up in a map.
#pragma once

namespace freeflow {

// Null if it is not there.
template <typename Map>
typename Map::mapped_type* Find(Map& objects, typename Map::key_type handle) {
  const auto found = objects.find(handle);
  return found == objects.end() ? nullptr : &found->second;
}

}  // namespace freeflow
