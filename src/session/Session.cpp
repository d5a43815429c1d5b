// Chooses, loads or compiles the code for each call.
#include "session/Session.h"

#include "driver/Compiler.h"
#include "driver/MergedDecoder.h"
#include "driver/Unheeded.h"
#include "expr/Variables.h"
#include "session/Destinations.h"
#include "session/Materialize.h"
#include "session/Sequences.h"
#include "support/ClassifiedError.h"
#include "support/Interruption.h"
#include "support/Job.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include <random>

namespace tencast::session {
namespace {

/// What a specialized variant fixes: the first element of its key.
enum Specialization : uint8_t { GiveRanks, SeparateAxes, BeCareful, NarrowDims, FixValues };

/// Sharing fewer weights is not worth the time to find out how they lie.
constexpr int64_t minLentBytes = 256 << 10;

std::vector<driver::EntryPoint> getEntryPoints(const importer::Source &source,
                                               llvm::ArrayRef<ImportOptions> entries) {
  std::vector<driver::EntryPoint> points;
  for (auto [index, importOptions] : llvm::enumerate(entries))
    points.push_back(
        {source, importOptions, entries.size() > 1 ? "branch" + std::to_string(index) : ""});
  return points;
}

Expected<importer::Metadata> readMetadata(const driver::ModelFile &model) {
  TENCAST_TRY(importer::Source source, model.getSource());
  return source.frontend->readMetadata(source);
}

} // namespace

Session::Session(SessionOptions options, Device &device)
    : options(std::move(options)), device(device),
      pool(device.sharesHostMemory() ? nullptr : DevicePool::get(device)),
      threads(SharedThreads::get(this->options.threads)),
      nextSeed(uint64_t(std::random_device()()) << 32) {}

Expected<std::shared_ptr<Session>> Session::open(llvm::StringRef path, SessionOptions options,
                                                 Device &device) {
  if (!bundle::isBundlePath(path)) {
    if (bundle::isPartOfBundle(path))
      return makeError("{0}: this is part of a bundle; give its folder or its .json file", path);
    TENCAST_TRY(driver::ModelFile model, driver::ModelFile::open(path, options.acceptsDump));
    return open(std::move(model), std::move(options), device);
  }
  std::shared_ptr<Session> session(new Session(std::move(options), device));
  TENCAST_CHECK(runJob("", [session, path = path.str()] { return session->openBundle(path); }));
  session->visibleSignature = withoutVariables(session->declared.signature);
  return session;
}

Expected<std::shared_ptr<Session>> Session::open(driver::ModelFile model, SessionOptions options,
                                                 Device &device) {
  std::shared_ptr<Session> session(new Session(std::move(options), device));
  session->model.emplace(std::move(model));
  TENCAST_CHECK(runJob("", [session] { return session->openModel(); }));
  session->visibleSignature = withoutVariables(session->declared.signature);
  return session;
}

void Session::adoptDimsIfPresent(const Signature &available) {
  for (const Dimension &dim : available.dims)
    if (auto found = options.dimsIfPresent.find(dim.name); found != options.dimsIfPresent.end())
      options.importOptions.dims.try_emplace(dim.name, found->second, found->second);
}

Error Session::openBundle(llvm::StringRef path) {
  if (!options.importOptions.inputShapes.empty())
    return makeError("{0}: a bundle's shapes were set when it was compiled", path);
  TENCAST_TRY(bundle::Loaded loaded,
              bundle::load(path, options.entry, *SharedThreads::Lease(*threads)));
  summary.quantization = loaded.getEntry().quantization;
  summary.forms = loaded.getEntry().forms;
  TENCAST_TRY(declared.code, Executable::create(device, std::move(loaded)));
  Signature &signature = declared.signature = declared.code->getSignature();

  adoptDimsIfPresent(signature);
  for (const auto &[name, range] : options.importOptions.dims) {
    auto dim = llvm::find_if(signature.dims, [&](const auto &dim) { return dim.name == name; });
    if (dim == signature.dims.end())
      return makeError("{0}: the bundle has no free dimension '{1}'; it has {2}", path, name,
                       listNames(signature.dims));
    TENCAST_CHECK(withContext(path, checkRange(*dim, range.min)));
    TENCAST_CHECK(withContext(path, checkRange(*dim, range.max)));
    dim->range = range;
  }
  return Error::success();
}

Error Session::openModel() {
  TENCAST_CHECK(model->selectEntry(options.entry));
  isObserved = !llvm::all_of(options.observers, std::mem_fn(&driver::Observer::allowsCache));
  if (options.usesCache && !isObserved && !options.watcher) {
    TENCAST_TRY(cache, Cache::fromEnvironment());
  } else {
    Cache::tidyOnce();
  }
  if (Error error = model->summarize(options.importOptions).moveInto(summary)) {
    bool isParsed = !llvm::errorToBool(readMetadata(*model).takeError());
    return isParsed ? std::move(error) : withKind(ErrorKind::NotAModel, std::move(error));
  }
  if (!options.dimsIfPresent.empty()) {
    adoptDimsIfPresent(summary.signature);
    TENCAST_TRY(summary, model->summarize(options.importOptions));
  }
  bool mayCompileAgain = !summary.signature.dims.empty() || !summary.overridable.empty() ||
                         !summary.unranked.empty() || needsArranging(summary.forms.get());
  if (mayCompileAgain)
    TENCAST_CHECK(model->copyIfSmall(summary, *SharedThreads::Lease(*threads)));
  TENCAST_CHECK(model->explain(readMetadata(*model).moveInto(metadata)));
  TENCAST_TRY(modelDigest, model->getDigest(summary, *SharedThreads::Lease(*threads)));

  TENCAST_TRY(importer::Source source, model->getSource());
  warnings = driver::describeUnheededPrecision(
      driver::EntryPoint{std::move(source), options.importOptions});

  declared.importOptions = options.importOptions;
  declared.signature = summary.signature;
  if (summary.unranked.empty() && !takesSequences(summary.forms.get())) {
    TENCAST_CHECK(prepareBranches(*model));
    if (branches.empty())
      TENCAST_CHECK(prepare(*model, declared));
  }
  if (!mayCompileAgain && declared.code && !declared.code->computesSizes()) {
    model.reset();
    return Error::success();
  }
  TENCAST_CHECK(model->copyIfSmall(summary, *SharedThreads::Lease(*threads)));
  model->releasePages();
  return Error::success();
}

Error Session::prepareBranches(const driver::ModelFile &current) {
  TENCAST_TRY(importer::Source source, current.getSource());
  std::optional<driver::CacheSwitch> found =
      driver::findCacheSwitch(source, declared.importOptions, declared.signature);
  if (!found || !options.aliases.empty())
    return Error::success();
  const Placeholder &input = found->input;
  std::vector<ImportOptions> entries(2, declared.importOptions);
  for (auto [value, importOptions] : llvm::enumerate(entries)) {
    TENCAST_TRY(HostTensor flag, HostTensor::allocate(input.type, Dims(input.shape.size(), 1)));
    *flag.data = char(value);
    importOptions.constants[input.name] = std::move(flag);
    // What a branch does not read is fed as a dummy, often an empty one, whatever its axes' names.
    importOptions = freeAxes(std::move(importOptions), declared.signature, found->unread[value]);
  }
  // A branch may need more to be fixed, or may not run at all. The whole model copes with both.
  std::optional<std::shared_ptr<Executable>> first =
      llvm::expectedToOptional(loadOrCompile(current, entries));
  if (!first)
    return checkInterruption();
  TENCAST_TRY(std::shared_ptr<Executable> second, (*first)->openEntry(1));
  cacheSwitch = input;
  branches.push_back({entries[0], (*first)->getSignature(), *first});
  branches.push_back({entries[1], second->getSignature(), second});
  return Error::success();
}

Error Session::prepare(const driver::ModelFile &current, Variant &variant) {
  Expected<std::shared_ptr<Executable>> compiled = loadOrCompile(current, variant.importOptions);
  if (compiled) {
    variant.code = std::move(*compiled);
    variant.signature = variant.code->getSignature();
    return Error::success();
  }
  return current.explain(llvm::handleErrors(
      takeNeededInputs(compiled.takeError(), variant.neededInputs),
      [&](std::unique_ptr<importer::NeedsFixedDims> need) {
        variant.neededDims = need->dims;
        return variant.signature.dims.empty() ? Error(std::move(need)) : Error(Error::success());
      }));
}

Expected<std::shared_ptr<Session::Variant>> Session::makeVariant(Recipe recipe) {
  driver::ModelFile current = model->renew();
  llvm::scope_exit release([&] { current.releasePages(); });
  TENCAST_CHECK(current.explain(checkDigest(current)));
  if (recipe.trial) {
    TENCAST_TRY(importer::Source source, current.getSource());
    TENCAST_CHECK(
        withContext(recipe.trialName, current.explain(driver::checkImport(source, *recipe.trial))));
  }
  TENCAST_TRY(importer::Summary narrowed, current.summarize(recipe.importOptions));
  auto variant =
      std::make_shared<Variant>(std::move(recipe.importOptions), std::move(narrowed.signature));
  TENCAST_CHECK(prepare(current, *variant));
  TENCAST_CHECK(current.checkUnchanged());
  return variant;
}

Error Session::checkDigest(const driver::ModelFile &current) const {
  TENCAST_TRY(std::string digest, current.getDigest(summary, *SharedThreads::Lease(*threads)));
  if (digest != modelDigest)
    return makeError("the model has changed on disk since it was opened; open it again");
  return Error::success();
}

Expected<std::shared_ptr<Executable>>
Session::loadOrCompile(const driver::ModelFile &current, llvm::ArrayRef<ImportOptions> entries) {
  std::unique_lock lock(getStateMutex());
  std::shared_ptr<const Lender> lent = lender;
  lock.unlock();
  // A lender's key covers the model, and so does that of each entry for the next.
  std::string key = lent ? "borrowing from " + lent->key : modelDigest;
  for (const ImportOptions &importOptions : entries)
    key = Cache::getKey(key, options, importOptions);

  std::optional<bundle::Loaded> loaded = cache.load(key, *SharedThreads::Lease(*threads));
  if (loaded) {
    ++cacheHits;
  } else {
    TENCAST_TRY(loaded, compile(current, entries, lent.get(), key));
  }
  TENCAST_TRY(std::shared_ptr<Executable> code,
              Executable::create(device, std::move(*loaded),
                                 lent ? lent->code->getWeights() : DeviceBuffer()));
  if (!lent && !isObserved && code->getSymbols().constantsSize >= minLentBytes) {
    auto first = std::make_shared<const Lender>(entries.vec(), key, code);
    std::scoped_lock guard(getStateMutex());
    if (!lender)
      lender = first;
  }
  return code;
}

Expected<bundle::Loaded> Session::compile(const driver::ModelFile &current,
                                          llvm::ArrayRef<ImportOptions> entries, const Lender *lent,
                                          const std::string &key) {
  TENCAST_TRY(importer::Source source, current.getSource());
  driver::CompileOptions settings{options};
  // A dump must be one that `tencast compile` can resume.
  settings.keepsState = !isObserved && !source.isDump() && options.aliases.empty();
  // If the layout cannot be recovered, the variant has all its weights to itself.
  if (lent)
    settings.borrowedWeights =
        llvm::expectedToOptional(driver::recoverLayout(getEntryPoints(source, lent->entries),
                                                       settings, lent->code->getSymbols()))
            .value_or(nullptr);
  for (driver::Observer *observer : options.observers)
    observer->startCompilation(key);
  settings.progress = options.progress;
  settings.observers = options.observers;
  std::vector<driver::EntryPoint> points = getEntryPoints(source, entries);
  Expected<bundle::Parts> compilation = options.watcher ? options.watcher->compile(points, settings)
                                                        : driver::compile(points, settings);
  Cache::Draft draft;
  Materialized made;
  Error failure = compilation.takeError();
  if (!failure) {
    auto storeWeights = [&](llvm::StringRef weights) {
      draft = cache.storeWeights(key, weights, *SharedThreads::Lease(*threads));
    };
    // Observers follow one step at a time.
    failure = materialize(*compilation, {.mayOverlap = options.observers.empty(),
                                         .progress = options.progress,
                                         .onWeights = storeWeights})
                  .moveInto(made);
  }
  if (isInterrupted())
    return llvm::joinErrors(std::move(failure), checkInterruption());
  // Code from other bytes than were hashed must be neither run nor stored. A change is also the
  // likely cause of any failure.
  if (Error changed = checkDigest(current)) {
    llvm::consumeError(std::move(failure));
    return changed;
  }
  TENCAST_CHECK(std::move(failure));
  ++compilations;

  TENCAST_TRY(auto loaded, bundle::Loaded::create(std::move(compilation->symbols), made.library,
                                                  std::move(made.constants)));
  cache.store(key, std::move(draft), loaded.symbols, made.library);
  return loaded;
}

Session::Outputs Session::run(llvm::ArrayRef<Feed> feeds, OutputStrides *strides,
                              DeviceQueue *queue, llvm::ArrayRef<Feed> destinations) {
  Request request{nextSeed.fetch_add(1, std::memory_order_relaxed), strides, queue,
                  /*mayReplay=*/true};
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

std::shared_ptr<Variables> Session::getVariables() const {
  std::scoped_lock lock(getStateMutex());
  return variables;
}

void Session::shareVariables(const Session &other) {
  std::shared_ptr<Variables> shared = other.getVariables();
  std::scoped_lock lock(getStateMutex());
  variables.swap(shared);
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
  // Some graphs need to know a sequence's length, or each tensor's own shape.
  llvm::consumeError(outputs.takeError());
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

  auto call = [&](const ThreadPool &workers) {
    return options.watcher ? options.watcher->run(*variant.code, *binding, workers, request)
                           : variant.code->run(*binding, workers, request);
  };
  Outputs outputs =
      team ? call({OpenMpTeam::parallelFor, &*team}) : call(*SharedThreads::Lease(*threads));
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
