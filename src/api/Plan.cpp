// `tencast plan`.
#include "api/Convert.h"
#include "memory/Table.h"
#include "support/Files.h"

namespace tencast::api {

std::string plan(const std::string &path) {
  Expected<std::string> table = memory::planTable(unwrap(readFile(path))->getBuffer());
  check(withContext(path, table.takeError()));
  return *table;
}

} // namespace tencast::api
