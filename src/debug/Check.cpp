// Puts the findings on kernels and on outputs together.
#include "debug/Check.h"

#include "debug/ExpectedForms.h"
#include "debug/KernelCheck.h"
#include "debug/PrecisionLoss.h"
#include "session/InputFiles.h"

namespace tencast::debug {
namespace {

void reportKernels(const KernelReport &kernels, Verdict &verdict) {
  if (kernels.firstNaN) {
    bool isInOutputs = llvm::any_of(kernels.outputs, hasNaN);
    verdict.text += describe(*kernels.firstNaN,
                             "makes the first NaN, as the interpreter does on the same inputs");
    verdict.text += isInOutputs ? "" : "  no output has a NaN\n";
    verdict.hasFault |= isInOutputs;
  }
  if (kernels.divergence) {
    verdict.text += describe(*kernels.divergence, kernels.divergence->comparison.isNaN
                                                      ? "diverges, and makes a NaN"
                                                      : "diverges from the interpreter");
    verdict.hasFault = true;
    return;
  }
  verdict.text +=
      llvm::formatv("all {0} kernel calls agree with the interpreter", kernels.callCount);
  if (const Finding &worst = kernels.leastExact; worst.comparison.error > 0)
    verdict.text += llvm::formatv("; the largest error is {0:E1}, in '{1}'", worst.comparison.error,
                                  worst.kernel);
  verdict.text += "\n";
  if (kernels.dependsOnThreads)
    verdict.text += llvm::formatv("but {0}, the outputs have other bits\n",
                                  kernels.isOnHost ? "on two threads" : "in a second run");
  if (kernels.agreesAsRings)
    verdict.text += *kernels.agreesAsRings
                        ? "with the sliding windows as rings, the outputs have the same bits\n"
                        : "but with the sliding windows as rings, the outputs have other bits\n";
  verdict.hasFault |= kernels.dependsOnThreads || kernels.agreesAsRings == false;
}

void reportOutputs(const Comparison &comparison, StringRef with, StringRef advice,
                   Verdict &verdict) {
  if (comparison.agrees())
    verdict.text += llvm::formatv("the outputs agree with {0}; the largest error is {1:E1}\n", with,
                                  comparison.error);
  else
    verdict.text += llvm::formatv("the outputs differ from {0}\n  {1}\n{2}", with,
                                  comparison.difference, advice);
  verdict.hasFault |= !comparison.agrees();
}

} // namespace

Expected<Tensors> Expectation::getInOrder(const Workload &workload) const {
  const Signature &signature = workload.signature;
  TENCAST_TRY(std::vector<NamedTensor> plain, lowerExpected(workload, outputs));
  Tensors ordered(signature.outputs.size());
  for (const NamedTensor &given : plain) {
    bool isUsed = false;
    for (auto [port, tensor] : llvm::zip_equal(signature.outputs, ordered)) {
      if (port.name != given.name && (outputs.size() > 1 || ordered.size() > 1))
        continue;
      tensor = given.tensor;
      if (given.isRaw && session::isSavedAsBytes(port.type))
        tensor.type = port.type;
      isUsed = true;
    }
    if (!isUsed)
      return makeError("--expected: the model has no output '{0}'; its outputs are {1}", given.name,
                       listNames(signature.outputs));
  }
  return ordered;
}

Expected<Verdict> check(const Workload &workload, const Expectation &expectation) {
  TENCAST_TRY(Tensors expected, expectation.getInOrder(workload));
  TENCAST_TRY(KernelReport kernels, checkKernels(workload, expectation.tolerance));
  Verdict verdict;
  reportKernels(kernels, verdict);
  if (kernels.divergence)
    return verdict;

  if (!workload.isGraph && !kernels.runError.empty())
    return llvm::createStringError(kernels.runError);
  // The outputs of a program stand in for the interpreter's, which nothing can disturb.
  auto getOutputs = [&](ArrayRef<HostTensor>, interpreter::Visitor) { return kernels.outputs; };
  std::vector<std::string> names = Comparator::getNames(workload.signature);
  TENCAST_TRY(Comparator comparator,
              workload.isGraph ? Comparator::create(workload, expectation.tolerance)
                               : Comparator::create(getOutputs, {}, names, expectation.tolerance));
  constexpr llvm::StringLiteral blamePass = "a pass is at fault; `tencast bisect` finds it\n";
  if (!kernels.runError.empty())
    return Verdict{
        llvm::formatv("{0}the compiled model fails, but the interpreter does not\n  {1}\n{2}",
                      verdict.text, kernels.runError, blamePass),
        true};
  Comparison own = comparator.compare(kernels.outputs);
  if (workload.isGraph)
    reportOutputs(own, "the interpreter's, on the model as it was read", blamePass, verdict);
  if (kernels.hasLoops && own.agrees()) {
    TENCAST_TRY(Tensors unwatched, workload.run({}));
    if (Comparison plain = comparator.compare(unwatched); !plain.agrees())
      reportOutputs(plain, "those above, once small loops have their kernels inlined",
                    "--skip-rewrites flatten-loop should cure it\n", verdict);
  }
  if (!expectation.outputs.empty())
    reportOutputs(comparator.compare(kernels.outputs, expected), "those expected",
                  workload.isGraph && own.agrees()
                      ? "so either the importer misreads the model, or the expectation is wrong\n"
                      : "",
                  verdict);
  if (workload.importOptions.precision.isLowered()) {
    TENCAST_TRY(std::string losses, describeLosses(workload, kernels.outputs));
    verdict.text += losses;
  }
  return verdict;
}

} // namespace tencast::debug
