// Gets the code of a session's variants, from the cache or from the compiler.
#include "driver/Compiler.h"
#include "driver/MergedDecoder.h"
#include "session/Materialize.h"
#include "session/Session.h"
#include "support/Interruption.h"

#include "llvm/ADT/ScopeExit.h"

namespace tencast::session {
namespace {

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

} // namespace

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

} // namespace tencast::session
