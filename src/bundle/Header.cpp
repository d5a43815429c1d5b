// Writes the C header.
#include "bundle/Header.h"

#include "bundle/Forms.h"
#include "bundle/Json.h"
#include "bundle/Linkage.h"
#include "bundle/Names.h"
#include "bundle/Placeholders.h"
#include "bundle/Quantized.h"
#include "bundle/Runtime.h"
#include "support/ComplexTypes.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::bundle {
namespace {

using llvm::formatv;
using llvm::StringRef;

constexpr StringRef gpuNotes = R"(#ifndef TENCAST_DEVICE_ALIGNMENT
#error "an older Tencast's header came first, whose tencast_call has no stream; include this one before it"
#endif

/* This bundle runs on an NVIDIA GPU. Link it with the driver, libcuda.so.1, of CUDA 12.0 or later.
 *
 * In the GPU's memory: `constants` and `activations`, aligned to TENCAST_ALIGNMENT; each input and
 * output, aligned to TENCAST_DEVICE_ALIGNMENT; and `device_status`. What cuMemAlloc or cudaMalloc
 * gives is aligned to 256 bytes. All else is the host's, the array `placeholders` included.
 *
 * A call needs a current context, that of the memory and the stream. It enqueues its work on
 * `stream`, and may return, even with a failure, while that work still runs. `dims`, `lengths` and
 * `placeholders` may change as soon as it returns, and `output_shapes` is then complete.
 *
 * The first call of an entry point loads its code, which the driver may take seconds to compile.
 * Make that call before you capture or time any. If the driver fails, a call returns
 * TENCAST_DRIVER_ERROR, and `failed_check` gets the CUresult. */

)";

constexpr StringRef complexMacro = R"(
/* The type of a complex number. In C++, include <complex> before you use it. */
#ifndef TENCAST_COMPLEX
#ifdef __cplusplus
#define TENCAST_COMPLEX(part) std::complex<part>
#else
#define TENCAST_COMPLEX(part) part _Complex
#endif
#endif
)";

std::string describeGpuRun(const Entry &entry) {
  std::string text = "Enqueues the model. Returns TENCAST_OK, or what went wrong.\n * ";
  if (entry.readsScalars)
    return text + "It waits for the GPU, to read what decides a size, a branch or a loop, so it "
                  "cannot be\n * captured in a graph. It ignores `device_status`.";
  if (entry.checksData())
    text += "It waits for the GPU to check the data, unless `device_status` is set. Only with that "
            "can it\n * be captured in a graph.";
  else
    text += "It never waits for the GPU, and can be captured in a graph.";
  return text + "\n * A graph keeps the pointers" +
         (entry.usesSeed ? ", the sizes and the seed" : " and the sizes") +
         " of the captured call.";
}

class MacroWriter {
public:
  explicit MacroWriter(const SymbolTable &symbols) : symbols(symbols) {}

  std::string write() {
    std::string prefix = StringRef(symbols.name).upper();
    if (symbols.isForGpu())
      text += gpuNotes;
    text += "/* Sizes and offsets are in bytes, and hold for the largest dimensions. */\n";
    define(prefix, "CONSTANTS_SIZE", symbols.constantsSize);
    define(prefix, "ACTIVATIONS_SIZE", symbols.getActivationsSize().value_or(0));
    define(prefix, "PLACEHOLDERS_SIZE", symbols.placeholdersSize.value_or(0));
    define(prefix, "PLACEHOLDER_COUNT", symbols.placeholders.size());
    define(prefix, "WINDOW_COUNT", symbols.windows.size());
    define(prefix, "STACK_SIZE", symbols.stackSize);
    if (std::optional<Block> block = symbols.getBlock()) {
      text += "\n/* The regions as one block, from whose start every offset counts. */\n";
      define(prefix, "BLOCK_SIZE", block->size);
      define(prefix, "PLACEHOLDERS_OFFSET", block->placeholders);
      define(prefix, "ACTIVATIONS_OFFSET", block->activations);
    }
    for (llvm::ArrayRef<Entry> variants : symbols.getEntryPoints())
      writeEntry(variants.front());
    writePlace();
    return std::move(text);
  }

private:
  template <typename Value>
  void define(StringRef stem, const llvm::Twine &ending, const Value &value) {
    text += formatv("#define {0}_{1} {2}\n", stem, ending.str(), value);
  }

  /// Each macro of a stem adds one word to it, so distinct stems give distinct macros.
  std::string addStem(const Entry &entry, StringRef role, StringRef name) {
    return stems.add(
        StringRef(symbols.getPrefix(entry) + "_" + role.str() + "_" + getNamePiece(name)).upper());
  }

  int64_t getOffset(const Symbol &placeholder) const {
    return placeholder.offset.getConstantTerm() + getRegionStart(symbols, placeholder);
  }

  void writeEntry(const Entry &entry) {
    const Signature &signature = entry.signature;
    std::string prefix = StringRef(symbols.getPrefix(entry)).upper();
    text += formatv("\n/* What {0}_run takes and gives */\n", symbols.getPrefix(entry));
    define(prefix, "INPUT_COUNT", signature.inputs.size());
    define(prefix, "OUTPUT_COUNT", signature.outputs.size());
    define(prefix, "DIM_COUNT", signature.dims.size());
    for (auto [index, dim] : llvm::enumerate(signature.dims)) {
      std::string stem = addStem(entry, "dim", dim.name);
      text += formatv("\n/* The dimension \"{0}\" */\n", escapeComment(dim.name));
      define(stem, "INDEX", index);
      define(stem, "MIN", dim.range.min);
      define(stem, "MAX", dim.range.max);
    }
    if (hasComplexPorts(entry.forms.get())) {
      text += complexMacro;
    } else if (entry.forms) {
      text += "\n/* A string is its index in this table of UTF-8. Give any other string an index "
              "past the\n"
              " * end, and equal strings the same. */\n";
      define(prefix, "STRING_COUNT", entry.forms->strings.size());
      if (!entry.forms->strings.empty())
        define(prefix, "STRINGS", formatStringsInitializer(*entry.forms));
    }
    for (const Placeholder &input : signature.inputs)
      writePort(entry, "input", input);
    size_t extentCount = 0;
    for (const Placeholder &output : signature.outputs) {
      define(writePort(entry, "output", output), "SHAPE", extentCount);
      extentCount += output.shape.size();
    }
    text += "\n/* The elements of tencast_call.output_shapes */\n";
    define(prefix, "SHAPES_COUNT", extentCount);
    writeMessages(entry);
  }

  void writeMessages(const Entry &entry) {
    text += formatv("\n/* What failed, by the index that tencast_call.failed_check has got. */\n"
                    "static inline const char *{0}_check_message(int32_t check) {{\n"
                    "  static const char *const messages[] = {{\n",
                    symbols.getPrefix(entry));
    for (const Check &check : entry.checks)
      text += "      " + quote(check.message) + ",\n";
    text += formatv("      \"\"};\n  return messages[check < 0 || check > {0} ? {0} : check];\n}\n",
                    entry.checks.size());
  }

  std::string writePort(const Entry &entry, StringRef role, const Placeholder &port) {
    const ElementInfo &element = getInfo(port.type);
    const Symbol &array = symbols.placeholders[port.slot];
    // NAME_reset clears as much as any entry point uses.
    int64_t size = array.isState ? array.size.getConstantTerm() : getLargestSize(port).value_or(0);
    std::string stem = addStem(entry, role, port.name);
    text += formatv("\n/* {0} */\n", describePort(role, port));
    if (const PortForm *form = findForm(entry, role == "input", port.name)) {
      text += formatv("/* It holds {0}. */\n", escapeComment(formatForm(*form, role == "input")));
      if (form->kind == PortForm::Kind::Maps)
        define(stem, "KEYS", formatKeysInitializer(*form, *entry.forms));
      if (form->isComplex)
        define(stem, "COMPLEX", formatv("TENCAST_COMPLEX({0})", element.cType));
    }
    define(stem, "INDEX", port.slot);
    define(stem, "OFFSET", getOffset(array));
    define(stem, "SIZE", size);
    define(stem, "ELEMENTS", size / element.bytes);
    define(stem, "TYPE", element.cType);
    define(stem, "RANK", port.shape.size());
    for (auto [axis, extent] : llvm::enumerate(port.shape))
      define(stem, "DIM" + llvm::Twine(axis), extent.getRange().max);
    for (auto [axis, extent] : llvm::enumerate(port.capacity))
      define(stem, "CAPACITY" + llvm::Twine(axis), extent.getRange().max);
    const auto &quantized =
        role == "input" ? entry.quantization.inputs : entry.quantization.outputs;
    for (const auto &[ending, value] : listMacros(findQuantization(quantized, port.name)))
      define(stem, ending, value);
    if (array.isState)
      define(stem, "STATE", 1);
    if (port.length != Length::Whole)
      define(stem, port.length == Length::Partial ? "PARTIAL" : "PADDED", 1);
    return stem;
  }

  void writePlace() {
    text += formatv("\n/* Points each of the placeholders at its offset from `base`. */\n"
                    "static inline void {0}_place(void **placeholders, void *base) {{\n",
                    symbols.name);
    for (auto [slot, array] : llvm::enumerate(symbols.placeholders))
      text += formatv("  placeholders[{0}] = (char *)base + {1};\n", slot, getOffset(array));
    text += "}\n";
  }

  const SymbolTable &symbols;
  Identifiers stems;
  std::string text;
};

std::string formatDeclarations(const SymbolTable &symbols) {
  std::string text;
  auto declare = [&](StringRef type, const std::string &name, StringRef rest) {
    text += formatv("{0} {1}{2}{3};\n", type, name, rest, formatLabel(name));
  };
  auto comment = [&](StringRef onCpu, StringRef onGpu) {
    text += formatv("/* {0} */\n", symbols.isForGpu() ? onGpu : onCpu);
  };
  for (llvm::ArrayRef<Entry> variants : symbols.getEntryPoints()) {
    std::string prefix = symbols.getPrefix(variants.front());
    comment("Runs the model. Returns TENCAST_OK, or what went wrong.",
            describeGpuRun(variants.front()));
    declare("int32_t", prefix + "_run", "(const tencast_call *call)");
    declare(formatExtern(symbols) + " const tencast_descriptor", prefix + "_descriptor", "");
    text += "\n";
  }
  comment("Whether this CPU can run the bundle, and these are its weights.",
          "Whether these are the bundle's weights. Give it the HOST's copy, aligned to 8 bytes.");
  declare("int32_t", symbols.name + "_check", "(const void *constants, uint64_t size)");
  text += "\n";
  comment("Sets all state among call->placeholders to zero.",
          "Enqueues on call->stream the zeroing of all state among call->placeholders.");
  declare("int32_t", symbols.name + "_reset", "(const tencast_call *call)");
  if (!symbols.windows.empty()) {
    text += "\n/* Puts each ring into plain order, and zeroes call->window_starts. */\n";
    declare("int32_t", symbols.name + "_unwrap", "(const tencast_call *call)");
  }
  if (symbols.embedsWeights) {
    text += "\n";
    comment(
        "The constants region. Calls use it, whatever call->constants is.",
        "The host's copy of the weights. Copy it to the GPU, and pass that as call->constants.");
    declare(formatExtern(symbols) + " const unsigned char", symbols.name + "_weights", "[]");
  }
  text += "\n";
  return text;
}

} // namespace

std::string getBannerStart(StringRef name) { return formatv("/* The Tencast bundle {0},", name); }

std::string formatBanner(const SymbolTable &symbols) {
  llvm::ArrayRef<Entry> variants = symbols.getEntryPoints().front();
  auto cpus = llvm::map_range(variants, [](const Entry &entry) { return entry.target.cpu; });
  return formatv("{0} for {1}{2} on {3}. Generated: do not edit. */\n",
                 getBannerStart(symbols.name), symbols.isForGpu() ? symbols.device + " with " : "",
                 escapeComment(llvm::join(cpus, ", ")),
                 escapeComment(variants.front().target.triple));
}

std::string wrapHeader(const SymbolTable &symbols, StringRef definitions, StringRef more) {
  return formatv("{0}#ifndef TENCAST_BUNDLE_{1}_H\n#define TENCAST_BUNDLE_{1}_H\n\n{2}\n{3}\n"
                 "#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{4}"
                 "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
                 formatBanner(symbols), symbols.name, abiHeader, definitions,
                 wrapDeclarations(formatDeclarations(symbols) + more.str(), symbols));
}

std::string describePort(StringRef role, const Placeholder &port, bool isComplex) {
  return escapeComment(formatv("The {0} \"{1}\": {2} {3}", role, port.name,
                               getTypeName(port.type, isComplex),
                               formatShape(llvm::ArrayRef(port.shape).drop_back(isComplex)))
                           .str());
}

std::string formatHeader(const SymbolTable &symbols) {
  return wrapHeader(symbols, MacroWriter(symbols).write(), "");
}

} // namespace tencast::bundle
