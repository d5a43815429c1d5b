// Fills in EsModule.mjs.in with a description of the bundle, and EsModule.d.mts.in with its types.
#include "bundle/EsModule.h"

#include "bundle/Header.h"
#include "bundle/Json.h"
#include "bundle/Placeholders.h"
#include "bundle/Quantized.h"
#include "bundle/Runtime.h"
#include "bundle/Template.h"
#include "object/Wasm.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/JSON.h"

namespace tencast::bundle {
namespace {

namespace json = llvm::json;
using llvm::formatv;
using llvm::StringRef;

/// The typed array that matches the type's C type.
std::string getArrayClass(ElementType type) {
  const ElementInfo &element = getInfo(type);
  StringRef kind = !element.cType.ends_with("_t")   ? "Float"
                   : element.cType.starts_with("u") ? "Uint"
                                                    : "Int";
  return formatv("{0}{1}{2}Array", element.bytes == 8 && kind != "Float" ? "Big" : "", kind,
                 8 * element.bytes);
}

std::string toUtf8(StringRef text) { return json::isUTF8(text) ? text.str() : json::fixUTF8(text); }

std::string quoteForScript(StringRef text) { return formatv("{0}", json::Value(toUtf8(text))); }

/// The size of the weights that the script must put into the module's memory.
int64_t getSeparateSize(const SymbolTable &symbols) {
  return symbols.embedsWeights ? 0 : symbols.constantsSize;
}

/// A free axis is an object, which for an input names the index of its dimension.
json::Value describeForScript(const Placeholder &port, llvm::ArrayRef<Dimension> dims,
                              const std::map<std::string, Quantization> &quantized) {
  json::Array shape;
  for (const Expr &extent : port.shape) {
    const auto *dim = std::ranges::find(dims, getDimName(extent), &Dimension::name);
    shape.push_back(extent.isConstant() ? json::Value(extent.getConstantTerm())
                    : dim == dims.end() ? json::Object()
                                        : json::Object{{"dim", dim - dims.begin()}});
  }
  json::Object object{{"name", toUtf8(port.name)},
                      {"type", getInfo(port.type).name},
                      {"array", getArrayClass(port.type)},
                      {"slot", port.slot},
                      {"shape", std::move(shape)}};
  json::Array capacity;
  for (auto [room, extent] : llvm::zip_first(port.capacity, port.shape))
    capacity.push_back(room == extent ? std::nullopt : room.asConstant());
  if (!capacity.empty())
    object["capacity"] = std::move(capacity);
  if (port.length != Length::Whole)
    object["length"] = lengthNames[size_t(port.length)];
  if (Quantization quantization = findQuantization(quantized, port.name))
    object["quantization"] = describeQuantization(quantization);
  return object;
}

json::Value describeForScript(const Entry &entry, const SymbolTable &symbols) {
  const Signature &signature = entry.signature;
  json::Array dims;
  json::Array inputs;
  json::Array outputs;
  json::Array checks;
  for (const Dimension &dim : signature.dims)
    dims.push_back(
        json::Object{{"name", toUtf8(dim.name)}, {"min", dim.range.min}, {"max", dim.range.max}});
  for (const Placeholder &input : signature.inputs)
    inputs.push_back(describeForScript(input, signature.dims, entry.quantization.inputs));
  for (const Placeholder &output : signature.outputs)
    outputs.push_back(describeForScript(output, {}, entry.quantization.outputs));
  for (const Check &check : entry.checks)
    checks.push_back(toUtf8(check.message));
  return json::Object{{"name", entry.name},
                      {"function", symbols.getPrefix(entry) + "_run"},
                      {"dims", std::move(dims)},
                      {"inputs", std::move(inputs)},
                      {"outputs", std::move(outputs)},
                      {"checks", std::move(checks)}};
}

/// The types of array that `run` takes for an input.
std::string formatFeedType(ElementType type) {
  const ElementInfo &element = getInfo(type);
  std::string array = getArrayClass(type);
  bool holdsBits = element.bits < 8 || (element.kind == ElementKind::Float && element.bytes < 4);
  StringRef number = element.kind == ElementKind::Bool ? "(boolean | number)"
                     : array.starts_with("Big")        ? "(bigint | number)"
                                                       : "number";
  return formatv("Feed<{0}{1}{2}>", array, type == ElementType::UInt8 ? " | Uint8ClampedArray" : "",
                 holdsBits ? "" : formatv(" | readonly {0}[]", number).str());
}

/// An object's type, with a member for each port that `getType` gives text for.
std::string formatMembers(llvm::ArrayRef<Placeholder> ports, StringRef role,
                          llvm::function_ref<std::string(const Placeholder &)> getType) {
  std::string text = "    {\n";
  llvm::StringSet<> names; // A model may list an output twice.
  for (const Placeholder &port : ports)
    if (std::string type = getType(port); !type.empty() && names.insert(port.name).second)
      text += formatv("      /** {0} */\n      {1}{2};\n", describePort(role, port),
                      quoteForScript(port.name), type);
  return text + "    },\n";
}

std::string formatEntryType(const Entry &entry, const SymbolTable &symbols) {
  const Signature &signature = entry.signature;
  auto getFeed = [&](const Placeholder &port) {
    bool mayLieThere = symbols.placeholders[port.slot].isOutput;
    return (mayLieThere ? "?: " : ": ") + formatFeedType(port.type);
  };
  auto getResult = [&](const Placeholder &port) {
    bool isState = symbols.placeholders[port.slot].isState;
    return isState ? "" : ": Tensor<" + getArrayClass(port.type) + ">";
  };
  auto getArray = [](const Placeholder &port) { return ": " + getArrayClass(port.type); };
  auto dims = llvm::map_range(signature.dims,
                              [](const Dimension &dim) { return quoteForScript(dim.name); });
  return formatv("  readonly \"{0}\": Entry<\n{1}{2}{3}{4}    {5}\n  >;\n", entry.name,
                 formatMembers(signature.inputs, "input", getFeed),
                 formatMembers(signature.outputs, "output", getResult),
                 formatMembers(signature.inputs, "input", getArray),
                 formatMembers(signature.outputs, "output", getArray),
                 signature.dims.empty() ? "never" : llvm::join(dims, " | "));
}

} // namespace

std::string formatEsModule(const SymbolTable &symbols) {
  json::Array slots;
  json::Array windows;
  json::Array entries;
  for (const Symbol &array : symbols.placeholders)
    slots.push_back(
        json::Object{{"size", array.size.getConstantTerm()}, {"isState", array.isState}});
  for (const Window &window : symbols.windows)
    windows.push_back(window.slot);
  for (const Entry &entry : symbols.entries)
    entries.push_back(describeForScript(entry, symbols));
  json::Value description = json::Object{{"mark", object::wasm::getMark(symbols.tag)},
                                         {"weightsSize", getSeparateSize(symbols)},
                                         {"activationsSize", symbols.getActivationsSize()},
                                         {"slots", std::move(slots)},
                                         {"windows", std::move(windows)},
                                         {"entries", std::move(entries)}};
  // A bundler fails on the URL of a file that is not there.
  std::string readWeights = "\n    open(weights ?? new URL(\"./" + symbols.name +
                            ".weights.bin\", import.meta.url)).then(getContent),";
  return formatBanner(symbols) +
         fillTemplate(esModule, {{"", "@"},
                                 {"NAME", symbols.name},
                                 {"BUNDLE", formatv("{0}", description)},
                                 {"READ_WEIGHTS", getSeparateSize(symbols) ? readWeights : ""}});
}

std::string formatEsTypes(const SymbolTable &symbols) {
  std::string entries;
  for (const Entry &entry : symbols.entries)
    entries += formatEntryType(entry, symbols);
  bool hasOne = symbols.entries.size() == 1;
  bool needsWeights = getSeparateSize(symbols) > 0;
  return formatBanner(symbols) +
         fillTemplate(esTypes, {{"ENTRIES", entries},
                                {"BASE", hasOne ? " extends AnyEntry" : ""},
                                {"WEIGHTS_PARAMETER", needsWeights ? ", weights: Bytes" : ""},
                                {"WEIGHTS_SOURCE",
                                 needsWeights ? "\n  weights?: Source | Promise<Source>;" : ""}});
}

} // namespace tencast::bundle
