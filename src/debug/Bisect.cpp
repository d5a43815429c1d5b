// First finds the rewrite from which on the model fails, and then the pass that does the damage:
// a rewrite that is right may still lead a later pass into its fault.
#include "debug/Check.h"
#include "debug/Culprit.h"
#include "debug/KernelCheck.h"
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
  Bisector(const Subject &subject, Judge &judge, Tensors expected, Tolerance tolerance,
           double seconds)
      : subject(subject), judge(judge), expected(std::move(expected)), tolerance(tolerance),
        seconds(seconds) {}

  Expected<Verdict> run() {
    TENCAST_TRY(failure, runFiltered(subject, filter, seconds));
    std::string symptom = getSymptom(failure);
    if (symptom.empty())
      return Verdict{
          llvm::formatv("no fault: with all {0} rewrites, the outputs are right\n", *filter.count)};
    auto fails = [&](const Ending &ending) { return failsAlike(ending); };
    TENCAST_TRY(Culprit culprit, findCulprit(subject, *filter.count, seconds, fails));
    TENCAST_TRY(std::string place, locate(culprit));
    std::string text = "the failure: " + symptom + "\n" + place;
    if (culprit.number == 0)
      return Verdict{text + "it fails with no optional rewrite at all\n", true};

    filter.limit = std::numeric_limits<int64_t>::max();
    filter.skippedNumber = culprit.number;
    TENCAST_TRY(Ending without, runFiltered(subject, filter, seconds));
    text += llvm::formatv(
        "the rewrite that brings it: '{0}' in the pass '{1}', number {2} of {3}\n{4}"
        "with only that one skipped, {5}\n"
        "--mlir-debug-counter=tencast-rewrite-count={2} stops just after it, and ={6} just "
        "before\n",
        culprit.name, culprit.pass, culprit.number, culprit.total, culprit.description,
        getSymptom(without).empty() ? "the outputs are right" : "the model still fails",
        culprit.number - 1);
    return Verdict{text, true};
  }

private:
  /// Empty if all is well.
  std::string getSymptom(const Ending &ending) {
    if (ending.kind != Ending::Success)
      return StringRef(ending.report.text).trim().str();
    return judge.compare(ending.report.tensors, expected).difference;
  }

  /// A crash must be the same crash. Wrong outputs may be wrong in any way.
  bool failsAlike(const Ending &ending) {
    return ending.getSignature() == failure.getSignature() && !getSymptom(ending).empty();
  }

  /// Lines on the pass that does the damage, when the rewrites stop at the culprit.
  Expected<std::string> locate(const Culprit &culprit) {
    if (!failure.getSignature().empty())
      return failure.pass.empty() ? "" : blame(failure.pass, "it fails");
    filter.limit = culprit.number;
    *filter.count = 0;
    TENCAST_TRY(Ending ending, runInChild([&] { return findWrongStage(); }, 8 * seconds));
    return ending.kind == Ending::Success
               ? ending.report.text
               : "the search for the pass failed: " + ending.report.text + "\n";
  }

  static std::string blame(StringRef pass, const llvm::Twine &reason) {
    return ("the pass at fault: '" + pass + "': " + reason + "\n").str();
  }

  Expected<Report> findWrongStage() {
    Snapshots snapshots;
    driver::CompilerContext context(subject.getObservers({&filter, &snapshots}));
    TENCAST_CHECK(driver::compile(context, driver::EntryPoint{subject.source, subject.shapes},
                                  subject.options)
                      .takeError());
    auto isRight = [&](const auto &snapshot) {
      auto outputs = llvm::expectedToOptional(interpreter::run(snapshot.second, subject.inputs));
      return outputs && judge.compare(*outputs, expected).agrees();
    };
    if (!snapshots.functions.empty() && !isRight(snapshots.functions.back()))
      return Report{
          blame(llvm::partition_point(llvm::drop_end(snapshots.functions), isRight)->first,
                "from there on, the interpreter gets wrong outputs from the IR too")};

    // A kernel whose buffers overlap diverges too, so memory comes first.
    Subject spacious = subject;
    spacious.options.reusesMemory = false;
    *filter.count = 0;
    auto outputs = llvm::expectedToOptional(spacious.run({&filter}));
    if (outputs && judge.compare(*outputs, expected).agrees())
      return Report{blame("plan-memory", "it, or 'work-in-place', lets buffers overlap that are "
                                         "both in use: --no-memory-reuse cures it")};

    *filter.count = 0;
    TENCAST_TRY(KernelReport kernels, checkKernels(subject, tolerance, {&filter}));
    if (kernels.divergence)
      return Report{blame("emit-kernels", "it, or the lowering after it, gives wrong code") +
                    describe(*kernels.divergence, "diverges from the interpreter")};
    if (kernels.dependsOnThreads)
      return Report{blame("emit-kernels", "the outputs depend on the number of threads")};
    if (kernels.hasLoops && kernels.runError.empty() &&
        judge.compare(kernels.outputs, expected).agrees())
      return Report{blame("emit-kernels", "each kernel is right until it is inlined into a loop")};

    return Report{blame("bufferize", "the graph and each kernel are right, so it, or "
                                     "'order-kernels', connects them wrongly")};
  }

  const Subject &subject;
  Judge &judge;
  Tensors expected;
  Tolerance tolerance;
  double seconds;
  RewriteFilter filter;
  Ending failure;
};

} // namespace

Expected<Verdict> bisect(const Subject &subject, const Expectation &expectation, double seconds) {
  if (!subject.isGraph)
    return makeError("bisection needs a model, or IR from before `bufferize`");
  TENCAST_CHECK(subject.options.targets.front().checkRunsOnHost());
  driver::CompilerContext context;
  TENCAST_TRY(driver::Module module, driver::import(context, subject.source, subject.shapes));
  TENCAST_TRY(Judge judge, Judge::create(module->lookupSymbol<mlir::func::FuncOp>("main"),
                                         subject.inputs, expectation.tolerance));
  TENCAST_TRY(Tensors expected, expectation.getInOrder(subject.signature));
  if (Comparison read = judge.compare(judge.getReference(), expected); !read.agrees())
    return Verdict{
        "before any pass, the interpreter's outputs already differ from those expected\n  " +
            read.difference +
            "\nso either the importer misreads the model, or the expectation is wrong\n",
        true};
  return Bisector(subject, judge, expectation.outputs.empty() ? judge.getReference() : expected,
                  expectation.tolerance, seconds)
      .run();
}

} // namespace tencast::debug
