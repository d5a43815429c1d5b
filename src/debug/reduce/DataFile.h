// A file of weights beside a model, which only grows, so that many models can share it.
#pragma once

#include "support/HostTensor.h"

#include <map>

namespace tencast::debug {

class DataFile {
public:
  /// Nothing is made until there is a tensor to hold.
  explicit DataFile(std::string path) : path(std::move(path)) {}

  const std::string &getPath() const { return path; }
  /// The offset of a tensor's bytes, which are written the first time.
  Expected<int64_t> add(const HostTensor &tensor);

private:
  std::string path;
  int64_t size = 0;
  /// By the address and size of the data, which each entry keeps from being used again.
  std::map<std::pair<const char *, int64_t>, std::pair<int64_t, HostTensor>> offsets;
};

} // namespace tencast::debug
