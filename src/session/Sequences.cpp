// Stacks, pads and splits lists of tensors.
#include "session/Sequences.h"

#include "bundle/Placeholders.h"
#include "session/Binding.h"
#include "session/OutputMemory.h"
#include "session/Strides.h"
#include "support/ClassifiedError.h"

namespace tencast::session {
namespace {

// A short list whose tensors differ much, as the levels of an image pyramid do, mostly keeps its
// length. Code for that length then costs less than the padding would at each call.
constexpr int64_t maxUnstackedLength = 16;
constexpr int64_t maxPaddingFactor = 2;
constexpr int64_t harmlessPaddingBytes = 64 << 10;

std::optional<int64_t> findElementIndex(const PortForm &form, llvm::StringRef name) {
  int64_t index = 0;
  if (!name.consume_front(form.name) || !name.consume_front("[") || !name.consume_back("]") ||
      name.getAsInteger(10, index))
    return std::nullopt;
  return index;
}

/// Arranges one sequence.
class SequenceArranger {
public:
  SequenceArranger(const PortForm &form, const Placeholder &declared, const ImportOptions &options,
                   ArrangedFeeds &result)
      : form(form), declared(declared), options(options), result(result) {}

  Error arrange(llvm::ArrayRef<Feed> given, Stacking stacking) {
    // The user has fixed the stack's shape.
    if (options.inputShapes.contains(form.name))
      stacking = Stacking::Always;
    if (given.size() == 1 && given.front().name == form.name)
      return takeStack(given.front(), stacking);
    TENCAST_CHECK(orderElements(given));
    bool isOnHost = llvm::none_of(elements, std::mem_fn(&Feed::isOnDevice));
    bool hasOneRank = llvm::all_equal(
        llvm::map_range(elements, [](const Feed &element) { return element.shape.size(); }));
    if (hasOneRank)
      measureBox();
    if (stacking == Stacking::Always) {
      if (!isOnHost)
        return refuse("on the host; copy them there");
      if (!hasOneRank || llvm::is_contained(isRagged, true))
        return refuse("of one shape; a session on the model itself takes any");
      return stack(/*freesExtents=*/false);
    }
    if (stacking == Stacking::WhereItPays && isOnHost && hasOneRank && !isPaddingWasteful())
      return stack(/*freesExtents=*/true);
    result.ranks[form.name] = PortForm::listed;
    for (const Feed &element : elements) {
      result.ranks[std::string(element.name)] = std::ssize(element.shape);
      result.feeds.push_back(element);
    }
    return Error::success();
  }

private:
  Error refuse(llvm::StringRef how) const {
    return makeError("input '{0}' was compiled as one stack, {1}, so its tensors must be {2}",
                     form.name, bundle::formatShape(declared.shape), how);
  }

  Error takeStack(const Feed &whole, Stacking stacking) {
    bool isEmptyList = whole.shape.size() == 1 && whole.shape.front() == 0;
    if (isEmptyList && stacking != Stacking::Always) {
      result.ranks[form.name] = PortForm::listed;
      return checkExtent(0, 0);
    }
    if (isEmptyList) {
      Dims shape{0};
      for (const Expr &extent : llvm::drop_begin(declared.shape))
        shape.push_back(extent.getRange().min);
      return addTensor(form.name, declared.type, shape).takeError();
    }
    result.ranks[form.name] = std::ssize(whole.shape);
    result.feeds.push_back(whole);
    return Error::success();
  }

  Error orderElements(llvm::ArrayRef<Feed> given) {
    elements.resize(given.size());
    for (const Feed &feed : given) {
      int64_t index = findElementIndex(form, feed.name).value_or(-1);
      if (index < 0 || index >= std::ssize(given) || !elements[index].name.empty())
        return makeError("input '{0}' is a sequence; give it as one stack, or as '{1}', '{2}' and "
                         "so on, each once",
                         form.name, form.getElementName(0), form.getElementName(1));
      if (llvm::StringRef(feed.type) != getInfo(declared.type).name)
        return makeError("input '{0}' has the type {1}, but {2} is expected", feed.name, feed.type,
                         getInfo(declared.type).name);
      if (feed.shape.size() + 1 == form.dimNames.size())
        for (auto [axis, extent] : llvm::enumerate(feed.shape))
          TENCAST_CHECK(checkExtent(axis + 1, extent));
      elements[index] = feed;
    }
    return checkExtent(0, std::ssize(elements));
  }

  /// `axis` is one of the stack's.
  Error checkExtent(size_t axis, int64_t extent) const {
    auto limit =
        axis < form.dimNames.size() ? options.dims.find(form.dimNames[axis]) : options.dims.end();
    if (limit == options.dims.end())
      return Error::success();
    return checkRange({limit->first, limit->second}, extent);
  }

  void measureBox() {
    box.assign(elements.front().shape.begin(), elements.front().shape.end());
    isRagged.assign(box.size(), false);
    for (const Feed &element : elements) {
      for (auto [most, differs, extent] : llvm::zip_equal(box, isRagged, element.shape)) {
        differs |= extent != most;
        most = std::max(most, extent);
      }
    }
  }

  bool isPaddingWasteful() const {
    auto countBytes = [&](llvm::ArrayRef<int64_t> shape) {
      double bytes = getInfo(declared.type).bytes;
      for (int64_t extent : shape)
        bytes *= double(extent);
      return bytes;
    };
    double needed = 0;
    for (const Feed &element : elements)
      needed += countBytes({element.shape.data(), element.shape.size()});
    return std::ssize(elements) <= maxUnstackedLength &&
           countBytes(box) * double(elements.size()) >
               maxPaddingFactor * needed + harmlessPaddingBytes;
  }

  /// With `freesExtents`, the tensors need not have the extents that the model declares.
  Error stack(bool freesExtents) {
    Dims shape{std::ssize(elements)};
    llvm::append_range(shape, box);
    TENCAST_TRY(HostTensor boxes, addTensor(form.name, declared.type, shape));
    if (llvm::is_contained(isRagged, true))
      std::fill_n(boxes.data.get(), boxes.getByteSize(), 0);
    Strides strides = getByteStrides(declared.type, box);
    int64_t step = boxes.getByteSize() / std::ssize(elements);
    for (auto [index, element] : llvm::enumerate(elements))
      copyStrided(declared.type, element, boxes.data.get() + index * step, strides);
    result.hasNewStacks = true;

    for (auto [axis, most] : llvm::enumerate(box)) {
      bool contradicts = freesExtents && declared.shape.size() == shape.size() &&
                         declared.shape[axis + 1].asConstant().value_or(most) != most;
      if (!isRagged[axis] && !contradicts)
        continue;
      TENCAST_TRY(HostTensor column,
                  addTensor(form.getExtentsName(int64_t(axis)), ElementType::Int64, shape.front()));
      for (auto [index, element] : llvm::enumerate(elements))
        reinterpret_cast<int64_t *>(column.data.get())[index] = element.shape[axis];
    }
    return Error::success();
  }

  /// Feeds a new tensor, which the caller fills.
  Expected<HostTensor> addTensor(const std::string &name, ElementType type,
                                 llvm::ArrayRef<int64_t> shape) {
    TENCAST_TRY(HostTensor tensor, OutputMemory::get()->allocate(type, shape));
    const auto &[keptName, kept] = result.made.emplace_front(name, tensor);
    result.feeds.push_back({keptName, getInfo(type).name, kept.shape, kept.data.get()});
    result.ranks[name] = std::ssize(shape);
    return tensor;
  }

  const PortForm &form;
  const Placeholder &declared;
  const ImportOptions &options;
  ArrangedFeeds &result;
  std::vector<Feed> elements;
  Dims box; ///< The largest extent along each axis.
  llvm::SmallVector<bool> isRagged;
};

bool isSequence(const PortForm &form) { return form.kind == PortForm::Kind::Sequence; }

} // namespace

bool takesSequences(const PortForms *forms) {
  return forms && llvm::any_of(forms->inputs, isSequence);
}

bool needsArranging(const PortForms *forms) {
  return takesSequences(forms) ||
         (forms && llvm::any_of(forms->inputs, std::mem_fn(&PortForm::isOptional)));
}

bool isFeedOf(const PortForm &form, std::string_view name) {
  return name == form.name || (isSequence(form) && findElementIndex(form, name));
}

Expected<ArrangedFeeds> arrangeFeeds(const PortForms &forms, const Signature &signature,
                                     const ImportOptions &options, llvm::ArrayRef<Feed> feeds,
                                     Stacking stacking) {
  ArrangedFeeds result{.feeds = feeds};
  for (const PortForm &form : forms.inputs) {
    auto declared = std::ranges::find(signature.inputs, form.name, &Placeholder::name);
    if (declared == signature.inputs.end() || (!form.isOptional && !isSequence(form)))
      continue;
    auto isOwn = [&](const Feed &feed) { return isFeedOf(form, feed.name); };
    std::vector<Feed> own;
    llvm::copy_if(feeds, std::back_inserter(own), isOwn);
    if (own.empty() && !form.isOptional)
      return withKind(ErrorKind::MissingInput,
                      makeError("input '{0}' is missing: a sequence is expected", form.name));
    if (own.empty() && stacking == Stacking::Always)
      return withKind(
          ErrorKind::MissingInput,
          makeError("input '{0}' is missing: a bundle takes an optional only with an element; a "
                    "session on the model itself takes one without",
                    form.name));
    if (own.empty()) {
      result.ranks[form.name] = PortForm::absent;
    } else if (isSequence(form)) {
      std::erase_if(result.feeds, isOwn);
      TENCAST_CHECK(
          withKind(ErrorKind::BadArgument,
                   SequenceArranger(form, *declared, options, result).arrange(own, stacking)));
    }
  }
  return result;
}

Expected<std::vector<HostTensor>> splitSequence(const HostTensor &values,
                                                const HostTensor &layout) {
  std::vector<HostTensor> tensors;
  for (int64_t index = 0; index < layout.shape[0]; ++index) {
    LayoutRow row(reinterpret_cast<const int64_t *>(layout.data.get()) + index * layout.shape[1]);
    TENCAST_TRY(tensors.emplace_back(),
                HostTensor::gather(values.type, {row.shape.data(), row.shape.size()},
                                   {row.strides.data(), row.strides.size()},
                                   values.data.get() + row.offset * getInfo(values.type).bytes));
  }
  return tensors;
}

} // namespace tencast::session
