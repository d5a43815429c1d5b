// Settles a model's inputs and sizes, and runs it.
#include "debug/Workload.h"

#include "driver/Dump.h"
#include "driver/Resume.h"
#include "graph/Control.h"
#include "session/InputFiles.h"
#include "session/Materialize.h"
#include "session/Sequences.h"
#include "session/Specialization.h"
#include "support/Samples.h"

namespace tencast::debug {
namespace {

session::Feed getFeed(StringRef name, const HostTensor &tensor) {
  return {name, getInfo(tensor.type).name, tensor.shape, tensor.data.get()};
}

std::vector<session::Feed> getFeeds(ArrayRef<NamedTensor> tensors) {
  std::vector<session::Feed> feeds;
  for (const NamedTensor &named : tensors)
    feeds.push_back(getFeed(named.name, named.tensor));
  return feeds;
}

/// Returns the dimensions that had to get a size.
Expected<std::vector<std::string>> addSamples(const Signature &signature,
                                              std::vector<NamedTensor> &given) {
  std::vector<std::string> madeUp;
  DimValues sizes;
  std::vector<Placeholder> missing;
  for (const Placeholder &input : signature.inputs) {
    auto found = std::ranges::find(given, input.name, &NamedTensor::name);
    if (found == given.end())
      missing.push_back(input);
    else
      for (auto [extent, size] : llvm::zip(input.shape, found->tensor.shape))
        if (const Atom *dim = extent.asAtom())
          sizes.try_emplace(dim->name, size);
  }
  for (const Placeholder &input : missing) {
    SmallVector<int64_t> shape;
    for (const Expr &extent : input.shape) {
      if (const Atom *dim = extent.asAtom(); dim && !sizes.contains(dim->name)) {
        madeUp.push_back(dim->name);
        sizes.try_emplace(
            dim->name,
            makeUpSize(sizes.size(), shape.empty() && input.shape.size() > 1, dim->range));
      }
      shape.push_back(extent.bind(sizes).getConstantTerm());
    }
    TENCAST_TRY(HostTensor sample, makeSample(input.type, shape, given.size()));
    given.push_back({input.name, sample});
  }
  return madeUp;
}

/// Whether these sizes are as the importer assumed.
bool fitsAssumptions(mlir::ModuleOp module, const session::Dims &dims) {
  Signature signature = driver::getSignature(module);
  DimValues sizes;
  bool fits = true;
  for (auto [dim, size] : llvm::zip_equal(signature.dims, dims)) {
    sizes[dim.name] = size;
    fits &= contains(dim.range, size);
  }
  module.walk([&](graph::RequireOp require) {
    for (const Expr &condition : require.getConditions())
      fits &= condition.bind(sizes).asConstant().value_or(0) >= 0;
  });
  return fits;
}

} // namespace

int64_t makeUpSize(size_t position, bool isFirstAxis, Interval range) {
  constexpr std::array<int64_t, 4> primes = {5, 7, 11, 13};
  return std::clamp(isFirstAxis ? 1 : primes[position % primes.size()], range.min, range.max);
}

Expected<Workload> Workload::create(const importer::Source &source,
                                    const ImportOptions &importOptions,
                                    const driver::CompileOptions &options,
                                    std::vector<NamedTensor> given) {
  TENCAST_TRY(importer::Summary summary, source.frontend->summarize(source, importOptions));
  TENCAST_CHECK(session::completeInputs(summary.signature, given));
  TENCAST_TRY(std::vector<std::string> strings, session::indexStrings(summary.forms.get(), given));
  if (!summary.forms)
    return settle(source, importOptions, options, std::move(given));

  // The sequences that are given take the form that they would in a session. The others are made
  // up, as are optionals.
  PortForms forms = *summary.forms;
  forms.strings = std::move(strings);
  std::erase_if(forms.inputs, [&](const PortForm &form) {
    return llvm::none_of(
        given, [&](const NamedTensor &input) { return session::isFeedOf(form, input.name); });
  });
  auto arrange = [&](session::Stacking stacking) -> Expected<Workload> {
    TENCAST_TRY(
        session::ArrangedFeeds arranged,
        session::arrangeFeeds(forms, summary.signature, importOptions, getFeeds(given), stacking));
    std::vector<NamedTensor> tensors;
    for (const session::Feed &feed : arranged.feeds) {
      TENCAST_TRY(HostTensor copy, session::copyFeed(feed));
      tensors.push_back({std::string(feed.name), copy});
    }
    ImportOptions ranked = importOptions;
    ranked.ranks.merge(arranged.ranks);
    TENCAST_TRY(Workload workload, settle(source, ranked, options, tensors));
    workload.forms = forms;
    return workload;
  };
  if (std::optional<Workload> stacked =
          llvm::expectedToOptional(arrange(session::Stacking::WhereItPays)))
    return std::move(*stacked);
  return arrange(session::Stacking::Never);
}

Expected<Workload> Workload::settle(const importer::Source &source, ImportOptions importOptions,
                                    const driver::CompileOptions &options,
                                    std::vector<NamedTensor> given) {
  TENCAST_TRY(importer::Summary summary, source.frontend->summarize(source, importOptions));
  ImportOptions ranked = importOptions;
  for (const NamedTensor &input : given)
    if (llvm::is_contained(summary.unranked, input.name) ||
        std::ranges::count(summary.overridable, input.name, &Placeholder::name))
      ranked.ranks[input.name] = std::ssize(input.tensor.shape);
  if (ranked.ranks != importOptions.ranks)
    return settle(source, ranked, options, given);
  if (!summary.unranked.empty())
    return makeError("input '{0}' has no declared shape; pass --shape or --input for it",
                     summary.unranked.front());

  const Signature &signature = summary.signature;
  TENCAST_TRY(std::vector<std::string> madeUp, addSamples(signature, given));
  // Starts again with more of the model fixed. No input is missing by then.
  auto specialize = [&](const ImportOptions &fixed) -> Expected<Workload> {
    TENCAST_TRY(Workload workload, settle(source, fixed, options, given));
    workload.madeUpDims = madeUp;
    return workload;
  };
  std::vector<session::Feed> feeds = getFeeds(given);
  if (session::Dims axes = session::findDivergentAxes(signature, feeds, importOptions);
      !axes.empty() && !source.isDump())
    return specialize(session::separateAxes(importOptions, signature, axes));
  TENCAST_TRY(session::Binding binding, session::bindInputs(signature, feeds));
  for (auto [dim, size] : llvm::zip_equal(signature.dims, binding.dims))
    if (importOptions.dims.contains(dim.name) || source.isDump())
      TENCAST_CHECK(checkRange(dim, size));

  driver::CompilerContext context(options.observers);
  Expected<driver::Module> module = driver::import(context, source, importOptions);
  std::vector<std::string> needed;
  bool needsSizes = module ? !source.isDump() && !fitsAssumptions(**module, binding.dims)
                           : module.errorIsA<importer::NeedsFixedDims>();
  Error error = session::takeNeededInputs(module.takeError(), needed);
  if (!needed.empty()) {
    TENCAST_CHECK(std::move(error));
    TENCAST_TRY(importOptions, session::withValues(importOptions, needed, feeds));
    std::erase_if(given, [&](auto &input) { return llvm::is_contained(needed, input.name); });
    return specialize(importOptions);
  }
  if (needsSizes && !binding.dims.empty()) {
    llvm::consumeError(std::move(error));
    return specialize(
        session::withRanges(importOptions, session::fixDims(signature, binding.dims, nullptr)));
  }
  TENCAST_CHECK(std::move(error));

  Workload workload{source, importOptions, options, driver::getSignature(**module)};
  workload.isGraph = (*module)->lookupSymbol("main");
  workload.madeUpDims = madeUp;
  workload.hasCode = driver::hasCode(**module);
  for (const Placeholder &input : workload.signature.inputs) {
    const HostTensor &tensor = std::ranges::find(given, input.name, &NamedTensor::name)->tensor;
    // Compiled code needs its inputs aligned.
    TENCAST_TRY(workload.inputs.emplace_back(), tensor.copy());
  }
  return workload;
}

driver::Observers Workload::getObservers(const driver::Observers &more) const {
  driver::Observers all = options.observers;
  llvm::append_range(all, more);
  return all;
}

Expected<std::shared_ptr<session::Executable>> Workload::load(driver::CompilerContext &context,
                                                              const ThreadPool *watcher) const {
  TENCAST_CHECK(options.targets.front().checkRunsOnHost());
  if (watcher && hasCode)
    return makeError("code that is already emitted cannot be watched; use an earlier dump");
  Expected<Device &> opened = device ? *device : getDevice(options.device);
  TENCAST_CHECK(opened.takeError());
  driver::CompileOptions own = options;
  own.weightsWatcher = watcher;
  TENCAST_TRY(bundle::Parts parts,
              driver::compile(context, driver::EntryPoint{source, importOptions}, own));
  TENCAST_TRY(session::Materialized made, session::materialize(parts));
  TENCAST_TRY(auto loaded, bundle::Loaded::create(std::move(parts.symbols), made.library,
                                                  std::move(made.constants)));
  return session::Executable::create(*opened, std::move(loaded));
}

Expected<Tensors> Workload::run(session::Executable &code, const ThreadPool &threads,
                                int64_t *windowStarts) const {
  std::vector<session::Feed> feeds;
  for (auto [port, input] : llvm::zip_equal(signature.inputs, inputs))
    feeds.push_back(getFeed(port.name, input));
  TENCAST_TRY(session::Binding binding, session::bindInputs(code.getSignature(), feeds));
  // The interpreter's seed is 0 too.
  return code.run(binding, threads, {.seed = 0, .windowStarts = windowStarts});
}

Expected<Tensors> Workload::run(const driver::Observers &observers) const {
  driver::CompilerContext context(getObservers(observers));
  TENCAST_TRY(auto code, load(context, nullptr));
  return run(*code, ThreadPool(0));
}

} // namespace tencast::debug
