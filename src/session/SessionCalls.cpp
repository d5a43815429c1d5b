// Takes each call of a session to the variant that can serve it.
#include "expr/Variables.h"
#include "session/Destinations.h"
#include "session/Sequences.h"
#include "session/Session.h"
#include "support/ClassifiedError.h"
#include "support/Interruption.h"
#include "support/Job.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace tencast::session {
namespace {

/// What a specialized variant fixes: the first element of its key.
enum Specialization : uint8_t { GiveRanks, SeparateAxes, BeCareful, NarrowDims, FixValues };

} // namespace

Request Session::makeRequest() {
  return {.seed = nextSeed.fetch_add(1, std::memory_order_relaxed),
          .mayReplay = true,
          .callbacks = callbacks ? &callbacks : nullptr,
          .flushesDenormals = options.flushesDenormals};
}

Session::Outputs Session::runCode(Executable &code, const Binding &binding,
                                  const Request &request) {
  auto call = [&](const ThreadPool &workers) {
    return options.watcher ? options.watcher->run(code, binding, workers, request)
                           : code.run(binding, workers, request);
  };
  return team ? call({OpenMpTeam::parallelFor, &*team}) : call(*SharedThreads::Lease(*threads));
}

Error Session::runAt(const Addresses &addresses) {
  if (declared.code && declared.code->takesAddresses()) {
    Request request = makeRequest();
    request.addresses = &addresses;
    return runCode(*declared.code, {}, request).takeError();
  }
  std::vector<Dims> shapes;
  shapes.reserve(addresses.inputs.size());
  std::vector<Feed> feeds;
  for (auto [input, data] : llvm::zip_equal(visibleSignature.inputs, addresses.inputs)) {
    shapes.push_back(llvm::map_to_vector<6>(input.shape, std::mem_fn(&Expr::getConstantTerm)));
    feeds.push_back({input.name, getInfo(input.type).name, shapes.back(), data});
  }
  TENCAST_TRY(std::vector<HostTensor> outputs, run(feeds));
  for (auto [output, data] : llvm::zip_equal(outputs, addresses.outputs))
    std::copy_n(output.data.get(), output.getByteSize(), static_cast<char *>(data));
  return Error::success();
}

Session::Outputs Session::run(llvm::ArrayRef<Feed> feeds, OutputStrides *strides,
                              DeviceQueue *queue, llvm::ArrayRef<Feed> destinations) {
  Request request = makeRequest();
  request.strides = strides;
  request.queue = queue;
  const Signature &signature = declared.signature;
  Destinations chosen;
  if (!destinations.empty())
    chosen = chooseDestinations(signature.outputs, destinations, feeds, /*onDevice=*/queue);
  request.destinations = chosen;
  if (signature.inputs.size() == visibleSignature.inputs.size())
    return runWithFeeds(feeds, request);
  return getVariables()->run(signature, feeds, [&](llvm::ArrayRef<Feed> all) -> Outputs {
    TENCAST_TRY(std::vector<HostTensor> outputs, runWithFeeds(all, request));
    for (auto [port, output] : llvm::zip_equal(signature.outputs, outputs)) {
      if (!queue || !isVariable(port))
        continue;
      Feed onDevice{port.name, getInfo(output.type).name, output.shape, output.data.get()};
      onDevice.isOnDevice = true;
      TENCAST_TRY(output, readFeed(onDevice, request));
    }
    return outputs;
  });
}

Session::Outputs Session::runWithFeeds(llvm::ArrayRef<Feed> feeds, Request request) {
  if (summary.forms && needsArranging(summary.forms.get()))
    return runArranged(feeds, request);
  if (summary.unranked.empty() && feeds.size() <= declared.signature.inputs.size())
    return run(declared, feeds, request);
  return runWithRanks(feeds, request);
}

Session::Outputs Session::runArranged(llvm::ArrayRef<Feed> feeds, Request request) {
  auto arrange = [&](Stacking stacking) {
    return arrangeFeeds(*summary.forms, declared.signature, options.importOptions, feeds, stacking);
  };
  if (!model) {
    TENCAST_TRY(ArrangedFeeds stacked, arrange(Stacking::Always));
    return run(declared, stacked.feeds, request);
  }
  TENCAST_TRY(ArrangedFeeds arranged,
              arrange(avoidsStacks ? Stacking::Never : Stacking::WhereItPays));
  Outputs outputs = runWithRanks(arranged.feeds, request, arranged.ranks);
  if (outputs || !arranged.hasNewStacks || isInterrupted())
    return outputs;
  // Code for a long list takes long to compile, and would refuse the same feeds.
  ErrorReport report = ErrorReport::take(outputs.takeError());
  if (report.kind == ErrorKind::BadArgument || report.kind == ErrorKind::MissingInput)
    return report.toError();
  // Some graphs need to know a sequence's length, or each tensor's own shape.
  TENCAST_TRY(ArrangedFeeds listed, arrange(Stacking::Never));
  TENCAST_TRY(std::vector<HostTensor> results, runWithRanks(listed.feeds, request, listed.ranks));
  avoidsStacks = true;
  return results;
}

Session::Outputs Session::runWithRanks(llvm::ArrayRef<Feed> feeds, Request request,
                                       std::map<std::string, int64_t> ranks) {
  std::vector<std::string> names = summary.unranked;
  for (const Placeholder &input : summary.overridable)
    names.push_back(input.name);
  for (auto [index, name] : llvm::enumerate(names)) {
    const Feed *feed = llvm::find_if(feeds, [&](Feed given) { return given.name == name; });
    if (feed != feeds.end())
      ranks[name] = std::ssize(feed->shape);
    else if (index < summary.unranked.size() && !ranks.contains(name))
      return withKind(ErrorKind::MissingInput, makeError("input '{0}' is missing", name));
  }
  if (ranks.empty())
    return run(declared, feeds, request);
  Dims key{GiveRanks};
  for (const auto &[name, rank] : ranks) {
    key.append({rank, std::ssize(name)});
    llvm::append_range(key, name);
  }
  auto makeRecipe = [&] {
    Recipe recipe{declared.importOptions};
    recipe.importOptions.ranks = ranks;
    return recipe;
  };
  return runSpecialized(declared, key, makeRecipe, feeds, request);
}

Expected<HostTensor> Session::readFeed(const Feed &feed, const Request &request) const {
  return feed.isOnDevice ? copyDeviceFeed(*pool, *request.queue, feed, /*onDevice=*/false)
                         : copyFeed(feed);
}

Session::Outputs Session::runBranch(llvm::ArrayRef<Feed> feeds, Request request) {
  auto isSwitch = [&](const Feed &feed) { return feed.name == cacheSwitch.name; };
  llvm::SmallVector<Feed, 1> given = llvm::filter_to_vector<1>(feeds, isSwitch);
  TENCAST_CHECK(bindInputs({.inputs = {cacheSwitch}}, given).takeError());
  TENCAST_TRY(HostTensor flag, readFeed(given.front(), request));
  return run(branches[*flag.data != 0], withoutNamed(feeds, cacheSwitch.name), request);
}

Session::Outputs Session::run(Variant &variant, llvm::ArrayRef<Feed> feeds, Request request) {
  if (&variant == &declared && !branches.empty())
    return runBranch(feeds, request);
  const Signature &signature = variant.signature;
  Expected<Binding> binding = bindInputs(signature, feeds);
  if (!binding) {
    Dims axes = model ? findDivergentAxes(signature, feeds, variant.importOptions) : Dims();
    if (axes.empty())
      return binding.takeError();
    llvm::consumeError(binding.takeError());
    Dims key{SeparateAxes};
    llvm::append_range(key, axes);
    return runSpecialized(
        variant, key, [&] { return Recipe{separateAxes(variant.importOptions, signature, axes)}; },
        feeds, request);
  }

  auto isOutside = [](const Dimension &dim, int64_t value) { return !contains(dim.range, value); };
  // A range that the user gave is a limit; one that the compiler assumed is not.
  for (auto [dim, value] : llvm::zip(signature.dims, binding->dims))
    if (isOutside(dim, value) && (!model || options.importOptions.dims.contains(dim.name)))
      return withKind(ErrorKind::BadArgument, checkRange(dim, value));
  if (Ranges outside = fixDims(signature, binding->dims, isOutside); !outside.empty())
    return runWithRanges(variant, outside, feeds, request);
  if (!variant.neededInputs.empty())
    return runWithValues(variant, variant.neededInputs, feeds, request);
  if (!variant.code)
    return runWithRanges(variant, narrowForImport(signature, binding->dims, variant.neededDims),
                         feeds, request);

  Outputs outputs = runCode(*variant.code, *binding, request);
  if (!model || !outputs.errorIsA<BrokenSizeAssumption>())
    return outputs;
  if (signature.dims.empty()) {
    std::vector<std::string> sizeInputs = findSizeInputs(signature, *binding);
    if (sizeInputs.empty() || !variant.code->computesSizes())
      return outputs;
    llvm::consumeError(outputs.takeError());
    return runWithValues(variant, sizeInputs, feeds, request);
  }
  Ranges ranges;
  llvm::handleAllErrors(outputs.takeError(), [&](const BrokenSizeAssumption &broken) {
    ranges = fixUnitDims(signature, binding->dims, broken.condition);
  });
  if (!ranges.empty())
    return runWithRanges(variant, ranges, feeds, request);
  ranges = fixDims(signature, binding->dims, nullptr);
  if (variant.importOptions.isCareful)
    return runWithRanges(variant, ranges, feeds, request);
  auto beCareful = [&] {
    Recipe recipe{variant.importOptions, withRanges(variant.importOptions, ranges),
                  "with " + formatDims(signature, binding->dims)};
    recipe.importOptions.isCareful = true;
    return recipe;
  };
  return runSpecialized(variant, {BeCareful}, beCareful, feeds, request);
}

Session::Outputs Session::runSpecialized(Variant &variant, const Dims &key, MakeRecipe makeRecipe,
                                         llvm::ArrayRef<Feed> feeds, Request request) {
  while (true) {
    if (std::shared_ptr<Variant> specialized = variant.specializations->find(key))
      return run(*specialized, feeds, request);
    TENCAST_TRY(Recipe recipe, makeRecipe());
    std::string name = llvm::formatv("{0} {1}", static_cast<void *>(variant.specializations.get()),
                                     llvm::iterator_range(key));
    TENCAST_CHECK(runJob(name, [self = shared_from_this(), siblings = variant.specializations, key,
                                recipe = std::move(recipe)]() mutable {
      // Another call's job may have ended since this call looked.
      return siblings->get(key, [&] { return self->makeVariant(std::move(recipe)); }).takeError();
    }));
  }
}

Session::Outputs Session::runWithValues(Variant &variant, llvm::ArrayRef<std::string> names,
                                        llvm::ArrayRef<Feed> feeds, Request request) {
  Dims key{FixValues};
  std::map<std::string, HostTensor> values;
  for (const std::string &name : names) {
    auto isNamed = [&](const Feed &feed) { return feed.name == name; };
    TENCAST_TRY(HostTensor value, readFeed(*llvm::find_if(feeds, isNamed), request));
    llvm::append_range(key, value.shape);
    llvm::append_range(key, llvm::StringRef(value.data.get(), value.getByteSize()));
    values[name] = std::move(value);
  }
  return runSpecialized(
      variant, key,
      [&] {
        Recipe recipe{variant.importOptions};
        recipe.importOptions.constants.insert(values.begin(), values.end());
        return recipe;
      },
      withoutNamed(feeds, names), request);
}

Session::Outputs Session::runWithRanges(Variant &variant, const Ranges &ranges,
                                        llvm::ArrayRef<Feed> feeds, Request request) {
  Dims key{NarrowDims};
  std::string fixed;
  for (const Dimension &dim : ranges) {
    key.append({dim.range.min, dim.range.max, std::ssize(dim.name)});
    llvm::append_range(key, dim.name);
    if (dim.range.min == dim.range.max)
      fixed += llvm::formatv("{0}{1}={2}", fixed.empty() ? "with " : ", ", dim.name, dim.range.min);
  }
  Outputs outputs = runSpecialized(
      variant, key, [&] { return Recipe{withRanges(variant.importOptions, ranges)}; }, feeds,
      request);
  if (outputs || fixed.empty())
    return outputs;
  ErrorReport report = ErrorReport::take(outputs.takeError());
  // The graph was accepted for other sizes.
  return ErrorReport{fixed + ": " + report.message,
                     report.kind == ErrorKind::RefusedGraph ? ErrorKind::Other : report.kind}
      .toError();
}

} // namespace tencast::session
