// Lays the report out as headed sections of aligned columns.
#include "bundle/Report.h"

#include "bundle/Forms.h"
#include "bundle/Placeholders.h"
#include "bundle/Quantized.h"
#include "support/ComplexTypes.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::bundle {
namespace {

using llvm::formatv;
using Rows = std::vector<std::pair<std::string, std::string>>;

/// A model's names must not be able to drive the terminal.
std::string replaceControls(std::string text) {
  std::ranges::replace_if(text, [](char c) { return llvm::isASCII(c) && !llvm::isPrint(c); }, '?');
  return text;
}

std::string formatSection(llvm::StringRef title, const Rows &rows) {
  size_t width = 0;
  for (const auto &row : rows)
    width = std::max(width, row.first.size());
  std::string text = title.str() + (rows.empty() ? ": none\n" : ":\n");
  for (const auto &[name, value] : rows)
    text += "  " + replaceControls(name + std::string(width - name.size() + 2, ' ') + value) + "\n";
  return text;
}

std::string formatPlaceholder(const Placeholder &placeholder, bool isComplex) {
  auto format = [&](llvm::ArrayRef<Expr> shape) { return formatShape(shape.drop_back(isComplex)); };
  std::string text =
      getTypeName(placeholder.type, isComplex).str() + " " + format(placeholder.shape);
  if (!placeholder.capacity.empty())
    text += " in " + format(placeholder.capacity);
  if (placeholder.length != Length::Whole)
    text += placeholder.length == Length::Partial ? ", partial" : ", padded";
  return text;
}

std::string formatPlaceholders(const Entry &entry, bool areInputs) {
  const auto &quantized = areInputs ? entry.quantization.inputs : entry.quantization.outputs;
  Rows rows;
  for (const Placeholder &placeholder :
       areInputs ? entry.signature.inputs : entry.signature.outputs) {
    const PortForm *form = findForm(entry, areInputs, placeholder.name);
    rows.emplace_back(placeholder.name, formatPlaceholder(placeholder, form && form->isComplex));
    if (Quantization quantization = findQuantization(quantized, placeholder.name))
      rows.back().second += ", " + formatQuantization(quantization);
    if (form && !form->isArray())
      rows.back().second += ", " + formatForm(*form, areInputs);
  }
  return formatSection(areInputs ? "inputs" : "outputs", rows);
}

std::string formatDims(llvm::StringRef title, llvm::ArrayRef<Dimension> dims) {
  Rows rows;
  for (const Dimension &dim : dims)
    rows.emplace_back(dim.name, isBounded(dim)
                                    ? formatv("{0}..{1}", dim.range.min, dim.range.max).str()
                                    : "unbounded");
  return formatSection(title, rows);
}

std::string formatBytes(int64_t bytes) {
  if (bytes < 10'000)
    return formatv("{0} bytes", bytes);
  if (bytes < 10'000'000)
    return formatv("{0:F1} kB", double(bytes) / 1e3);
  return formatv("{0:F1} MB", double(bytes) / 1e6);
}

std::string formatKernels(llvm::ArrayRef<KernelCall> calls) {
  constexpr size_t shown = 3;
  Rows rows;
  for (const KernelCall &call : calls) {
    std::string nodes = llvm::join(llvm::ArrayRef(call.nodes).take_front(shown), ", ");
    if (call.nodes.size() > shown)
      nodes += formatv(" and {0} more", call.nodes.size() - shown);
    rows.emplace_back(call.kernel, nodes);
  }
  return formatSection("kernels", rows);
}

std::string formatStates(llvm::ArrayRef<Symbol> placeholders) {
  Rows rows;
  for (const Symbol &symbol : placeholders)
    if (symbol.isState)
      rows.emplace_back(symbol.name, formatBytes(symbol.size.getConstantTerm()));
  return rows.empty() ? "" : formatSection("state", rows);
}

std::string formatMemory(const SymbolTable &symbols) {
  std::string placeholders = "follow the dimensions";
  std::string activations = placeholders;
  if (symbols.placeholdersSize)
    placeholders = formatBytes(*symbols.placeholdersSize);
  if (std::optional<int64_t> size = symbols.getActivationsSize())
    activations = formatv("{0} (lower bound {1})", formatBytes(*size),
                          formatBytes(symbols.getActivationsLowerBound()));
  return formatSection("memory", {{"constants", formatBytes(symbols.constantsSize)},
                                  {"placeholders", placeholders},
                                  {"activations", activations},
                                  {"stack", formatBytes(symbols.stackSize)}});
}

std::string formatDeclared(const Entry &entry) {
  Rows counts;
  for (const auto &[name, count] : entry.operators)
    counts.emplace_back(name, std::to_string(count));
  return formatPlaceholders(entry, /*areInputs=*/true) +
         formatPlaceholders(entry, /*areInputs=*/false) +
         formatDims("free dimensions", entry.signature.dims) + formatSection("operators", counts);
}

} // namespace

std::string formatModelReport(llvm::ArrayRef<Entry> entries) {
  auto format = [&](const Entry &entry) {
    return (entries.size() > 1 ? entry.name + "\n" : "") + formatDeclared(entry);
  };
  return llvm::join(llvm::map_range(entries, format), "\n");
}

std::string formatReport(const SymbolTable &symbols) {
  std::string text;
  for (const Entry &entry : symbols.entries) {
    text += formatv("{0}, for {1}{2} on {3}\n", symbols.getPrefix(entry),
                    symbols.isForGpu() ? symbols.device + " with " : "", entry.target.cpu,
                    entry.target.triple);
    text += formatDeclared(entry);
    if (!entry.computedDims.empty())
      text += formatDims("computed sizes", entry.computedDims);
    text += formatKernels(entry.calls) + (symbols.entries.size() > 1 ? "\n" : "");
  }
  return text + formatStates(symbols.placeholders) + formatMemory(symbols);
}

} // namespace tencast::bundle
