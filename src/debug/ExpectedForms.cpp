// Indexes the expected strings, and lays the expected tensors of a sequence out as the model does.
#include "debug/ExpectedForms.h"

#include "session/Sequences.h"
#include "session/Strides.h"
#include "support/Text.h"

namespace tencast::debug {
namespace {

/// Replaces the form's tensors among `expected` by one flat tensor.
Error flattenExpected(const Workload &workload, const PortForm &form,
                      std::vector<NamedTensor> &expected) {
  TENCAST_TRY(Tensors outputs,
              driver::interpret(workload.source, workload.importOptions, workload.inputs));
  const std::vector<Placeholder> &ports = workload.signature.outputs;
  size_t first = std::ranges::find(ports, form.name, &Placeholder::name) - ports.begin();
  TENCAST_TRY(HostTensor flat, outputs[first].copy());
  TENCAST_TRY(HostTensor layout, outputs[first + 1].copy());
  int64_t width = getInfo(flat.type).bytes;
  for (int64_t index = 0; index < layout.shape[0]; ++index) {
    auto given = std::ranges::find(expected, form.getElementName(index), &NamedTensor::name);
    if (given == expected.end())
      continue;
    const HostTensor &tensor = given->tensor;
    LayoutRow row(reinterpret_cast<const int64_t *>(layout.data.get()) + index * layout.shape[1]);
    if (tensor.type != flat.type || !std::ranges::equal(tensor.shape, row.shape))
      return makeError("--expected: '{0}' is {1} [{2}], but the model gives {3} [{4}]", given->name,
                       getInfo(tensor.type).name, llvm::iterator_range(tensor.shape),
                       getInfo(flat.type).name,
                       llvm::make_range(row.shape.begin(), row.shape.end()));
    session::Strides strides;
    for (int64_t stride : row.strides)
      strides.push_back(stride * width);
    session::copyStrided(flat.type, tensor.shape, tensor.data.get(),
                         session::getByteStrides(flat.type, tensor.shape),
                         flat.data.get() + row.offset * width, strides);
    expected.erase(given);
  }
  expected.push_back({form.name, flat});
  return Error::success();
}

} // namespace

Expected<std::vector<NamedTensor>> lowerExpected(const Workload &workload,
                                                 std::vector<NamedTensor> expected) {
  std::vector<std::string> strings = workload.forms.strings;
  for (NamedTensor &output : expected) {
    if (std::exchange(output.isText, false)) {
      TENCAST_TRY(output.tensor, indexText(output.tensor, strings));
    }
  }
  for (const PortForm &form : workload.forms.outputs) {
    auto isElement = [&](const NamedTensor &output) {
      return output.name != form.name && session::isFeedOf(form, output.name);
    };
    if (form.kind == PortForm::Kind::Maps)
      std::erase_if(expected,
                    [&](const auto &output) { return output.name == form.getKeysName(); });
    if (llvm::any_of(expected, isElement))
      TENCAST_CHECK(flattenExpected(workload, form, expected));
  }
  return expected;
}

} // namespace tencast::debug
