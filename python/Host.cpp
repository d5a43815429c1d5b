// Their addresses come from Python as integers.
#include "Host.h"

#include "api/Api.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace tencast::python {
namespace {

namespace nb = nanobind;

void makeTeam(OpenMpTeam *self, uintptr_t runRegion, uintptr_t getThreadNumber, int32_t size) {
  *self = {reinterpret_cast<decltype(self->runRegion)>(runRegion),
           reinterpret_cast<decltype(self->getThreadNumber)>(getThreadNumber), size};
}

std::vector<std::string> digestAddresses(const std::vector<uintptr_t> &addresses,
                                         const std::vector<size_t> &sizes, bool mayBePinned,
                                         const OpenMpTeam &team) {
  std::vector<std::string_view> ranges;
  ranges.reserve(addresses.size());
  for (uintptr_t address : addresses)
    ranges.emplace_back(reinterpret_cast<const char *>(address), sizes.at(ranges.size()));
  nb::gil_scoped_release release;
  return api::digestMemory(ranges, mayBePinned, team);
}

} // namespace

void bindHost(nb::module_ &module) {
  nb::class_<OpenMpTeam>(module, "OpenMpTeam")
      .def("__init__", makeTeam)
      .def("serve", [](const OpenMpTeam &self, api::Session &session) { session.runOn(self); });
  module.def("digest_memory", digestAddresses);
}

} // namespace tencast::python
