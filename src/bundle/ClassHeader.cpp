// Writes the C++ header: Class.hpp.in, with the device's members and each entry point's.
#include "bundle/Header.h"
#include "bundle/Names.h"
#include "bundle/Placeholders.h"
#include "bundle/Runtime.h"
#include "bundle/Template.h"
#include "support/ComplexTypes.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::bundle {
namespace {

using llvm::formatv;
using llvm::StringRef;
using Texts = std::vector<std::string>;

constexpr StringRef cpuSummary =
    "The model with its buffers. Only the constructor and load_weights allocate. An object serves "
    "one\n * call at a time; several may share one copy of the weights.";
constexpr StringRef gpuSummary =
    "The model's calls on a GPU. It owns no memory. Each input's and output's data is a pointer "
    "to\n"
    " * the GPU's memory, and run and reset only enqueue their work, as the C header describes.";

constexpr StringRef ringMethods = R"(
  /* Sliding windows are kept as rings, until an accessor of one is used: the caller may then hold a
   * pointer, so the state stays in plain order. This goes back to rings, which are faster. */
  void use_rings() { uses_rings_ = true; }
)";
constexpr StringRef ringFields = R"(  mutable int64_t window_starts_[@COUNT@] = {};
  mutable bool uses_rings_ = true;

  /* Another bundle's header may have come first, with an earlier and shorter tencast_call. */
  template <typename Call>
  static auto give_starts(Call *to, int64_t *starts) -> decltype(void(to->window_starts)) {
    to->window_starts = starts;
  }
  static void give_starts(void *, int64_t *) {}

  void unwrap() const {
    tencast_call rings{};
    rings.size = sizeof rings;
    rings.placeholders = placeholders_.data();
    rings.dims = @DIMS@;
    give_starts(&rings, window_starts_);
    ::@NAME@_unwrap(&rings);
  }
  void leave_rings() const {
    if (!uses_rings_)
      return;
    unwrap();
    uses_rings_ = false;
  }
)";

class ClassWriter {
public:
  explicit ClassWriter(const SymbolTable &symbols) : symbols(symbols) {}

  std::string write() {
    for (auto [index, variants] : llvm::enumerate(symbols.getEntryPoints())) {
      entry = &variants.front();
      number = index;
      writeEntry();
    }
    if (!symbols.windows.empty()) {
      methods += ringMethods;
      fields += fillTemplate(
          ringFields, {{"NAME", symbols.name},
                       {"COUNT", std::to_string(symbols.windows.size())},
                       {"DIMS", symbols.entries[0].signature.dims.empty() ? "nullptr" : "dims0_"}});
    }
    Texts offsets;
    for (const Symbol &array : symbols.placeholders)
      offsets.push_back(array.offset.str());
    bool isForGpu = symbols.isForGpu();
    llvm::StringMap<std::string> values = {
        {"SUMMARY", (isForGpu ? gpuSummary : cpuSummary).str()},
        {"BAD_CALL", isForGpu ? "an array or a region is null or misaligned"
                              : "an array is null, or the weights are misaligned"},
        {"NAME", symbols.name},
        {"TAG", symbols.tag},
        {"CONSTANTS_SIZE", std::to_string(symbols.constantsSize)},
        {"PLACEHOLDERS_SIZE", formatv("size_t({0})", symbols.placeholdersSize.value_or(0))},
        {"ACTIVATIONS_SIZE", std::to_string(symbols.getActivationsSize().value_or(0))},
        {"PLACEHOLDER_COUNT", std::to_string(offsets.size())},
        {"OFFSETS", llvm::join(offsets, ", ")},
        {"INCLUDES", includes},
        {"PUBLIC", methods},
        {"PRIVATE", fields}};
    std::string members = fillTemplate(isForGpu ? gpuMembers : cpuMembers, values);
    values["MEMORY"] = std::move(members);
    return formatBanner(symbols) + fillTemplate(classTemplate, values);
  }

private:
  std::string addName(StringRef kind, StringRef name, llvm::ArrayRef<StringRef> endings = {""}) {
    return names.add(
        kind + "_" + entry->name + (entry->name.empty() ? "" : "_") + getNamePiece(name), endings);
  }

  bool isInWindowShape(const Dimension &dim) const {
    return llvm::any_of(symbols.windows, [&](const Window &window) {
      return llvm::is_contained(symbols.getState(window).shape, Expr::symbol(dim.name, dim.range));
    });
  }

  /// One of the entry point's arrays. Gives what to pass for it.
  std::string addArray(StringRef name, const Texts &values) {
    if (values.empty())
      return "nullptr";
    fields += formatv("  int64_t {0}{1}_[{2}] = {{{3}};\n", name, number, values.size(),
                      llvm::join(values, ", "));
    return formatv("{0}{1}_", name, number);
  }

  void writeEntry() {
    const Signature &signature = entry->signature;
    Texts dims;
    for (const Dimension &dim : signature.dims) {
      std::string field = formatv("dims{0}_[{1}]", number, dims.size());
      methods += formatv(
          "\n  /* The dimension \"{0}\", from {1} to {2} */\n"
          "  void {3}(int64_t size) {{ {4}{5} = size; }\n",
          escapeComment(dim.name), dim.range.min, dim.range.max, addName("set_dim", dim.name),
          isInWindowShape(dim) ? "size != " + field + " ? unwrap() : void(); " : "", field);
      dims.push_back(std::to_string(dim.range.max));
    }
    Texts lengths;
    for (const Placeholder &input : signature.inputs)
      writeInput(input, lengths);
    Texts shapes;
    for (const Placeholder &output : signature.outputs)
      writeOutput(output, shapes);

    Texts arrays = {addArray("dims", dims), addArray("shapes", shapes),
                    addArray("lengths", lengths)};
    methods += formatv("\n  /* Returns whether it succeeded. */\n  bool run{0}{1}() {{\n"
                       "{4}    return call(::{2}_run, {3}, ::{2}_check_message);\n  }\n",
                       entry->name.empty() ? "" : "_", entry->name, symbols.getPrefix(*entry),
                       llvm::join(arrays, ", "),
                       symbols.windows.empty()
                           ? ""
                           : "    give_starts(&call_, uses_rings_ ? window_starts_ : nullptr);\n");
  }

  void writeInput(const Placeholder &input, Texts &lengths) {
    Texts extents;
    for (const Expr &extent : input.shape) {
      const std::vector<Dimension> &dims = entry->signature.dims;
      auto dim = std::ranges::find(dims, getDimName(extent).value_or("").str(), &Dimension::name);
      extents.push_back(extent.asConstant()
                            ? extent.str()
                            : formatv("dims{0}_[{1}]", number, dim - dims.begin()).str());
    }
    std::string name = writePort("input", "arg", input, extents);
    if (input.length == Length::Whole)
      return;
    lengths.resize(symbols.placeholders.size(), "0");
    lengths[input.slot] = input.shape[0].str();
    methods += formatv("  void set_{0}_length(int64_t length) {{ lengths{1}_[{2}] = length; }\n",
                       name, number, input.slot);
  }

  void writeOutput(const Placeholder &output, Texts &shapes) {
    Texts extents;
    for (const Expr &extent : output.shape) {
      extents.push_back(extent.asConstant()
                            ? extent.str()
                            : formatv("shapes{0}_[{1}]", number, shapes.size()).str());
      shapes.push_back(std::to_string(extent.asConstant().value_or(0)));
    }
    writePort("output", "result", output, extents);
  }

  /// `extents` are the C++ for the port's shape at the time. Gives the accessors' name.
  std::string writePort(StringRef role, StringRef kind, const Placeholder &port, Texts extents) {
    bool isComplex = isComplexPort(entry->forms.get(), role == "input", port.name);
    if (isComplex) {
      extents.pop_back();
      includes = "#include <complex>\n";
    }
    std::string name = addName(kind, port.name, {"", "_data", "_shape", "_count", "_length"});
    Texts parameters;
    std::string position = "0";
    for (auto [axis, extent] : llvm::enumerate(extents)) {
      bool hasCapacity = !port.capacity.empty() && port.capacity[axis].asConstant();
      parameters.push_back(formatv("int64_t i{0}", axis));
      position = axis == 0
                     ? "i0"
                     : formatv(axis == 1 ? "{0} * {1} + i{2}" : "({0}) * {1} + i{2}", position,
                               hasCapacity ? port.capacity[axis].str() : extent, axis)
                           .str();
    }
    std::string type = formatv(isComplex ? "std::complex<{0}>" : "{0}", getInfo(port.type).cType);
    methods += formatv("\n  /* {0} */\n", describePort(role, port, isComplex));
    StringRef reach =
        std::ranges::count(symbols.windows, port.slot, &Window::slot) > 0 ? "leave_rings(); " : "";
    for (StringRef qualifier : {"", "const "}) {
      methods += formatv(
          "  {0}{1} *{2}_data() {0}{{ {4}return static_cast<{1} *>(placeholders_[{3}]); }\n",
          qualifier, type, name, port.slot, reach);
      if (!symbols.isForGpu())
        methods += formatv("  {0}{1} &{2}({3}) {0}{{ return {2}_data()[{4}]; }\n", qualifier, type,
                           name, llvm::join(parameters, ", "), position);
    }
    // An input is written only if it is also an output.
    bool isReadOnly = !symbols.placeholders[port.slot].isOutput;
    methods += formatv(
        "  void set_{0}_data({1}{2} *data) {{ {8}placeholders_[{3}] = const_cast<{2} *>(data); }\n"
        "  std::array<int64_t, {4}> {0}_shape() const {{ return {{{{{5}}}; }\n"
        "  int64_t {0}_count() const {{ return int64_t(1){6}{7}; }\n",
        name, isReadOnly ? "const " : "", type, port.slot, extents.size(),
        llvm::join(extents, ", "), extents.empty() ? "" : " * ", llvm::join(extents, " * "), reach);
    return name;
  }

  const SymbolTable &symbols;
  const Entry *entry = nullptr;
  size_t number = 0; ///< Of `entry` among the entry points.
  Identifiers names;
  std::string includes;
  std::string methods;
  std::string fields;
};

} // namespace

std::string formatClassHeader(const SymbolTable &symbols) { return ClassWriter(symbols).write(); }

} // namespace tencast::bundle
