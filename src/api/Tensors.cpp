// Tensors for the command line: read, written, shown and made up.
#include "api/Convert.h"
#include "bundle/Names.h"
#include "bundle/Placeholders.h"
#include "import/onnx/TensorFile.h"
#include "session/InputFiles.h"
#include "session/Sequences.h"
#include "session/Session.h"
#include "support/Literal.h"
#include "support/Npy.h"
#include "support/Samples.h"
#include "support/Text.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::api {
namespace {

Expected<NamedTensor> readOnnxTensor(llvm::StringRef path) {
  TENCAST_TRY(auto buffer, readFile(path));
  Expected<NamedTensor> tensor = onnx::readTensor({std::move(buffer), path.str()});
  if (!tensor)
    return withContext(path, tensor.takeError());
  return tensor;
}

std::vector<Tensor> fromNamed(std::vector<NamedTensor> arrays) {
  std::vector<Tensor> tensors;
  for (NamedTensor &array : arrays) {
    tensors.push_back(toTensor(std::move(array.name), std::move(array.tensor), array.isComplex));
    if (array.isRaw || array.isText)
      tensors.back().type = array.isText ? textType : rawByte;
  }
  return tensors;
}

} // namespace

std::vector<NamedTensor> toNamed(std::vector<Tensor> tensors) {
  std::vector<NamedTensor> named;
  for (Tensor &tensor : tensors) {
    bool isRaw = tensor.type == rawByte;
    bool isText = tensor.type == textType;
    tensor.type = isRaw || isText ? "uint8" : tensor.type;
    named.push_back({tensor.name, toHostTensor(tensor), isRaw, isText,
                     parseComplexName(tensor.type).has_value()});
  }
  return named;
}

std::vector<std::string> Session::completeInputs(std::vector<Tensor> &tensors) const {
  std::vector<NamedTensor> named = toNamed(tensors);
  check(session::completeInputs(session->getSignature(), named));
  std::vector<std::string> strings = unwrap(session::indexStrings(getForms(), named));
  tensors = fromNamed(std::move(named));
  return strings;
}

std::vector<Tensor> Session::presentOutputs(const std::vector<Tensor> &outputs,
                                            const std::vector<std::string> &strings) const {
  if (!getForms())
    return outputs;
  return fromNamed(unwrap(session::presentOutputs(*getForms(), toNamed(outputs), strings)));
}

void Session::addSampleInputs(std::vector<Tensor> &tensors) const {
  const Signature &signature = session->getSignature();
  DimValues values;
  for (const Dimension &dim : signature.dims)
    if (dim.range.min == dim.range.max)
      values[dim.name] = dim.range.min;

  std::vector<Placeholder> missing;
  for (const Placeholder &input : signature.inputs) {
    auto given = llvm::find_if(tensors, [&](const Tensor &t) { return t.name == input.name; });
    const PortForm *form = getForms() ? findForm(getForms()->inputs, input.name) : nullptr;
    if (given == tensors.end()) {
      if (!form || llvm::none_of(tensors, [&](const Tensor &tensor) {
            return session::isFeedOf(*form, tensor.name);
          }))
        missing.push_back(input);
      continue;
    }
    for (auto [expected, extent] : llvm::zip(input.shape, given->shape))
      if (std::optional<llvm::StringRef> name = bundle::getDimName(expected))
        values.try_emplace(*name, extent);
  }

  // The model's own sizes go together, so they give way to any input that sets one of them.
  const auto &defaults = session->getSummary().defaultDims;
  if (llvm::none_of(defaults, [&](const auto &dim) { return values.contains(dim.first); }))
    for (const auto &[name, size] : defaults)
      values[name] = size;

  for (const Placeholder &input : missing) {
    if (llvm::is_contained(session->getSummary().unranked, input.name))
      check(makeError("input '{0}' has no declared shape; pass one, as in --shape {0}=1x3",
                      input.name));
    llvm::SmallVector<int64_t> shape;
    for (const Expr &extent : input.shape) {
      std::optional<llvm::StringRef> name = bundle::getDimName(extent);
      if (name && !values.contains(*name))
        check(makeError("input '{0}' has the free dimension '{1}'; pass {2}, or give the "
                        "input with --input",
                        input.name, *name, bundle::formatDimFlag(*name, "N")));
      shape.push_back(name ? values[*name] : extent.getConstantTerm());
    }
    tensors.push_back(toTensor(input.name, unwrap(makeSample(input.type, shape, tensors.size())),
                               isComplexPort(getForms(), /*isInput=*/true, input.name)));
  }
}

std::vector<Tensor> readTensors(const std::string &path) {
  if (path.ends_with(".pb")) {
    NamedTensor read = unwrap(readOnnxTensor(path));
    return {toTensor(std::move(read.name), std::move(read.tensor))};
  }
  return fromNamed(unwrap(readArrays(path)));
}

void resolveType(Tensor &tensor, std::string_view expected) {
  std::optional<ElementType> type = parseElementType(expected);
  if (tensor.type == rawByte && type && session::isSavedAsBytes(*type))
    tensor.type = getInfo(*type).name;
}

void writeTensors(const std::string &path, const std::vector<Tensor> &tensors) {
  std::vector<NamedTensor> arrays;
  llvm::StringSet<> names; // A model may list one output twice.
  for (NamedTensor &array : toNamed(tensors))
    if (names.insert(array.name).second)
      arrays.push_back(std::move(array));
  check(writeArrays(path, arrays));
}

std::string formatTensor(const Tensor &tensor) {
  constexpr int64_t shown = 10;
  NamedTensor named = toNamed({tensor}).front();
  const HostTensor &host = named.tensor;
  std::vector<llvm::StringRef> strings;
  if (named.isText)
    strings = listStrings(host);
  int64_t count =
      named.isText ? std::ssize(strings) : host.getElementCount() / (named.isComplex ? 2 : 1);
  std::string line = llvm::formatv(
      "{0}: {1} [{2}]", tensor.name,
      named.isText ? llvm::StringRef("string") : getTypeName(host.type, named.isComplex),
      llvm::iterator_range(llvm::ArrayRef(host.shape).drop_back(named.isText || named.isComplex)));
  for (int64_t i = 0; i < std::min(shown, count); ++i)
    line += " " + (named.isText      ? quoteString(strings[i])
                   : named.isComplex ? formatPair(host, i)
                                     : formatElement(host, i));
  return count > shown ? line + " ..." : line;
}

} // namespace tencast::api
