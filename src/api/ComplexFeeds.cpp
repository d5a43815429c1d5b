// Adds and drops the last axis.
#include "api/ComplexFeeds.h"

#include "bundle/Placeholders.h"
#include "support/ComplexTypes.h"

namespace tencast::api {
namespace {

/// A session would report these faults too, but of the pairs.
void checkComplexFeed(const Feed &feed, const Placeholder &input) {
  llvm::ArrayRef<Expr> shape = llvm::ArrayRef(input.shape).drop_back();
  auto fits = [](const Expr &expected, int64_t extent) {
    return expected.asConstant().value_or(extent) == extent;
  };
  if (parseComplexName(feed.type) != input.type)
    throw Error(llvm::formatv("input '{0}' has the type {1}, but {2} is expected", input.name,
                              llvm::StringRef(feed.type), getComplexName(input.type)),
                ErrorKind::BadArgument);
  if (feed.shape.size() != shape.size() ||
      (input.length == Length::Whole && !llvm::all_of_zip(shape, feed.shape, fits)))
    throw Error(llvm::formatv("input '{0}' has the shape [{1}], but {2} is expected", input.name,
                              llvm::make_range(feed.shape.begin(), feed.shape.end()),
                              bundle::formatShape(shape)),
                ErrorKind::BadArgument);
}

} // namespace

Feed PairFeeds::split(Feed feed, ElementType part) {
  auto extend = [&](std::span<const int64_t> list, int64_t last) -> std::span<const int64_t> {
    lists.emplace_front(list.begin(), list.end()).push_back(last);
    return lists.front();
  };
  feed.type = getInfo(part).name;
  feed.shape = extend(feed.shape, 2);
  if (!feed.strides.empty())
    feed.strides = extend(feed.strides, getInfo(part).bytes);
  return feed;
}

std::vector<Feed> PairFeeds::splitInputs(std::span<const Feed> feeds, const Signature &signature,
                                         const PortForms &forms) {
  std::vector<Feed> all(feeds.begin(), feeds.end());
  for (Feed &feed : all) {
    auto input = std::ranges::find(signature.inputs, feed.name, &Placeholder::name);
    if (input == signature.inputs.end() || !isComplexPort(&forms, /*isInput=*/true, feed.name))
      continue;
    checkComplexFeed(feed, *input);
    feed = split(feed, input->type);
  }
  return all;
}

std::vector<Feed> PairFeeds::splitDestinations(std::span<const Feed> arrays,
                                               const PortForms &forms) {
  std::vector<Feed> all(arrays.begin(), arrays.end());
  for (Feed &array : all)
    if (std::optional<ElementType> part = parseComplexName(array.type);
        part && isComplexPort(&forms, /*isInput=*/false, array.name))
      array = split(array, *part);
  return all;
}

void joinPairs(std::vector<Tensor> &outputs, OutputStrides *strides, const PortForms &forms) {
  for (auto [index, output] : llvm::enumerate(outputs)) {
    if (!isComplexPort(&forms, /*isInput=*/false, output.name))
      continue;
    output.type = getComplexName(*parseElementType(output.type));
    output.shape.pop_back();
    if (strides && index < strides->size() && !(*strides)[index].empty())
      (*strides)[index].pop_back();
  }
}

} // namespace tencast::api
