// Shared by `run`, `bench` and the debugging commands.
#include "session/InputFiles.h"

#include "session/Sequences.h"
#include "support/Literal.h"
#include "support/Text.h"

namespace tencast::session {
namespace {

bool takesStrings(const PortForms &forms, const std::string &name) {
  return llvm::any_of(forms.inputs, [&](const PortForm &form) {
    return (form.holdsStrings && isFeedOf(form, name)) ||
           (form.hasStringKeys && name == form.getKeysName());
  });
}

/// It leaves alone what the model will refuse.
Error sortByKeys(HostTensor &keys, HostTensor &values) {
  if (keys.shape.size() != 1 || keys.shape != values.shape)
    return Error::success();
  auto order = llvm::to_vector(llvm::seq(keys.shape.front()));
  std::ranges::sort(order, {}, [&](int64_t index) {
    return keys.type == ElementType::Int64
               ? reinterpret_cast<const int64_t *>(keys.data.get())[index]
               : int64_t(loadNumber(keys, index));
  });
  for (HostTensor *column : {&keys, &values}) {
    TENCAST_TRY(HostTensor sorted, HostTensor::allocate(column->type, column->shape));
    int64_t width = getInfo(column->type).bytes;
    for (auto [to, from] : llvm::enumerate(order))
      std::copy_n(column->data.get() + from * width, width, sorted.data.get() + to * width);
    *column = sorted;
  }
  return Error::success();
}

Expected<NamedTensor> presentKeys(const PortForm &form, llvm::ArrayRef<std::string> strings) {
  if (!form.hasStringKeys) {
    TENCAST_TRY(HostTensor keys, HostTensor::allocate(ElementType::Int64, std::ssize(form.keys)));
    llvm::copy(form.keys, reinterpret_cast<int64_t *>(keys.data.get()));
    return NamedTensor{form.getKeysName(), keys};
  }
  llvm::SmallVector<llvm::StringRef> labels;
  for (int64_t key : form.keys)
    labels.emplace_back(strings[key]);
  TENCAST_TRY(HostTensor text, makeText(labels, std::ssize(labels)));
  return NamedTensor{.name = form.getKeysName(), .tensor = text, .isText = true};
}

} // namespace

Error completeInputs(const Signature &signature, std::vector<NamedTensor> &given) {
  for (NamedTensor &input : given) {
    if (input.name.empty() && signature.inputs.size() != 1)
      return makeError("the model has {0} inputs; say which a file is, as in --input NAME=FILE",
                       signature.inputs.size());
    if (input.name.empty())
      input.name = signature.inputs.front().name;
    auto port = std::ranges::find(signature.inputs, input.name, &Placeholder::name);
    if (input.isRaw && port != signature.inputs.end() && isSavedAsBytes(port->type)) {
      input.tensor.type = port->type;
      input.isRaw = false;
    }
  }
  return Error::success();
}

Expected<std::vector<std::string>> indexStrings(const PortForms *forms,
                                                std::vector<NamedTensor> &given) {
  std::vector<std::string> strings = forms ? forms->strings : std::vector<std::string>();
  for (NamedTensor &input : given) {
    if (input.isText != (forms && takesStrings(*forms, input.name)))
      return input.isText ? makeError("input '{0}' has the type string, but the model has no such "
                                      "input of strings",
                                      input.name)
                          : makeError("input '{0}' has the type {1}, but strings are expected",
                                      input.name, getInfo(input.tensor.type).name);
    if (std::exchange(input.isText, false)) {
      TENCAST_TRY(input.tensor, indexText(input.tensor, strings));
    }
  }
  if (!forms)
    return strings;
  for (const PortForm &form : forms->inputs) {
    auto keys = std::ranges::find(given, form.getKeysName(), &NamedTensor::name);
    auto values = std::ranges::find(given, form.name, &NamedTensor::name);
    if (form.kind == PortForm::Kind::Map && keys != given.end() && values != given.end())
      TENCAST_CHECK(sortByKeys(keys->tensor, values->tensor));
  }
  return strings;
}

Expected<std::vector<NamedTensor>> presentOutputs(const PortForms &forms,
                                                  llvm::ArrayRef<NamedTensor> outputs,
                                                  llvm::ArrayRef<std::string> strings) {
  std::vector<NamedTensor> results;
  while (!outputs.empty()) {
    std::vector<NamedTensor> own{outputs.consume_front()};
    const PortForm *declared = findForm(forms.outputs, own.front().name);
    PortForm form = declared ? *declared : PortForm{own.front().name};
    if (form.kind == PortForm::Kind::Sequence) {
      TENCAST_TRY(auto tensors, splitSequence(own.front().tensor, outputs.consume_front().tensor));
      own.clear();
      for (const HostTensor &tensor : tensors)
        own.push_back({form.getElementName(std::ssize(own)), tensor});
    }
    if (form.isOptional && *outputs.consume_front().tensor.data == 0)
      continue;
    for (NamedTensor &named : own) {
      named.isText = form.holdsStrings;
      if (named.isText) {
        TENCAST_TRY(named.tensor, spellIndices(named.tensor, strings));
      }
    }
    if (form.kind == PortForm::Kind::Maps) {
      TENCAST_TRY(own.emplace_back(), presentKeys(form, strings));
    }
    llvm::append_range(results, own);
  }
  return results;
}

} // namespace tencast::session
