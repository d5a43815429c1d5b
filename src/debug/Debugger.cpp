// Breakpoints on actions, and a cursor in the IR. MLIR's ExecutionContext does the stepping.
#include "debug/Debugger.h"

#include "debug/Text.h"

#include "mlir/Debug/ExecutionContext.h"

#include <deque>

namespace tencast::debug {
namespace {

using mlir::tracing::Action;
using mlir::tracing::ActionActiveStack;
using Control = mlir::tracing::ExecutionContext::Control;

struct Breakpoint : mlir::tracing::BreakpointBase<Breakpoint> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Breakpoint)

  Breakpoint(StringRef kind, StringRef name) : kind(kind), name(name) {}
  void print(llvm::raw_ostream &stream) const override { stream << kind << " '" << name << "'"; }

  bool matches(const Action &action) const {
    if (kind == "tag")
      return action.getTag() == name;
    if (kind == "node")
      return llvm::is_contained(getNodes(action), name);
    // MLIR names its patterns by their C++ types, namespaces and all.
    std::string pattern = getPatternName(action);
    return pattern == name ||
           (StringRef(pattern).contains("::") && StringRef(pattern).contains(name));
  }

  std::string kind;
  std::string name;
};

struct Breakpoints : mlir::tracing::BreakpointManagerBase<Breakpoints> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Breakpoints)

  mlir::tracing::Breakpoint *match(const Action &action) const override {
    auto found = llvm::find_if(
        all, [&](const Breakpoint &point) { return point.isEnabled() && point.matches(action); });
    return found == all.end() ? nullptr : &*found;
  }

  mutable std::deque<Breakpoint> all;
};

constexpr auto controls = std::to_array<std::pair<llvm::StringLiteral, Control>>({
    {"apply", Control::Apply},
    {"skip", Control::Skip},
    {"step", Control::Step},
    {"next", Control::Next},
    {"finish", Control::Finish},
});

class Hook;
Hook *activeHook = nullptr;

class Hook : public driver::Observer {
public:
  explicit Hook(const RewriteCounter &counter) : counter(counter), execution(*this) {
    execution.addBreakpointManager(&breakpoints);
    activeHook = this;
    tencastDebuggerStart();
  }
  ~Hook() override { activeHook = nullptr; }

  bool handlesActions() const override { return true; }
  void handle(const Action &action, llvm::function_ref<void()> run) override {
    const auto *pass = dyn_cast<mlir::PassExecutionAction>(&action);
    if (pass && driver::isAdaptor(&pass->getPass()))
      return run();
    isAfterAction = false;
    execution(
        [&] {
          run();
          isAfterAction = true;
        },
        action);
  }

  /// `execution` calls this to ask what to do.
  Control operator()(const ActionActiveStack *stack) {
    // While stepping it also asks after each action, whose op may be gone by then.
    if (isAfterAction)
      return control == Control::Step ? Control::Step : Control::Next;
    stopped = stack;
    control = Control::Apply;
    cursor = getUnit(0);
    tencastDebuggerStop();
    stopped = nullptr;
    return control;
  }

  Expected<std::string> run(StringRef command, StringRef argument) {
    if (StringRef kind = command; kind.consume_front("break-on-"))
      return addBreakpoint(kind, argument);
    if (command == "breakpoints")
      return listBreakpoints();
    if (command == "delete")
      return deleteBreakpoint(argument);
    if (!stopped)
      return makeError("the compiler has not stopped at an action");
    for (auto [name, wanted] : controls)
      if (command == name)
        return control = wanted, "";
    if (command == "context")
      return describe(stopped->getAction()) + "\n" +
             formatCursor(getUnit(0), /*withRegions=*/false);
    if (command == "backtrace")
      return getBacktrace();
    if (command == "cursor-print")
      return formatCursor(cursor, /*withRegions=*/true);
    TENCAST_TRY(Operation * target, findTarget(command, argument));
    if (!target)
      return makeError("there is no such operation; the cursor stays");
    return formatCursor(cursor = target, /*withRegions=*/false);
  }

private:
  Expected<std::string> addBreakpoint(StringRef kind, StringRef name) {
    if (!llvm::is_contained({"tag", "pattern", "node"}, kind) || name.empty())
      return makeError("write break-on-tag, break-on-pattern or break-on-node, and a name");
    breakpoints.all.emplace_back(kind, name);
    return llvm::formatv("breakpoint {0}: {1} '{2}'", breakpoints.all.size(), kind, name);
  }

  std::string listBreakpoints() const {
    std::string text;
    for (auto [index, point] : llvm::enumerate(breakpoints.all))
      if (point.isEnabled())
        text += llvm::formatv("breakpoint {0}: {1} '{2}'\n", index + 1, point.kind, point.name);
    return text.empty() ? "no breakpoints" : text;
  }

  Expected<std::string> deleteBreakpoint(StringRef argument) {
    size_t number = 0;
    if (!argument.empty() &&
        (argument.getAsInteger(10, number) || number == 0 || number > breakpoints.all.size()))
      return makeError("there is no breakpoint '{0}'", argument);
    for (auto [index, point] : llvm::enumerate(breakpoints.all))
      if (number == 0 || number == index + 1)
        point.disable();
    return listBreakpoints();
  }

  std::string describe(const Action &action) const {
    std::string text = counter.describe(action);
    if (const auto *pass = dyn_cast<mlir::PassExecutionAction>(&action))
      text = driver::formatPass(const_cast<mlir::Pass *>(&pass->getPass()));
    return (action.getTag() + " " + text).str();
  }

  /// An enclosing action may have erased its op, so only its name is shown.
  std::string getBacktrace() const {
    std::string text;
    for (const ActionActiveStack *frame = stopped; frame; frame = frame->getParent()) {
      const Action &action = frame->getAction();
      std::string pattern = getPatternName(action);
      text += llvm::formatv("#{0} {1}\n", stopped->getDepth() - frame->getDepth(),
                            pattern.empty() ? describe(action)
                                            : (action.getTag() + " " + pattern).str());
    }
    return text;
  }

  Operation *getUnit(size_t index) const {
    ArrayRef<mlir::IRUnit> units = stopped->getAction().getContextIRUnits();
    return index < units.size() ? dyn_cast<Operation *>(units[index]) : nullptr;
  }

  static std::string formatCursor(Operation *op, bool withRegions) {
    return op ? formatOp(op, withRegions) + "  // " + formatNodes(getHeldNodes(op))
              : "no operation";
  }

  Expected<Operation *> findTarget(StringRef command, StringRef argument) const {
    size_t index = 0;
    if (!argument.empty() && argument.getAsInteger(10, index))
      return makeError("'{0}' is not an index", argument);
    if (command == "cursor-select" || !cursor)
      return getUnit(index);
    if (command == "cursor-parent")
      return cursor->getParentOp();
    if (command == "cursor-next")
      return cursor->getNextNode();
    if (command == "cursor-previous")
      return cursor->getPrevNode();
    if (command == "cursor-operand")
      return index < cursor->getNumOperands() ? cursor->getOperand(index).getDefiningOp() : nullptr;
    SmallVector<Operation *> choices;
    if (command == "cursor-user")
      llvm::append_range(choices, cursor->getUsers());
    else if (command == "cursor-child")
      for (mlir::Region &region : cursor->getRegions())
        llvm::append_range(choices, llvm::make_pointer_range(region.getOps()));
    else
      return makeError("there is no command '{0}'", command);
    return index < choices.size() ? choices[index] : nullptr;
  }

  const RewriteCounter &counter;
  Breakpoints breakpoints;
  mlir::tracing::ExecutionContext execution;
  const ActionActiveStack *stopped = nullptr;
  Control control = Control::Apply;
  Operation *cursor = nullptr;
  bool isAfterAction = false;
};

} // namespace

std::unique_ptr<driver::Observer> createDebuggerHook(const RewriteCounter &counter) {
  return std::make_unique<Hook>(counter);
}

} // namespace tencast::debug

// The assembly keeps each call, and tells the compiler that memory may change meanwhile.
[[gnu::noinline]] void tencastDebuggerStart() { asm volatile("" ::: "memory"); }
[[gnu::noinline]] void tencastDebuggerStop() { asm volatile("" ::: "memory"); }

const char *tencastDebuggerCommand(const char *line) {
  using tencast::debug::activeHook;
  static std::string answer;
  auto [command, argument] = llvm::StringRef(line).trim().split(' ');
  llvm::Expected<std::string> result =
      activeHook ? activeHook->run(command, argument.trim())
                 : tencast::makeError("run the compiler with --mlir-enable-debugger-hook");
  answer = result ? std::move(*result) : "error: " + llvm::toString(result.takeError());
  return answer.c_str();
}
