// Writes the symbol table's keys.
#include "bundle/Describe.h"

#include "bundle/Forms.h"
#include "bundle/Json.h"
#include "bundle/Placeholders.h"
#include "bundle/Quantized.h"

namespace tencast::bundle {
namespace {

namespace json = llvm::json;
using llvm::StringRef;

template <typename Range, typename Function>
json::Array toArray(const Range &range, Function convert) {
  json::Array array;
  for (const auto &element : range)
    array.push_back(convert(element));
  return array;
}

json::Value describeDim(const Dimension &dim) {
  return json::Object{{"name", toText(dim.name)}, {"min", dim.range.min}, {"max", dim.range.max}};
}

/// Describes what belongs to one entry, whose listed dimensions go by their bare names.
class Describer {
public:
  explicit Describer(const Entry &entry, const SymbolTable *symbols = nullptr)
      : entry(entry), symbols(symbols) {}

  json::Object describeModel() const {
    auto describePorts = [&](llvm::ArrayRef<Placeholder> ports, const auto &quantized) {
      return toArray(ports, [&](const Placeholder &port) {
        json::Object object = describe(port);
        if (Quantization quantization = findQuantization(quantized, port.name))
          object["quantization"] = describeQuantization(quantization);
        return object;
      });
    };
    json::Object counts;
    for (const auto &[name, count] : entry.operators)
      counts[toText(name)] = count;
    json::Object table{
        {"inputs", describePorts(entry.signature.inputs, entry.quantization.inputs)},
        {"outputs", describePorts(entry.signature.outputs, entry.quantization.outputs)},
        {"dims", toArray(entry.signature.dims, describeDim)},
        {"operators", std::move(counts)}};
    if (entry.forms)
      describeForms(*entry.forms, table);
    return table;
  }

  json::Object describeEntry() const {
    json::Object table = describeModel();
    table["entry"] = entry.name;
    table["function"] = entry.prefix + "_run";
    table["computed_dims"] = toArray(entry.computedDims, describeDim);
    table["target"] = json::Object{{"triple", entry.target.triple},
                                   {"cpu", entry.target.cpu},
                                   {"features", entry.target.features}};
    table["memory"] = json::Object{{"activations", entry.activationsSize},
                                   {"activations_lower_bound", entry.activationsLowerBound}};
    if (symbols->isForGpu()) {
      table["reads_scalars"] = entry.readsScalars;
      table["uses_seed"] = entry.usesSeed;
    }
    table["checks"] = toArray(entry.checks, [&](const Check &check) {
      json::Object object{{"status", check.status}, {"message", toText(check.message)}};
      if (check.nonNegative)
        object["non_negative"] = describe(*check.nonNegative);
      if (!check.dim.empty())
        object["dim"] = toText(check.dim);
      return object;
    });
    table["kernels"] = toArray(entry.calls, [](const KernelCall &call) {
      return json::Object{{"name", toText(call.kernel)}, {"nodes", toArray(call.nodes, toText)}};
    });
    return table;
  }

  json::Object describe(const Symbol &symbol) const {
    json::Object object{{"category", categoryNames[size_t(symbol.category)]},
                        {"name", toText(symbol.name)},
                        {"type", getInfo(symbol.type).name},
                        {"shape", describe(symbol.shape)},
                        {"size", describe(symbol.size)},
                        {"offset", describe(symbol.offset + getRegionStart(*symbols, symbol))},
                        {"input", symbol.isInput},
                        {"output", symbol.isOutput}};
    if (symbol.category == Category::Placeholder) {
      object["state"] = symbol.isState;
      object["length"] = lengthNames[size_t(symbol.length)];
    } else if (symbol.category == Category::Activation) {
      object["lower"] = symbol.lower;
      object["upper"] = symbol.upper;
    } else if (symbol.category == Category::View) {
      object["strides"] = describe(symbol.strides);
      object["base"] = toText(symbol.base);
      object["base_category"] = categoryNames[size_t(symbol.baseCategory)];
    }
    return object;
  }

private:
  json::Value describe(const Expr &expr) const {
    if (std::optional<int64_t> constant = expr.asConstant())
      return *constant;
    for (const Dimension &dim :
         llvm::concat<const Dimension>(entry.signature.dims, entry.computedDims))
      if (getDimName(expr) == dim.name)
        return toText(dim.name);
    if (std::optional<StringRef> name = getDimName(expr); name && !symbols)
      return toText(*name);
    return json::Object{{"expression", toText(expr.str())}};
  }

  json::Value describe(const Exprs &exprs) const {
    return toArray(exprs, [&](const Expr &expr) { return describe(expr); });
  }

  json::Object describe(const Placeholder &port) const {
    json::Object object{{"name", toText(port.name)},
                        {"type", getInfo(port.type).name},
                        {"shape", describe(port.shape)}};
    if (!symbols)
      return object;
    object["index"] = port.slot;
    if (!port.capacity.empty())
      object["capacity"] = describe(port.capacity);
    if (port.length != Length::Whole)
      object["length"] = lengthNames[size_t(port.length)];
    if (symbols->placeholdersSize) {
      const Symbol &symbol = symbols->placeholders[port.slot];
      object["offset"] = describe(symbol.offset + getRegionStart(*symbols, symbol));
      object["size"] = getLargestSize(port);
    }
    return object;
  }

  const Entry &entry;
  const SymbolTable *symbols; ///< Null before the model is compiled.
};

} // namespace

json::Object describeModel(llvm::ArrayRef<Entry> entries) {
  auto describeNamed = [](const Entry &entry) {
    json::Object named = Describer(entry).describeModel();
    named["entry"] = entry.name;
    return named;
  };
  json::Object table = entries.size() == 1
                           ? Describer(entries.front()).describeModel()
                           : json::Object{{"entries", toArray(entries, describeNamed)}};
  table["format_version"] = formatVersion;
  return table;
}

json::Object describe(const SymbolTable &symbols) {
  json::Array list;
  json::Array entries;
  for (const Symbol &symbol : llvm::concat<const Symbol>(symbols.constants, symbols.placeholders))
    list.push_back(Describer(symbols.entries.front(), &symbols).describe(symbol));
  for (const Entry &entry : symbols.entries) {
    Describer describer(entry, &symbols);
    entries.push_back(describer.describeEntry());
    for (const Symbol &symbol : llvm::concat<const Symbol>(entry.activations, entry.views)) {
      list.push_back(describer.describe(symbol));
      if (symbols.entries.size() > 1)
        list.back().getAsObject()->try_emplace("function", entry.prefix + "_run");
    }
  }

  json::Object table = entries.size() == 1 ? std::move(*entries.front().getAsObject())
                                           : json::Object{{"entries", std::move(entries)}};
  table["format_version"] = symbols.isForGpu() ? gpuFormatVersion : formatVersion;
  table["name"] = symbols.name;
  table["device"] = symbols.device;
  table["symbols"] = std::move(list);
  table["embedded_weights"] = symbols.embedsWeights;
  json::Array windows;
  for (const Window &window : symbols.windows)
    windows.push_back(json::Object{{"index", window.slot}, {"axis", window.axis}});
  if (!windows.empty())
    table["windows"] = std::move(windows);
  json::Object memory{{"constants", symbols.constantsSize},
                      {"placeholders", symbols.placeholdersSize},
                      {"activations", symbols.getActivationsSize()},
                      {"activations_lower_bound", symbols.getActivationsLowerBound()},
                      {"stack", symbols.stackSize}};
  if (std::optional<Block> block = symbols.getBlock())
    memory["block"] = json::Object{{"placeholders", block->placeholders},
                                   {"activations", block->activations},
                                   {"size", block->size}};
  table["memory"] = std::move(memory);
  return table;
}

} // namespace tencast::bundle
