// Follows a node by its name in the locations of ops.
#include "debug/Explain.h"

#include "debug/Text.h"
#include "debug/Trace.h"
#include "graph/Action.h"
#include "graph/Control.h"
#include "program/Passes.h"
#include "program/Program.h"

#include "mlir/IR/AsmState.h"
#include "llvm/ADT/StringExtras.h"

namespace tencast::debug {
namespace {

constexpr size_t maxSuggestions = 5;

std::string indent(StringRef text) {
  return "  " + llvm::join(llvm::split(text.rtrim(), '\n'), "\n  ") + "\n";
}

class Follower : public driver::Observer {
public:
  Follower(StringRef node, const RewriteCounter &counter) : node(node), counter(counter) {}

  void beforePass(mlir::Pass *pass, Operation *op) override {
    if (std::exchange(hasStarted, true))
      return;
    op->walk([&](Operation *nested) {
      for (const std::string &name : getHeldNodes(nested))
        names.insert(name);
    });
    if (std::string ops = showChange(op); !ops.empty())
      text += "as it was read\n" + ops;
  }

  void afterPass(mlir::Pass *pass, Operation *op, driver::Outcome) override {
    std::string change = std::exchange(decisions, {}) + (isPlanned ? "" : showChange(op));
    // The passes on programs run twice, and the second time on the weights.
    auto module = isa<program::EntryOp>(op) ? op->getParentOfType<mlir::ModuleOp>()
                                            : dyn_cast<mlir::ModuleOp>(op);
    bool isWeights = module && module.getSymName().value_or("").starts_with(program::weightsModule);
    if (!change.empty() || (!isWeights && !isPlanned))
      text +=
          llvm::formatv("{0}{1}{2}\n{3}", pass->getArgument(), isWeights ? ", on the weights" : "",
                        change.empty() ? ": no change" : "", change);
  }

  void afterPlanning(Operation *module) override {
    isPlanned = true;
    module->walk([&](program::CallOp call) {
      if (!holds(call))
        return;
      bool isWeights =
          call->getParentOfType<mlir::ModuleOp>().getSymName() == program::weightsModule;
      std::vector<std::string> nodes = getHeldNodes(call);
      kernels += llvm::formatv("kernel '{0}' holds {1}{2}\n", call.getKernel(),
                               formatNodes(nodes, nodes.size()),
                               isWeights ? "; it runs once, to compute the weights" : "");
    });
  }

  bool handlesActions() const override { return true; }
  void handle(const mlir::tracing::Action &action, llvm::function_ref<void()> run) override {
    if (isa<RewriteAction, NoteAction>(action) && llvm::is_contained(getNodes(action), node))
      decisions += indent(counter.describe(action));
    run();
  }

  std::string getText() const {
    return text + (kernels.empty() ? "no kernel holds the node\n" : kernels);
  }

  std::set<std::string> names; ///< Of all nodes that left an op.

private:
  bool holds(Operation *op) const { return llvm::is_contained(getHeldNodes(op), node); }

  /// The ops on whole tensors or buffers that hold the node.
  SmallVector<Operation *> findHolders(Operation *root) const {
    SmallVector<Operation *> holders;
    root->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<mlir::ModuleOp, mlir::func::FuncOp, program::EntryOp>(op))
        return mlir::WalkResult::advance();
      bool isHolder = !isa<program::KernelOp>(op) && holds(op);
      if (isHolder)
        holders.push_back(op);
      bool isControl = graph::isControl(op) || isa<program::IfOp, program::LoopOp>(op);
      return isControl && !isHolder ? mlir::WalkResult::advance() : mlir::WalkResult::skip();
    });
    return holders;
  }

  /// The node's ops, unless they are as they were. The names of values do not count.
  std::string showChange(Operation *scope) {
    Operation *root = getRoot(scope);
    mlir::AsmState state(root, mlir::OpPrintingFlags().useLocalScope());
    std::string shown;
    std::string content;
    llvm::raw_string_ostream stream(shown);
    for (Operation *holder : findHolders(root)) {
      holder->print(stream, state);
      stream << '\n';
      content += formatOp(*mlir::OwningOpRef<Operation *>(holder->clone()));
    }
    if (std::exchange(lastContent, content) == content)
      return "";
    return indent(shown.empty() ? "no operation is left of the node" : shown);
  }

  std::string node;
  const RewriteCounter &counter;
  bool hasStarted = false;
  bool isPlanned = false;
  std::string text;
  std::string decisions; ///< Of the pass that is running.
  std::string lastContent;
  std::string kernels;
};

Error makeUnknownError(StringRef node, std::vector<std::string> names) {
  auto getDistance = [&](StringRef name) {
    return std::pair(name.contains_insensitive(node) ? 0 : name.edit_distance(node), name);
  };
  std::ranges::sort(names, {}, getDistance);
  names.resize(std::min(names.size(), maxSuggestions));
  if (names.empty())
    return makeError("there is no node '{0}': the IR names no source node at all", node);
  return makeError("there is no node '{0}'; the nearest are {1}", node,
                   formatNodes(names, maxSuggestions));
}

} // namespace

Expected<std::string> explain(const driver::EntryPoint &point, driver::CompileOptions options,
                              StringRef wanted) {
  TENCAST_TRY(auto names, point.source.frontend->readNodeNames(point.source));
  importer::NodeNames known = std::move(names).value_or(importer::NodeNames());
  std::string node = wanted.str();
  if (auto producer = known.producers.find(node);
      !known.nodes.contains(node) && producer != known.producers.end())
    node = producer->second;

  TENCAST_TRY(std::unique_ptr<RewriteCounter> counter, RewriteCounter::create());
  Follower follower(node, *counter);
  options.observers.insert(options.observers.end(), {counter.get(), &follower});
  TENCAST_CHECK(driver::compile(point, options).takeError());
  if (follower.names.contains(node))
    return follower.getText();
  if (known.nodes.contains(node))
    return "the node '" + node +
           "' left no operation: it only passes a tensor on, computes a shape or a small constant, "
           "repeats an earlier node, or no output needs it\n";
  known.nodes.merge(follower.names);
  return makeUnknownError(node, {known.nodes.begin(), known.nodes.end()});
}

} // namespace tencast::debug
