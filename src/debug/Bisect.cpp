// First finds the rewrite from which on the model fails, and then the pass that does the damage:
// a rewrite that is right may still lead a later pass into its fault.
#include "debug/Bisect.h"

#include "debug/KernelCheck.h"
#include "debug/RewriteSearch.h"
#include "driver/CompilerContext.h"

namespace tencast::debug {
namespace {

/// Keeps the function after each pass on the graph.
struct Snapshots : driver::Observer {
  void afterPass(mlir::Pass *pass, Operation *op, driver::Outcome) override {
    if (auto function = dyn_cast<mlir::func::FuncOp>(op))
      functions.emplace_back(pass->getArgument(), function.clone());
  }

  /// They live as long as the child does.
  std::vector<std::pair<std::string, mlir::func::FuncOp>> functions;
};

class Bisector {
public:
  Bisector(const Workload &workload, Comparator &comparator, Tensors expected, Tolerance tolerance,
           double seconds)
      : workload(workload), comparator(comparator), expected(std::move(expected)),
        tolerance(tolerance), seconds(seconds) {}

  Expected<Verdict> run() {
    TENCAST_TRY(failure, runFiltered(workload, filter, seconds));
    std::string symptom = getSymptom(failure);
    if (symptom.empty())
      return Verdict{
          llvm::formatv("no fault: with all {0} rewrites, the outputs are right\n", *filter.count)};
    auto fails = [&](const ChildResult &child) { return failsAlike(child); };
    TENCAST_TRY(FirstBadRewrite firstBad,
                findFirstBadRewrite(workload, *filter.count, seconds, fails));
    TENCAST_TRY(std::string place, locate(firstBad));
    std::string text = "the failure: " + symptom + "\n" + place;
    if (firstBad.number == 0)
      return Verdict{text + "it fails with no optional rewrite at all\n", true};

    filter.limit = std::numeric_limits<int64_t>::max();
    filter.skippedNumber = firstBad.number;
    TENCAST_TRY(ChildResult without, runFiltered(workload, filter, seconds));
    text += llvm::formatv(
        "the rewrite that brings it: '{0}' in the pass '{1}', number {2} of {3}\n{4}"
        "with only that one skipped, {5}\n"
        "--mlir-debug-counter=tencast-rewrite-count={2} stops just after it, and ={6} just "
        "before\n",
        firstBad.name, firstBad.pass, firstBad.number, firstBad.total, firstBad.description,
        getSymptom(without).empty() ? "the outputs are right" : "the model still fails",
        firstBad.number - 1);
    return Verdict{text, true};
  }

private:
  /// Empty if all is well.
  std::string getSymptom(const ChildResult &child) {
    if (child.kind != ChildResult::Success)
      return StringRef(child.output.text).trim().str();
    return comparator.compare(child.output.tensors, expected).difference;
  }

  /// A crash must be the same crash. Wrong outputs may be wrong in any way.
  bool failsAlike(const ChildResult &child) {
    return child.getFailureSignature() == failure.getFailureSignature() &&
           !getSymptom(child).empty();
  }

  /// Lines on the pass that does the damage, when the rewrites stop at the first bad one.
  Expected<std::string> locate(const FirstBadRewrite &firstBad) {
    if (!failure.getFailureSignature().empty())
      return failure.pass.empty() ? "" : blame(failure.pass, "it fails");
    filter.limit = firstBad.number;
    *filter.count = 0;
    TENCAST_TRY(ChildResult child, runInChild([&] { return findWrongStage(); }, 8 * seconds));
    return child.kind == ChildResult::Success
               ? child.output.text
               : "the search for the pass failed: " + child.output.text + "\n";
  }

  static std::string blame(StringRef pass, const llvm::Twine &reason) {
    return ("the pass at fault: '" + pass + "': " + reason + "\n").str();
  }

  Expected<ChildOutput> findWrongStage() {
    Snapshots snapshots;
    driver::CompilerContext context(workload.getObservers({&filter, &snapshots}));
    TENCAST_CHECK(driver::compile(context,
                                  driver::EntryPoint{workload.source, workload.importOptions},
                                  workload.options)
                      .takeError());
    auto isRight = [&](const auto &snapshot) {
      auto outputs = llvm::expectedToOptional(interpreter::run(snapshot.second, workload.inputs));
      return outputs && comparator.compare(*outputs, expected).agrees();
    };
    if (!snapshots.functions.empty() && !isRight(snapshots.functions.back()))
      return ChildOutput{
          blame(llvm::partition_point(llvm::drop_end(snapshots.functions), isRight)->first,
                "from there on, the interpreter gets wrong outputs from the IR too")};

    // A kernel whose buffers overlap diverges too, so memory comes first.
    Workload spacious = workload;
    spacious.options.reusesMemory = false;
    *filter.count = 0;
    auto outputs = llvm::expectedToOptional(spacious.run({&filter}));
    if (outputs && comparator.compare(*outputs, expected).agrees())
      return ChildOutput{blame(
          "plan-memory", "it, 'remove-copies' or 'work-in-place' lets buffers overlap that are "
                         "both in use: --no-memory-reuse cures it")};

    *filter.count = 0;
    TENCAST_TRY(KernelReport kernels, checkKernels(workload, tolerance, {&filter}));
    StringRef emitter = kernels.isOnHost ? "emit-kernels" : "cuda-emit-kernels";
    if (kernels.divergence)
      return ChildOutput{blame(emitter, "it, or the lowering after it, gives wrong code") +
                         describe(*kernels.divergence, "diverges from the interpreter")};
    if (kernels.dependsOnThreads)
      return ChildOutput{blame(emitter, kernels.isOnHost
                                            ? "the outputs depend on the number of threads"
                                            : "the outputs differ from run to run")};
    if (kernels.hasLoops && kernels.runError.empty() &&
        comparator.compare(kernels.outputs, expected).agrees())
      return ChildOutput{blame(emitter, "each kernel is right until it is inlined into a loop")};

    return ChildOutput{blame("bufferize", "the graph and each kernel are right, so it, or "
                                          "'order-kernels', connects them wrongly")};
  }

  const Workload &workload;
  Comparator &comparator;
  Tensors expected;
  Tolerance tolerance;
  double seconds;
  RewriteFilter filter;
  ChildResult failure;
};

} // namespace

Expected<Verdict> bisect(const Workload &workload, const Expectation &expectation, double seconds) {
  if (!workload.isGraph)
    return makeError("bisection needs a model, or IR from before `bufferize`");
  TENCAST_CHECK(workload.options.targets.front().checkRunsOnHost());
  TENCAST_TRY(Comparator comparator, Comparator::create(workload, expectation.tolerance));
  TENCAST_TRY(Tensors expected, expectation.getInOrder(workload));
  if (Comparison read = comparator.compare(comparator.getReference(), expected); !read.agrees())
    return Verdict{
        "before any pass, the interpreter's outputs already differ from those expected\n  " +
            read.difference +
            "\nso either the importer misreads the model, or the expectation is wrong\n",
        true};
  return Bisector(workload, comparator,
                  expectation.outputs.empty() ? comparator.getReference() : expected,
                  expectation.tolerance, seconds)
      .run();
}

} // namespace tencast::debug
