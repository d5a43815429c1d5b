// Running models, for the commands and the Python package.
#include "session/Session.h"

#include "api/ComplexFeeds.h"
#include "api/Convert.h"
#include "bundle/Placeholders.h"
#include "bundle/Quantized.h"
#include "bundle/Report.h"
#include "debug/profile/Recorder.h"
#include "driver/Frontends.h"
#include "expr/Variables.h"
#include "import/Python.h"
#include "session/Interpret.h"
#include "support/Clock.h"
#include "support/Interruption.h"
#include "support/Job.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"

namespace tencast::api {
namespace {

driver::ModelFile open(Location model, const CommandOptions &options) {
  if (model.isPath)
    return openModel(model.text, options);
  driver::ModelFile opened = unwrap(driver::ModelFile::fromBytes(model.text));
  check(opened.selectEntry(options.entry));
  return opened;
}

std::vector<Port> toPorts(llvm::ArrayRef<Placeholder> placeholders,
                          const importer::Summary &summary, bool areInputs) {
  const auto &quantized = areInputs ? summary.quantization.inputs : summary.quantization.outputs;
  std::vector<Port> ports;
  for (const Placeholder &placeholder : placeholders) {
    bool isComplex = isComplexPort(summary.forms.get(), areInputs, placeholder.name);
    ports.push_back({placeholder.name, getTypeName(placeholder.type, isComplex)});
    ports.back().quantization = bundle::findQuantization(quantized, placeholder.name);
    for (const Expr &extent : llvm::ArrayRef(placeholder.shape).drop_back(isComplex))
      if (extent.isConstant())
        ports.back().shape.emplace_back(extent.getConstantTerm());
      else
        ports.back().shape.emplace_back(bundle::formatExtent(extent));
  }
  return ports;
}

/// Programs know an output's free extents by the model's own names, and some evaluate those.
void adoptDeclaredNames(Port &port, const Placeholder &declared) {
  if (port.name != declared.name || port.shape.size() != declared.shape.size())
    return;
  for (auto [axis, extent, wanted] : llvm::enumerate(port.shape, declared.shape))
    if (std::optional<llvm::StringRef> name = bundle::getDimName(wanted);
        name && *name != port.name + ":" + std::to_string(axis) &&
        std::holds_alternative<std::string>(extent))
      extent = name->str();
}

/// Calls `open`, and tells a failure that comes of a missing file from others.
void classifyMissingFile(Location model, llvm::function_ref<void()> open) {
  try {
    open();
  } catch (Error &error) {
    if (model.isPath && llvm::sys::fs::access(model.text, llvm::sys::fs::AccessMode::Exist) ==
                            std::errc::no_such_file_or_directory)
      error.kind = ErrorKind::NoSuchFile;
    throw;
  }
}

std::vector<Tensor> nameOutputs(const Signature &signature, std::vector<HostTensor> outputs) {
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (auto [output, tensor] : llvm::zip(signature.outputs, outputs))
    tensors.push_back(toTensor(output.name, std::move(tensor)));
  return tensors;
}

/// The full name of the device that a bundle is to run on.
std::string placeBundle(llvm::StringRef path, tencast::Options options) {
  std::string wanted = std::exchange(options.device, "cpu");
  checkBundleOptions(path, options);
  std::string device;
  check(withContext(path,
                    placeCode(unwrap(bundle::readSymbols(path)).device, wanted).moveInto(device)));
  check(withContext(path, findDevice(device).takeError()));
  return device;
}

std::shared_ptr<session::Session> openSession(Location model, const CommandOptions &options,
                                              std::shared_ptr<session::KernelWatcher> watcher) {
  if (options.threads < 0)
    check(makeError("the number of threads is {0}; give 1 or more, or 0 for all", options.threads));
  std::string deviceName = model.isPath && bundle::isBundlePath(model.text)
                               ? placeBundle(model.text, options)
                               : unwrap(findDevice(options.device));
  std::optional<driver::ModelFile> opened;
  if (!model.isPath || !options.constants.empty())
    opened.emplace(open(model, options));
  session::SessionOptions settings{normalize(options),
                                   getImportOptions(options, opened ? &*opened : nullptr),
                                   options.dimsIfPresent,
                                   getProgress(options),
                                   getObservers(options),
                                   /*acceptsDump=*/options.debugger != nullptr,
                                   std::move(watcher)};
  // GPUs of one architecture share their code.
  settings.device = unwrap(resolveDeviceName(deviceName));
  Expected<Device &> device = getDevice(deviceName);
  check(device.takeError());
  return unwrap(opened ? session::Session::open(std::move(*opened), std::move(settings), *device)
                       : session::Session::open(model.text, std::move(settings), *device));
}

} // namespace

Error::~Error() = default;

const char *getVersion() { return TENCAST_VERSION; }

std::vector<std::pair<std::string, std::vector<std::string>>>
listOperators(const std::string &format) {
  for (const importer::Frontend *frontend : driver::getFrontends())
    if (frontend->getName() == format)
      return frontend->listOperators();
  throw Error("there is no format '" + format + "'");
}

void setPython(std::string path) { importer::setPython(std::move(path)); }

std::pair<std::vector<Port>, std::vector<Port>> listPorts(Location model, Interrupter interrupter) {
  Interruption interruption(interrupter.flag, interrupter.ask);
  importer::Summary summary = unwrap(
      runJob<importer::Summary>([opened = open(model, {})] { return opened.summarize({}); }));
  Signature signature = withoutVariables(std::move(summary.signature));
  return {toPorts(signature.inputs, summary, /*areInputs=*/true),
          toPorts(signature.outputs, summary, /*areInputs=*/false)};
}

Session::Session(Location model, const CommandOptions &options, Interrupter interrupter) {
  Interruption interruption(interrupter.flag, interrupter.ask);
  if (options.recordsTrace)
    recorder = std::make_shared<debug::Recorder>();
  double start = getSeconds();
  classifyMissingFile(model, [&] { session = openSession(model, options, recorder); });
  warnOfIdleOptions(options);
  llvm::for_each(session->getWarnings(), options.warn);
  if (!recorder)
    return;
  recorder->addStep("session_initialization", start);
  if (model.isPath && bundle::isBundlePath(model.text))
    options.warn("a bundle's profile has only whole calls; profile its model to see each kernel");
}

Session::~Session() = default;

std::vector<Port> Session::getInputs() const {
  return toPorts(session->getSignature().inputs, session->getSummary(), /*areInputs=*/true);
}
std::vector<Port> Session::getOutputs() const {
  const importer::Summary &summary = session->getSummary();
  std::vector<Port> ports = toPorts(session->getSignature().outputs, summary, /*areInputs=*/false);
  for (auto [port, declared] : llvm::zip(ports, summary.signature.outputs))
    adoptDeclaredNames(port, declared);
  return ports;
}
std::vector<Port> Session::getOverridable() const {
  return toPorts(session->getSummary().overridable, session->getSummary(), /*areInputs=*/true);
}
const PortForms *Session::getForms() const { return session->getSummary().forms.get(); }
std::optional<Gpu> Session::getGpu() const {
  Device &device = session->getDevice();
  return device.sharesHostMemory() ? std::nullopt : std::optional(Gpu(device));
}
int Session::getThreadCount() const { return session->getThreadCount(); }
int64_t Session::getCompilationCount() const { return session->getCompilationCount(); }
int64_t Session::getCacheHitCount() const { return session->getCacheHitCount(); }

Metadata Session::getMetadata() const {
  const importer::Metadata &metadata = session->getMetadata();
  return {{metadata.producerName, metadata.graphName, metadata.domain, metadata.description,
           metadata.graphDescription},
          metadata.version,
          metadata.properties};
}

std::vector<Tensor> Session::run(std::span<const Feed> feeds, Interrupter interrupter,
                                 OutputStrides *strides, const Stream *stream,
                                 std::span<const Feed> destinations) {
  if (interrupter.flag && *interrupter.flag)
    throw Error("the call was interrupted before it began");
  Interruption interruption(interrupter.flag, interrupter.ask);
  llvm::scope_exit record([&, start = recorder ? getSeconds() : 0] {
    if (recorder)
      recorder->addStep("model_run", start);
  });
  const Signature &signature = session->getSignature();
  auto runOn = [&](llvm::ArrayRef<Feed> inputs, llvm::ArrayRef<Feed> arrays) {
    return nameOutputs(
        signature,
        unwrap(session->run(inputs, strides, stream ? stream->queue.get() : nullptr, arrays)));
  };
  if (!hasComplexPorts(getForms()))
    return runOn({feeds.data(), feeds.size()}, {destinations.data(), destinations.size()});
  PairFeeds pairs;
  std::vector<Tensor> outputs = runOn(pairs.splitInputs(feeds, signature, *getForms()),
                                      pairs.splitDestinations(destinations, *getForms()));
  joinPairs(outputs, strides, *getForms());
  return outputs;
}

void Session::runAt(const Addresses &addresses, Interrupter interrupter) {
  Interruption interruption(interrupter.flag, interrupter.ask);
  check(session->runAt(addresses));
}

CodeReport Session::reportCode() const {
  session::Executable *code = session->getCode();
  if (!code || !code->getSignature().dims.empty())
    throw Error("the model's shapes are not all fixed");
  return {bundle::formatReport(code->getSymbols()), code->getSymbols().constantsSize,
          unwrap(code->getActivationsSize())};
}

std::shared_ptr<char> allocateOutput(int64_t bytes) {
  return unwrap(session::OutputMemory::get()->allocate(ElementType::UInt8, bytes)).data;
}

std::string Session::finishTrace() {
  if (!recorder)
    throw Error("the session records no trace");
  return recorder->finish(getGpu() ? "CUDAExecutionProvider" : "CPUExecutionProvider");
}

void Session::runOn(const OpenMpTeam &team) { session->runOn(team); }
void Session::setCallbacks(Callbacks callbacks) { session->setCallbacks(std::move(callbacks)); }
void Session::resetVariables() { session->resetVariables(); }
void Session::shareVariables(const Session &other) { session->shareVariables(*other.session); }

std::shared_ptr<const PortForms> readForms(Location model) {
  return unwrap(open(model, {}).summarize({})).forms;
}

std::vector<Tensor> interpret(Location location, std::span<const Feed> feeds) {
  driver::ModelFile model = open(location, {});
  importer::Summary summary = unwrap(model.summarize({}));
  Signature signature = withoutVariables(summary.signature);
  PortForms forms = summary.forms ? *summary.forms : PortForms();
  PairFeeds pairs;
  std::vector<Tensor> outputs = nameOutputs(
      signature, unwrap(session::interpret(model, pairs.splitInputs(feeds, signature, forms))));
  joinPairs(outputs, nullptr, forms);
  return outputs;
}

} // namespace tencast::api
