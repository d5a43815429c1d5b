// The compiled code hands every call to a thread hook, which interprets the kernel beside it.
#include "debug/KernelCheck.h"

#include "codegen/Steps.h"
#include "debug/Text.h"
#include "driver/Context.h"
#include "program/Passes.h"

#include "llvm/ADT/ScopeExit.h"

namespace tencast::debug {
namespace {

Expected<HostTensor> read(Value buffer, char *data, const DimValues &dims) {
  program::BufferType type = program::getBufferType(buffer);
  HostTensor tensor{graph::getStorageType(type.getTensor().getElementType())};
  SmallVector<int64_t> strides;
  for (auto [extent, stride] : llvm::zip_equal(type.getTensor().getShape(), type.getStrides())) {
    TENCAST_TRY(tensor.shape.emplace_back(), extent.evaluate(dims));
    TENCAST_TRY(strides.emplace_back(), stride.evaluate(dims));
  }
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
  explicit Watcher(Findings &findings) : findings(findings) {}

  void setProgram(mlir::ModuleOp module) {
    program::EntryOp entry = *module.getOps<program::EntryOp>().begin();
    kernels.emplace(module);
    calls = program::getAll<program::CallOp>(entry);
    slots = codegen::getDimSlots(entry);
  }

  const ThreadPool hook{watch, this};

private:
  /// `data` is as `codegen::EmittedKernel` says, and the call's position stands just before it.
  static void watch(void *self, tencast_task task, void *data, int32_t count) {
    auto &watcher = *static_cast<Watcher *>(self);
    auto *pointers = static_cast<char **>(data);
    int32_t position = 0;
    std::memcpy(&position, pointers - 1, sizeof(position));
    program::CallOp call = watcher.calls[position];
    ++watcher.findings.callsRun;

    Expected<std::optional<Judge>> judge = watcher.interpret(call, pointers);
    for (int32_t index = 0; index < count; ++index)
      task(data, index, 0);
    if (Error error = !judge   ? judge.takeError()
                      : *judge ? watcher.compare(call, pointers, **judge)
                               : Error::success())
      watcher.findings.problem =
          llvm::formatv("kernel '{0}': {1}", call.getKernel(), llvm::toString(std::move(error)));
  }

  DimValues getDims(program::CallOp call, char **pointers) const {
    DimValues dims;
    for (const auto &[name, slot] : slots)
      dims[name] = reinterpret_cast<const int64_t *>(pointers[call.getNumOperands()])[slot];
    return dims;
  }

  /// Nothing, if the call is not to be compared.
  Expected<std::optional<Judge>> interpret(program::CallOp call, char **pointers) {
    auto isChosen = [&](StringRef node) { return llvm::is_contained(findings.nodes, node); };
    if (findings.report.divergence || !findings.problem.empty() ||
        (!findings.nodes.empty() && llvm::none_of(getHeldNodes(call), isChosen)))
      return std::nullopt;
    DimValues dims = getDims(call, pointers);
    inputs.clear();
    for (auto [index, buffer] : llvm::enumerate(call.getInputs())) {
      TENCAST_TRY(inputs.emplace_back(), read(buffer, pointers[index], dims));
    }
    std::vector<std::string> names;
    for (size_t index = 0; index < call.getOutputs().size(); ++index)
      names.push_back("result " + std::to_string(index));
    auto run = [body = kernels->lookup<program::KernelOp>(call.getKernel()).getBody(),
                dims](ArrayRef<HostTensor> given, interpreter::Visitor visit) {
      return interpreter::runKernel(*body, given, dims, visit);
    };
    return Judge::create(run, inputs, std::move(names), findings.tolerance);
  }

  Error compare(program::CallOp call, char **pointers, Judge &judge) {
    DimValues dims = getDims(call, pointers);
    Tensors results;
    for (auto [index, buffer] : llvm::enumerate(call.getOutputs())) {
      TENCAST_TRY(results.emplace_back(), read(buffer, pointers[inputs.size() + index], dims));
    }
    KernelReport &report = findings.report;
    Finding finding{call.getKernel().str(), getHeldNodes(call), findings.callsRun,
                    judge.compare(results)};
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
  std::optional<mlir::SymbolTable> kernels;
  SmallVector<program::CallOp> calls;
  DimValues slots;
  Tensors inputs; ///< Of the call that is running.
};

/// Keeps the programs, whose kernels the interpreter can still run.
struct Programs : driver::Observer {
  explicit Programs(Findings &findings) : model(findings), weights(findings) {}

  void afterPlanning(Operation *planned) override {
    module = cast<mlir::ModuleOp>(planned->clone());
    model.setProgram(module->lookupSymbol<mlir::ModuleOp>(program::modelModule));
    weights.setProgram(module->lookupSymbol<mlir::ModuleOp>(program::weightsModule));
  }

  driver::Module module;
  Watcher model;
  Watcher weights;
};

} // namespace

Expected<KernelReport> checkKernels(const Subject &subject, Tolerance tolerance,
                                    const driver::Observers &observers,
                                    ArrayRef<std::string> nodes) {
  if (subject.hasCode)
    return makeError("code that is already emitted cannot be checked; use an earlier dump");
  Findings findings{tolerance, nodes};
  Programs programs(findings);
  driver::Observers all = subject.getObservers(observers);
  all.push_back(&programs);
  driver::Context context(all);
  llvm::scope_exit releaseIR([&] { programs.module = nullptr; });
  TENCAST_TRY(bundle::Loaded loaded, subject.load(context, &programs.weights.hook));
  driver::Executable code(std::move(loaded));
  Expected<Tensors> outputs = subject.run(code, programs.model.hook);
  KernelReport &report = findings.report;
  report.runError = llvm::toString(std::move(outputs).moveInto(report.outputs));
  if (!findings.problem.empty())
    return llvm::createStringError(findings.problem);
  if (report.runError.empty() && !report.divergence) {
    Tensors again = llvm::expectedToOptional(subject.run(code, ThreadPool(2))).value_or(Tensors());
    report.dependsOnThreads = !llvm::all_of_zip(again, report.outputs, haveSameBits);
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
