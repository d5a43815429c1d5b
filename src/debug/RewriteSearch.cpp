// A binary search over how many rewrites are applied. The first N are the same whatever follows.
#include "debug/RewriteSearch.h"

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

Expected<ChildResult> runFiltered(const Workload &workload, RewriteFilter &filter, double seconds) {
  *filter.count = 0;
  return runInChild(
      [&]() -> Expected<ChildOutput> {
        TENCAST_TRY(Tensors outputs, workload.run({&filter}));
        return ChildOutput{.tensors = outputs};
      },
      seconds);
}

Expected<FirstBadRewrite> findFirstBadRewrite(const Workload &workload, int64_t total,
                                              double seconds,
                                              llvm::function_ref<bool(const ChildResult &)> fails) {
  RewriteFilter filter;
  FirstBadRewrite firstBad{total, total};
  // It fails with `firstBad.number` rewrites, and does not with `good`.
  for (int64_t good = -1; firstBad.number - good > 1;) {
    filter.limit = good < 0 ? 0 : std::midpoint(good, firstBad.number);
    TENCAST_TRY(ChildResult child, runFiltered(workload, filter, seconds));
    (fails(child) ? firstBad.number : good) = filter.limit;
  }
  if (firstBad.number == 0)
    return firstBad;

  filter.limit = firstBad.number;
  filter.onLast = [&](const mlir::tracing::Action &action) {
    std::vector<std::string> nodes = getNodes(action);
    std::string op = formatOp(cast<Operation *>(action.getContextIRUnits().front()));
    finishChild(
        {llvm::formatv("{0}\n{1}\n  source nodes: {2}\n  applied to:\n    {3}\n", filter.passName,
                       getPatternName(action), formatNodes(nodes, nodes.size()),
                       llvm::join(llvm::split(op, '\n'), "\n    "))});
  };
  TENCAST_TRY(ChildResult child, runFiltered(workload, filter, seconds));
  if (child.kind != ChildResult::Success || child.output.text.empty())
    return makeError("two compilations of the model took different steps");
  auto [pass, rest] = StringRef(child.output.text).split('\n');
  firstBad.pass = pass;
  std::tie(firstBad.name, firstBad.description) = rest.split('\n');
  return firstBad;
}

} // namespace tencast::debug
