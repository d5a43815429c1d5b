// The summaries that LLDB shows for our types and MLIR's.
#include "debug/Debugger.h"
#include "debug/Text.h"
#include "memory/Planner.h"
#include "support/Literal.h"

namespace tencast::debug {
namespace {

/// A summary is one line. The limit also bounds the harm of a variable that has no value yet.
constexpr size_t maxItems = 16;

std::string formatOperation(const void *word) {
  auto *op = static_cast<Operation *>(const_cast<void *>(word));
  return formatOp(op, /*withRegions=*/false) + " of " + formatNodes(getHeldNodes(op));
}

std::string formatValue(const void *word) {
  Value value = Value::getFromOpaquePointer(word);
  std::string text;
  llvm::raw_string_ostream stream(text);
  value.printAsOperand(stream, mlir::OpPrintingFlags().useLocalScope());
  stream << " : " << value.getType();
  if (Operation *op = value.getDefiningOp())
    stream << " from " << op->getName() << " of " << formatNodes(getHeldNodes(op));
  return text;
}

template <typename Handle>
std::string formatHandle(const void *word) {
  return llvm::formatv("{0}", Handle::getFromOpaquePointer(word));
}

template <typename List>
std::string formatList(const List &list) {
  return llvm::formatv("[{0}{1}]", llvm::iterator_range(ArrayRef(list).take_front(maxItems)),
                       list.size() > maxItems ? ", ..." : "");
}

std::string formatExpr(const Expr &expr) { return expr.str(); }

std::string formatTensor(const HostTensor &tensor) {
  if (tensor.type > ElementType::Float4E2M1 || !tensor.data)
    return "no data";
  std::string text = getInfo(tensor.type).name.str() + " " + formatList(tensor.shape);
  int64_t count = tensor.getElementCount();
  for (int64_t i = 0; i < std::min<int64_t>(count, maxItems); ++i)
    text += " " + formatElement(tensor, i);
  return count > int64_t(maxItems) ? text + " ..." : text;
}

std::string formatPlan(const memory::Plan &plan) {
  return llvm::formatv("{0} bytes (at least {1}) for {2} buffers at {3}", plan.size,
                       plan.lowerBound, plan.offsets.size(), formatList(plan.offsets));
}

template <typename T, std::string (*Format)(const T &)>
std::string formatAt(const void *address) {
  return Format(*static_cast<const T *>(address));
}

constexpr auto formatters =
    std::to_array<std::pair<llvm::StringLiteral, std::string (*)(const void *)>>({
        {"operation", formatOperation},
        {"value", formatValue},
        {"type", formatHandle<Type>},
        {"attribute", formatHandle<mlir::Attribute>},
        {"expr", formatAt<Expr, formatExpr>},
        {"expr-array", formatAt<ArrayRef<Expr>, formatList>},
        {"expr-vector", formatAt<llvm::SmallVectorImpl<Expr>, formatList>},
        {"tensor", formatAt<HostTensor, formatTensor>},
        {"plan", formatAt<memory::Plan, formatPlan>},
    });

} // namespace
} // namespace tencast::debug

const char *tencastDebuggerFormat(const char *kind, const void *word) {
  static std::string summary;
  summary = word ? "error: no such kind" : "null";
  for (auto [name, format] : tencast::debug::formatters)
    if (word && name == kind)
      summary = format(word);
  return summary.c_str();
}
