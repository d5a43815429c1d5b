// A binary search over how many rewrites are applied. The first N are the same whatever follows.
#include "debug/Culprit.h"

#include "debug/Text.h"
#include "debug/Trace.h"
#include "graph/Action.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

namespace tencast::debug {

void RewriteFilter::beforePass(mlir::Pass *pass, Operation *) { passName = pass->getArgument(); }

void RewriteFilter::handle(const mlir::tracing::Action &action, llvm::function_ref<void()> run) {
  const auto *rewrite = dyn_cast<RewriteAction>(&action);
  if (rewrite && ++*count == limit && onLast)
    onLast(action);
  if (!rewrite || (*count <= limit && *count != skippedNumber && rewrite->getName() != skippedName))
    run();
}

Expected<Ending> runFiltered(const Subject &subject, RewriteFilter &filter, double seconds) {
  *filter.count = 0;
  return runInChild(
      [&]() -> Expected<Report> {
        TENCAST_TRY(Tensors outputs, subject.run({&filter}));
        return Report{.tensors = outputs};
      },
      seconds);
}

Expected<Culprit> findCulprit(const Subject &subject, int64_t total, double seconds,
                              llvm::function_ref<bool(const Ending &)> fails) {
  RewriteFilter filter;
  Culprit culprit{total, total};
  // It fails with `culprit.number` rewrites, and does not with `good`.
  for (int64_t good = -1; culprit.number - good > 1;) {
    filter.limit = good < 0 ? 0 : std::midpoint(good, culprit.number);
    TENCAST_TRY(Ending ending, runFiltered(subject, filter, seconds));
    (fails(ending) ? culprit.number : good) = filter.limit;
  }
  if (culprit.number == 0)
    return culprit;

  filter.limit = culprit.number;
  filter.onLast = [&](const mlir::tracing::Action &action) {
    std::vector<std::string> nodes = getNodes(action);
    std::string op = formatOp(cast<Operation *>(action.getContextIRUnits().front()));
    finishChild(
        {llvm::formatv("{0}\n{1}\n  source nodes: {2}\n  applied to:\n    {3}\n", filter.passName,
                       getPatternName(action), formatNodes(nodes, nodes.size()),
                       llvm::join(llvm::split(op, '\n'), "\n    "))});
  };
  TENCAST_TRY(Ending ending, runFiltered(subject, filter, seconds));
  if (ending.kind != Ending::Success || ending.report.text.empty())
    return makeError("two compilations of the model took different steps");
  auto [pass, rest] = StringRef(ending.report.text).split('\n');
  culprit.pass = pass;
  std::tie(culprit.name, culprit.description) = rest.split('\n');
  return culprit;
}

} // namespace tencast::debug
