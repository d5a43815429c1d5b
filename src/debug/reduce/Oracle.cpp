// Each test runs in a child, so that it may crash or hang.
#include "debug/reduce/Oracle.h"

#include "debug/Culprit.h"
#include "debug/KernelCheck.h"
#include "debug/Reproducer.h"
#include "debug/Text.h"
#include "driver/Dump.h"
#include "driver/ModelFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

namespace tencast::debug {
namespace {

/// While a model is large, an error of this many times the tolerance is not put down to rounding.
/// The last tests, on small models, always make sure.
constexpr double grossErrorFactor = 10;

bool namesArgument(StringRef command) {
  return command.contains("$1") || command.contains("${1") || command.contains("$@");
}

class ScriptOracle : public Oracle {
public:
  explicit ScriptOracle(StringRef script) {
    if (llvm::sys::fs::is_regular_file(script))
      command = {script.contains('/') ? script.str() : "./" + script.str()};
    else
      command = {"/bin/sh", "-c", script.str() + (namesArgument(script) ? "" : R"( "$1")"), "sh"};
  }

  Expected<std::string> start(const Candidate &candidate, double seconds) override {
    TENCAST_TRY(Ending ending, run(candidate, seconds));
    if (ending.kind == Ending::Success)
      return "the test exits with 0";
    return makeError("the test must exit with 0 for the model itself, and does not{0}{1}",
                     ending.report.text.empty() ? "" : ":\n", ending.report.text);
  }

  Expected<bool> isInteresting(const Candidate &candidate, double seconds) override {
    TENCAST_TRY(Ending ending, run(candidate, seconds));
    return ending.kind == Ending::Success;
  }

private:
  Expected<Ending> run(const Candidate &candidate, double seconds) const {
    std::vector<std::string> arguments = command;
    arguments.push_back(candidate.path);
    return runProgram(arguments, seconds);
  }

  std::vector<std::string> command;
};

Expected<driver::Source> open(const Candidate &candidate) {
  TENCAST_TRY(driver::ModelFile model, driver::ModelFile::open(candidate.path, candidate.isDump));
  return model.getSource();
}

Expected<Subject> makeSubject(const Candidate &candidate, const Trial &trial) {
  TENCAST_TRY(driver::Source source, open(candidate));
  ImportOptions shapes;
  for (const auto &dim : trial.dims)
    if (!candidate.isDump &&
        !llvm::errorToBool(driver::summarize(source, {.dims = {dim}}).takeError()))
      shapes.dims.insert(dim);
  return Subject::create(source, shapes, trial.options, candidate.inputs);
}

class CrashOracle : public Oracle {
public:
  explicit CrashOracle(Trial trial) : trial(std::move(trial)) {}

  Expected<std::string> start(const Candidate &candidate, double seconds) override {
    TENCAST_TRY(failure, runInChild([&] { return run(candidate); }, seconds));
    if (failure.kind == Ending::Crash || failure.kind == Ending::InternalError)
      return failure.report.text;
    if (failure.kind == Ending::Success)
      return makeError("the model does not crash the compiler");
    return makeError("this is neither a crash nor an internal error, so it takes --test: {0}",
                     failure.report.text);
  }

  Expected<bool> isInteresting(const Candidate &candidate, double seconds) override {
    TENCAST_TRY(Ending ending, runInChild([&] { return run(candidate); }, seconds));
    return ending.getSignature() == failure.getSignature();
  }

private:
  /// Goes no further than the first failure did.
  Expected<Report> run(const Candidate &candidate) const {
    if (candidate.isDump) {
      TENCAST_TRY(driver::Source source, open(candidate));
      if (source.buffer->getBuffer().contains(driver::reproducerResource)) {
        TENCAST_CHECK(runReproducer(source, trial.options.observers).takeError());
        return Report();
      }
    }
    TENCAST_TRY(Subject subject, makeSubject(candidate, trial));
    if (failure.pass.empty() &&
        !llvm::errorToBool(trial.options.targets.front().checkRunsOnHost())) {
      TENCAST_CHECK(subject.run({}).takeError());
      return Report();
    }
    TENCAST_TRY(
        bundle::Parts parts,
        driver::compile(driver::EntryPoint{subject.source, subject.shapes}, subject.options));
    if (failure.pass.empty() || failure.pass == "emit-object")
      TENCAST_CHECK(bundle::emitObject(std::move(parts.code), parts.symbols).takeError());
    return Report();
  }

  Trial trial;
  Ending failure;
};

class MismatchOracle : public Oracle {
public:
  explicit MismatchOracle(Trial trial) : trial(std::move(trial)) {}

  Expected<std::string> start(const Candidate &candidate, double seconds) override {
    TENCAST_TRY(Ending ending, runInChild([&] { return observe(candidate); }, seconds));
    if (ending.kind != Ending::Success)
      return makeError("the model gives no outputs to compare: {0}", ending.report.text);
    if (ending.report.text.empty())
      return makeError("the compiled model agrees with the interpreter on these inputs");
    auto fields = llvm::to_vector_of<std::string>(llvm::split(ending.report.text, '\0'));
    symptom = fields[0];
    nodes.assign(fields.begin() + 2, fields.end());
    return fields[1];
  }

  Error refine(const Candidate &candidate, double seconds) override {
    if (!StringRef(symptom).starts_with(wrongOutputs))
      return Error::success();
    // A search takes about this many compilations.
    TENCAST_TRY(Ending ending,
                runInChild([&] { return findRewrite(candidate, seconds); }, 16 * seconds));
    if (ending.kind == Ending::Success)
      rewrite = ending.report.text;
    return Error::success();
  }

  Expected<bool> isInteresting(const Candidate &candidate, double seconds) override {
    TENCAST_TRY(Ending ending, runInChild([&] { return observe(candidate); }, seconds));
    return ending.kind == Ending::Success &&
           StringRef(ending.report.text).split('\0').first == symptom;
  }

private:
  static constexpr llvm::StringLiteral wrongOutputs = "outputs";

  static Report describe(StringRef place, const Comparison &comparison, StringRef text,
                         std::vector<std::string> fields = {}) {
    fields.insert(fields.begin(),
                  {place.str() + (comparison.isNaN ? " with a NaN" : ""), text.str()});
    return {llvm::join(fields, StringRef("\0", 1))};
  }

  template <typename Use>
  Expected<Report> withJudge(const Subject &subject, Use use) const {
    if (!subject.isGraph)
      return Report();
    driver::CompilerContext context;
    TENCAST_TRY(driver::Module module, driver::import(context, subject.source, subject.shapes));
    TENCAST_TRY(Judge judge, Judge::create(module->lookupSymbol<mlir::func::FuncOp>("main"),
                                           subject.inputs, trial.tolerance));
    return use(judge);
  }

  /// The text is empty, or else holds the symptom, a description, and any nodes.
  Expected<Report> observe(const Candidate &candidate) const {
    TENCAST_TRY(Subject subject, makeSubject(candidate, trial));
    if (!StringRef(symptom).starts_with(wrongOutputs)) {
      TENCAST_TRY(KernelReport kernels, checkKernels(subject, trial.tolerance, {}, nodes));
      if (const std::optional<Finding> &found = kernels.divergence)
        return describe(StringRef(found->kernel).rsplit('_').first, found->comparison,
                        debug::describe(*found, "diverges from the interpreter"), found->nodes);
      if (!symptom.empty())
        return Report();
    }
    return withJudge(subject, [&](Judge &judge) -> Expected<Report> {
      Comparison comparison = compare(judge, subject.run({}));
      RewriteFilter filter;
      filter.skippedName = rewrite;
      if (comparison.agrees() ||
          (!rewrite.empty() && !compare(judge, subject.run({&filter})).agrees()))
        return Report();
      return describe(wrongOutputs, comparison, comparison.difference);
    });
  }

  /// The interpreter has run, so a check that fails in the compiled model is a mismatch too.
  static Comparison compare(Judge &judge, Expected<Tensors> outputs) {
    if (outputs)
      return judge.compare(*outputs);
    std::string message = llvm::toString(outputs.takeError());
    return {.difference = StringRef(message).contains(internalError) ? "" : message};
  }

  /// The name of a rewrite without which the outputs are right, if there is one.
  Expected<Report> findRewrite(const Candidate &candidate, double seconds) const {
    TENCAST_TRY(Subject subject, makeSubject(candidate, trial));
    return withJudge(subject, [&](Judge &judge) -> Expected<Report> {
      auto fails = [&](const Ending &ending) {
        return ending.kind != Ending::Success || !judge.compare(ending.report.tensors).agrees();
      };
      RewriteFilter filter;
      TENCAST_CHECK(runFiltered(subject, filter, seconds).takeError());
      TENCAST_TRY(Culprit culprit, findCulprit(subject, *filter.count, seconds, fails));
      filter.skippedName = culprit.name;
      TENCAST_TRY(Ending without, runFiltered(subject, filter, seconds));
      return Report{fails(without) ? "" : culprit.name};
    });
  }

  Trial trial;
  std::string symptom; ///< Empty until the first test.
  std::vector<std::string> nodes;
  std::string rewrite;
};

} // namespace

std::unique_ptr<Oracle> createScriptOracle(StringRef script) {
  return std::make_unique<ScriptOracle>(script);
}

std::unique_ptr<Oracle> createCrashOracle(Trial trial) {
  return std::make_unique<CrashOracle>(std::move(trial));
}

std::unique_ptr<Oracle> createMismatchOracle(Trial trial) {
  trial.tolerance.grossFactor = grossErrorFactor;
  return std::make_unique<MismatchOracle>(std::move(trial));
}

} // namespace tencast::debug
