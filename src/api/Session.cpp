// Running models, for the commands and the Python package.
#include "session/Session.h"

#include "api/Convert.h"
#include "bundle/Placeholders.h"
#include "bundle/Quantized.h"
#include "driver/Frontends.h"
#include "expr/Variables.h"
#include "import/stablehlo/GenericForm.h"
#include "session/Interpret.h"
#include "support/Interruption.h"
#include "support/Job.h"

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
                          const std::map<std::string, Quantization> &quantized = {}) {
  std::vector<Port> ports;
  for (const Placeholder &placeholder : placeholders) {
    ports.push_back({placeholder.name, getInfo(placeholder.type).name});
    ports.back().quantization = bundle::findQuantization(quantized, placeholder.name);
    for (const Expr &extent : placeholder.shape)
      if (extent.isConstant())
        ports.back().shape.emplace_back(extent.getConstantTerm());
      else
        ports.back().shape.emplace_back(bundle::formatExtent(extent));
  }
  return ports;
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

void setPython(std::string path) { stablehlo::setPython(std::move(path)); }

std::pair<std::vector<Port>, std::vector<Port>> listPorts(Location model, Interrupter interrupter) {
  Interruption interruption(interrupter.flag, interrupter.ask);
  Signature signature = unwrap(runJob<importer::Summary>([opened = open(model, {})] {
                          return opened.summarize({});
                        })).signature;
  signature = withoutVariables(std::move(signature));
  return {toPorts(signature.inputs), toPorts(signature.outputs)};
}

Session::Session(Location model, const CommandOptions &options, Interrupter interrupter) {
  Interruption interruption(interrupter.flag, interrupter.ask);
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
                                   /*acceptsDump=*/options.debugger != nullptr};
  // GPUs of one architecture share their code.
  settings.device = unwrap(resolveDeviceName(deviceName));
  Expected<Device &> device = getDevice(deviceName);
  check(device.takeError());
  session = unwrap(opened ? session::Session::open(std::move(*opened), std::move(settings), *device)
                          : session::Session::open(model.text, std::move(settings), *device));
  warnOfIdleOptions(options);
  llvm::for_each(session->getWarnings(), options.warn);
}

Session::~Session() = default;

std::vector<Port> Session::getInputs() const {
  return toPorts(session->getSignature().inputs, session->getSummary().quantization.inputs);
}
std::vector<Port> Session::getOutputs() const {
  return toPorts(session->getSignature().outputs, session->getSummary().quantization.outputs);
}
std::vector<Port> Session::getOverridable() const {
  return toPorts(session->getSummary().overridable);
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
                                 OutputStrides *strides, const Stream *stream) {
  if (interrupter.flag && *interrupter.flag)
    throw Error("the call was interrupted before it began");
  Interruption interruption(interrupter.flag, interrupter.ask);
  return nameOutputs(session->getSignature(),
                     unwrap(session->run({feeds.data(), feeds.size()}, strides,
                                         stream ? stream->queue.get() : nullptr)));
}

void Session::resetVariables() { session->resetVariables(); }
void Session::shareVariables(const Session &other) { session->shareVariables(*other.session); }

std::vector<Tensor> interpret(Location location, std::span<const Feed> feeds) {
  driver::ModelFile model = open(location, {});
  return nameOutputs(withoutVariables(unwrap(model.summarize({})).signature),
                     unwrap(session::interpret(model, {feeds.data(), feeds.size()})));
}

} // namespace tencast::api
