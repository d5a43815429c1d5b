// Opens a model or a bundle. SessionCode.cpp makes its code, and SessionCalls.cpp runs it.
#include "session/Session.h"

#include "driver/Compiler.h"
#include "driver/Unheeded.h"
#include "expr/Variables.h"
#include "session/Sequences.h"
#include "support/ClassifiedError.h"
#include "support/Job.h"

#include <random>

namespace tencast::session {
namespace {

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

std::shared_ptr<Variables> Session::getVariables() const {
  std::scoped_lock lock(getStateMutex());
  return variables;
}

void Session::shareVariables(const Session &other) {
  std::shared_ptr<Variables> shared = other.getVariables();
  std::scoped_lock lock(getStateMutex());
  variables.swap(shared);
}

} // namespace tencast::session
