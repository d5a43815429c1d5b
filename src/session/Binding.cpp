// Validates inputs. This runs at every call, so it allocates only to report an error.
#include "session/Binding.h"

#include "bundle/Placeholders.h"
#include "session/Strides.h"
#include "support/ClassifiedError.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::session {
namespace {

using llvm::StringRef;

constexpr int64_t unbound = -1;

Error makeShapeError(const Placeholder &input, const Feed &feed, const llvm::Twine &detail = "") {
  return makeError("input '{0}' has the shape [{1}], but {2} is expected{3}", input.name,
                   llvm::make_range(feed.shape.begin(), feed.shape.end()),
                   bundle::formatShape(input.shape), detail.str());
}

std::string nameAxis(const Placeholder &input, int64_t axis) {
  return llvm::formatv("{0}:{1}", input.name, axis);
}

Error bindInput(const Signature &signature, const Placeholder &input, const Feed &feed,
                Dims &dims) {
  if (StringRef(feed.type) != getInfo(input.type).name)
    return makeError("input '{0}' has the type {1}, but {2} is expected", input.name,
                     StringRef(feed.type), getInfo(input.type).name);
  if (feed.shape.size() != input.shape.size())
    return makeShapeError(input, feed);

  for (auto [expected, extent] : llvm::zip(input.shape, feed.shape)) {
    std::optional<StringRef> name = bundle::getDimName(expected);
    bool mayBeShorter = input.length != Length::Whole && &expected == input.shape.data();
    if (!name && (mayBeShorter ? expected.asConstant() < extent : expected.asConstant() != extent))
      return makeShapeError(input, feed, mayBeShorter ? " at most" : "");
    for (auto [dim, value] : llvm::zip(signature.dims, dims)) {
      if (name != dim.name)
        continue;
      if (value != unbound && value != extent)
        return makeShapeError(input, feed,
                              ", and '" + *name + "' is already " + llvm::Twine(value));
      value = extent;
    }
  }
  return Error::success();
}

} // namespace

Expected<Binding> bindInputs(const Signature &signature, llvm::ArrayRef<Feed> feeds) {
  const std::vector<Placeholder> &inputs = signature.inputs;
  Binding binding;
  binding.inputs.assign(inputs.size(), nullptr);
  binding.dims.assign(signature.dims.size(), unbound);

  for (const Feed &feed : feeds) {
    // Feeds mostly come in the inputs' order, and a JAX function may have thousands.
    auto input = inputs.begin() + std::min(&feed - feeds.data(), std::ssize(inputs));
    if (input == inputs.end() || input->name != feed.name)
      input = llvm::find_if(inputs, [&](const auto &input) { return input.name == feed.name; });
    if (input == inputs.end())
      return withKind(feeds.size() > inputs.size() ? ErrorKind::BadArgument
                                                   : ErrorKind::MissingInput,
                      makeError("the model has no input '{0}'; its inputs are {1}",
                                StringRef(feed.name), listNames(inputs)));
    if (std::exchange(binding.inputs[input - inputs.begin()], &feed))
      return makeError("input '{0}' is given twice", input->name);
  }
  for (auto [input, feed] : llvm::zip(inputs, binding.inputs)) {
    if (!feed)
      return withKind(ErrorKind::MissingInput,
                      makeError("input '{0}' is missing: {1} {2} is expected", input.name,
                                getInfo(input.type).name, bundle::formatShape(input.shape)));
    if (Error error = bindInput(signature, input, *feed, binding.dims))
      return withKind(ErrorKind::BadArgument, std::move(error));
  }
  return binding;
}

Dims findDivergentAxes(const Signature &signature, llvm::ArrayRef<Feed> feeds,
                       const ImportOptions &importOptions) {
  Dims axes;
  DimValues values;
  for (auto [index, input] : llvm::enumerate(signature.inputs)) {
    const Feed *feed =
        llvm::find_if(feeds, [&](const Feed &feed) { return feed.name == input.name; });
    if (feed == feeds.end() || feed->shape.size() != input.shape.size() ||
        StringRef(feed->type) != getInfo(input.type).name)
      return {};
    for (auto [axis, expected, extent] : llvm::enumerate(input.shape, feed->shape)) {
      std::optional<StringRef> name = bundle::getDimName(expected);
      if (name && !importOptions.dims.contains(name->str()) &&
          values.try_emplace(*name, extent).first->second != extent)
        axes.append({static_cast<int64_t>(index), static_cast<int64_t>(axis)});
    }
  }
  return axes;
}

ImportOptions separateAxes(ImportOptions importOptions, const Signature &signature,
                           const Dims &axes) {
  for (size_t i = 0; i < axes.size(); i += 2)
    importOptions.dims[nameAxis(signature.inputs[axes[i]], axes[i + 1])] = Dimension().range;
  return importOptions;
}

ImportOptions freeAxes(ImportOptions importOptions, const Signature &signature,
                       llvm::ArrayRef<size_t> inputs) {
  for (size_t index : inputs)
    for (auto [axis, extent] : llvm::enumerate(signature.inputs[index].shape))
      if (std::optional<StringRef> name = bundle::getDimName(extent);
          name && !importOptions.dims.contains(name->str()))
        importOptions.dims[nameAxis(signature.inputs[index], int64_t(axis))] = {0,
                                                                                Expr::unboundedDim};
  return importOptions;
}

HostTensor borrow(const Feed &feed) {
  return {parseElementType(feed.type).value_or(ElementType::UInt8),
          {feed.shape.begin(), feed.shape.end()},
          {static_cast<char *>(const_cast<void *>(feed.data)), [](char *) {}}};
}

Expected<HostTensor> copyFeed(const Feed &feed) {
  HostTensor source = borrow(feed);
  TENCAST_TRY(HostTensor copy, HostTensor::allocate(source.type, source.shape));
  copyStrided(copy.type, feed, copy.data.get(), getByteStrides(copy.type, copy.shape));
  return copy;
}

std::string formatDims(const Signature &signature, const Dims &dims) {
  llvm::SmallVector<std::string> parts;
  for (auto [dim, value] : llvm::zip(signature.dims, dims))
    parts.push_back(dim.name + "=" + std::to_string(value));
  return llvm::join(parts, ", ");
}

} // namespace tencast::session
