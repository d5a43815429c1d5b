// The compiled code hands every call to a thread hook, which interprets the kernel beside it.
#include "debug/KernelCheck.h"

#include "debug/Instrumentation.h"
#include "debug/RingCheck.h"
#include "debug/Text.h"

namespace tencast::debug {
namespace {

/// A dense copy of a strided tensor that the host cannot read in place.
Expected<HostTensor> download(Device &device, const HostTensor &tensor, ArrayRef<int64_t> strides,
                              const char *data) {
  if (tensor.getElementCount() == 0)
    return HostTensor::allocate(tensor.type, tensor.shape);
  // The offsets of its lowest and highest elements. A reversed axis has a negative stride.
  int64_t lowest = 0;
  int64_t highest = 0;
  for (auto [extent, stride] : llvm::zip_equal(tensor.shape, strides))
    (stride < 0 ? lowest : highest) += (extent - 1) * stride;
  int64_t width = getInfo(tensor.type).bytes;
  TENCAST_TRY(HostTensor copy, HostTensor::allocate(tensor.type, highest - lowest + 1));
  TENCAST_CHECK(device.copyToHost(copy.data.get(), data + lowest * width, copy.getByteSize()));
  return HostTensor::gather(tensor.type, tensor.shape, strides, copy.data.get() - lowest * width);
}

/// The value of a kernel's operand, which lies at `data` on the device.
Expected<HostTensor> read(Device &device, Value buffer, char *data, const DimValues &dims) {
  program::BufferType type = program::getBufferType(buffer);
  HostTensor tensor{graph::getStorageType(type.getTensor().getElementType())};
  SmallVector<int64_t> strides;
  for (auto [extent, stride] : llvm::zip_equal(type.getTensor().getShape(), type.getStrides())) {
    TENCAST_TRY(tensor.shape.emplace_back(), extent.evaluate(dims));
    TENCAST_TRY(strides.emplace_back(), stride.evaluate(dims));
  }
  if (!device.sharesHostMemory())
    return download(device, tensor, strides, data);
  // Weights are large, and no call writes over them.
  Operation *root = program::getRoot(buffer);
  auto array = dyn_cast<program::PlaceholderOp>(root);
  if (program::isDense(type) && (isa<program::ConstantOp>(root) || (array && array.getSource()))) {
    tensor.data = {std::shared_ptr<char>(), data};
    return tensor;
  }
  return HostTensor::gather(tensor.type, tensor.shape, strides, data);
}

struct Findings {
  Tolerance tolerance;
  ArrayRef<std::string> nodes;
  KernelReport report;
  int64_t callsRun = 0;
  std::string problem;
};

/// Watches the calls of one program.
class Watcher {
public:
  Watcher(Findings &findings, const std::optional<InstrumentedProgram> &program, Device &device)
      : findings(findings), program(program), device(device) {}

  const ThreadPool hook{watch, this};

private:
  static void watch(void *self, tencast_task task, void *data, int32_t count) {
    auto &watcher = *static_cast<Watcher *>(self);
    RunningCall call = watcher.program->decode(data);
    ++watcher.findings.callsRun;

    Expected<std::optional<Comparator>> comparator = watcher.interpret(call);
    for (int32_t index = 0; index < count; ++index)
      task(data, index, 0);
    if (Error error = !comparator   ? comparator.takeError()
                      : *comparator ? watcher.compare(call, **comparator)
                                    : Error::success())
      watcher.findings.problem =
          llvm::formatv("kernel '{0}': {1}", call.op.getKernel(), llvm::toString(std::move(error)));
  }

  /// Nothing, if the call is not to be compared.
  Expected<std::optional<Comparator>> interpret(RunningCall &call) {
    auto isChosen = [&](StringRef node) { return llvm::is_contained(findings.nodes, node); };
    if (findings.report.divergence || !findings.problem.empty() ||
        (!findings.nodes.empty() && llvm::none_of(getHeldNodes(call.op), isChosen)))
      return std::nullopt;
    inputs.clear();
    for (auto [buffer, data] : llvm::zip(call.op.getInputs(), call.buffers)) {
      TENCAST_TRY(inputs.emplace_back(), read(device, buffer, data, call.dims));
    }
    std::vector<std::string> names(call.op.getOutputs().size());
    for (auto [index, name] : llvm::enumerate(names))
      name = "result " + std::to_string(index);
    auto run = [&call](ArrayRef<HostTensor> given, interpreter::Visitor visit) {
      return interpreter::runKernel(*call.body, given, call.dims, visit);
    };
    return Comparator::create(run, inputs, std::move(names), findings.tolerance);
  }

  Error compare(RunningCall &call, Comparator &comparator) {
    Tensors results;
    for (auto [buffer, data] :
         llvm::zip(call.op.getOutputs(), call.buffers.drop_front(inputs.size()))) {
      TENCAST_TRY(results.emplace_back(), read(device, buffer, data, call.dims));
    }
    KernelReport &report = findings.report;
    Finding finding{call.op.getKernel().str(), getHeldNodes(call.op), findings.callsRun,
                    comparator.compare(results)};
    ++report.callCount;
    if (!finding.comparison.agrees())
      report.divergence = finding;
    else if (!report.firstNaN && llvm::any_of(results, hasNaN) && llvm::none_of(inputs, hasNaN))
      report.firstNaN = finding;
    if (!report.divergence && finding.comparison.error >= report.leastExact.comparison.error)
      report.leastExact = finding;
    return Error::success();
  }

  Findings &findings;
  const std::optional<InstrumentedProgram> &program; ///< Absent until it is compiled.
  Device &device;
  Tensors inputs; ///< Of the call that is running.
};

} // namespace

Expected<KernelReport> checkKernels(const Workload &workload, Tolerance tolerance,
                                    const driver::Observers &observers,
                                    ArrayRef<std::string> nodes) {
  Findings findings{tolerance, nodes};
  InstrumentingContext instrumenting(workload.getObservers(observers));
  // The weights are always computed on the CPU that compiles.
  Watcher weights(findings, instrumenting.weights, getHostDevice());
  TENCAST_TRY(auto code, workload.load(instrumenting.context, &weights.hook));
  Watcher model(findings, instrumenting.model, code->getDevice());
  Expected<Tensors> outputs = workload.run(*code, model.hook);
  KernelReport &report = findings.report;
  report.isOnHost = code->getDevice().sharesHostMemory();
  instrumenting.module->walk([&](program::LoopOp) { report.hasLoops = report.isOnHost; });
  report.runError = llvm::toString(std::move(outputs).moveInto(report.outputs));
  if (!findings.problem.empty())
    return llvm::createStringError(findings.problem);
  if (report.runError.empty() && !report.divergence) {
    Tensors again =
        llvm::expectedToOptional(workload.run(*code, ThreadPool(2))).value_or(Tensors());
    report.dependsOnThreads = !llvm::all_of_zip(again, report.outputs, haveSameBits);
    if (!code->getSymbols().windows.empty()) {
      TENCAST_TRY(report.agreesAsRings, agreesAsRings(workload, *code, report.outputs));
    }
  }
  return std::move(report);
}

std::string describe(const Finding &finding, StringRef verb) {
  std::string text =
      llvm::formatv("kernel '{0}' (call {1}) {2}\n  source nodes: {3}\n", finding.kernel,
                    finding.call, verb, formatNodes(finding.nodes, finding.nodes.size()));
  return finding.comparison.agrees() ? text : text + "  " + finding.comparison.difference + "\n";
}

} // namespace tencast::debug
