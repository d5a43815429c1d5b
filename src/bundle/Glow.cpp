// Glow's names, its calling convention and its header.
#include "bundle/Glow.h"

#include "bundle/Function.h"
#include "bundle/Linkage.h"
#include "bundle/Names.h"
#include "bundle/Placeholders.h"

#include "tencast.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::bundle {
namespace {

using llvm::formatv;
using llvm::StringRef;

/// Behind Glow's own guard, so that a program can move over one bundle at a time.
constexpr llvm::StringLiteral commonDefinitions = R"(#ifndef _GLOW_BUNDLE_COMMON_DEFS
#define _GLOW_BUNDLE_COMMON_DEFS

#define GLOW_SUCCESS 0
#ifdef _MSC_VER
#define GLOW_MEM_ALIGN(bytes) __declspec(align(bytes))
#else
#define GLOW_MEM_ALIGN(bytes) __attribute__((aligned(bytes)))
#endif
#define GLOW_GET_ADDR(region, offset) ((uint8_t *)(region) + (offset))

typedef struct SymbolTableEntry {
  const char *name;
  uint64_t offset; /* in bytes */
  uint64_t size;   /* in elements */
  char kind;       /* 1 for a placeholder */
} SymbolTableEntry;

typedef struct BundleConfig {
  uint64_t constantWeightVarsMemSize;
  uint64_t mutableWeightVarsMemSize;
  uint64_t activationsMemSize;
  uint64_t alignment;
  uint64_t numSymbols;
  const SymbolTableEntry *symbolTable;
} BundleConfig;

#endif
)";

std::string getFunctionName(const SymbolTable &symbols, const Entry &entry) {
  std::string name = symbols.getPrefix(entry);
  return isReservedWord(name) ? "model_" + name : name;
}

/// The ends of the header's macros for sizes, with their values, in the order of `BundleConfig`.
std::array<std::pair<StringRef, int64_t>, 4> getSizes(const SymbolTable &symbols) {
  return {{{"CONSTANT_MEM_SIZE", symbols.constantsSize},
           {"MUTABLE_MEM_SIZE", symbols.placeholdersSize.value_or(0)},
           {"ACTIVATIONS_MEM_SIZE", symbols.getActivationsSize().value_or(0)},
           {"MEM_ALIGN", TENCAST_ALIGNMENT}}};
}

struct Variable {
  std::string name;
  const Placeholder *port;
  int64_t offset;
  int64_t elementCount;
};

/// Glow's rule.
std::string legalize(StringRef name) {
  std::string legal = name.empty() || llvm::isDigit(name[0]) ? "A" : "";
  for (char character : name)
    legal += llvm::isAlnum(character) ? character : '_';
  return legal;
}

/// Each name of each placeholder. State has two.
std::vector<Variable> getVariables(const SymbolTable &symbols) {
  std::vector<Variable> variables;
  std::set<std::pair<StringRef, int64_t>> seen;
  for (const Entry &entry : symbols.entries) {
    for (const Placeholder &port :
         llvm::concat<const Placeholder>(entry.signature.inputs, entry.signature.outputs)) {
      const Symbol &array = symbols.placeholders[port.slot];
      if (seen.emplace(port.name, port.slot).second)
        variables.push_back({legalize(port.name), &port, array.offset.getConstantTerm(),
                             array.size.getConstantTerm() / getInfo(port.type).bytes});
    }
  }

  Identifiers names;
  for (const auto &size : getSizes(symbols))
    names.add(size.first);
  // The macros of a bundle whose name has no small letter could hide its own symbols.
  if (symbols.name == StringRef(symbols.name).upper()) {
    for (StringRef ending : {"check", "reset", "weights", "config"})
      names.add(ending);
    for (llvm::ArrayRef<Entry> variants : symbols.getEntryPoints()) {
      StringRef entry = variants.front().name;
      names.add(entry);
      names.add(entry + (entry.empty() ? "" : "_"), {"run", "descriptor"});
    }
  }
  // A name that needed no change keeps its claim.
  for (bool isChanged : {false, true})
    for (Variable &variable : variables)
      if (isChanged == (legalize(variable.port->name) != variable.port->name))
        variable.name = names.add(variable.name);
  return variables;
}

Error addFunction(llvm::Module &module, const SymbolTable &symbols, const Entry &entry) {
  llvm::Type *pointer = llvm::PointerType::get(module.getContext(), 0);
  FunctionWriter f(module, {pointer, pointer, pointer});
  llvm::Value *call = f.CreateAlloca(f.getCallType());
  llvm::Value *arrays = f.CreateAlloca(llvm::ArrayType::get(pointer, symbols.placeholders.size()));
  llvm::Value *region = f.getArgument(1);
  if (symbols.placeholdersSize != 0)
    f.returnIf(f.CreateIsNull(region), TENCAST_BAD_CALL);
  for (auto [slot, array] : llvm::enumerate(symbols.placeholders))
    f.CreateStore(f.CreatePtrAdd(region, f.getInt64(array.offset.getConstantTerm())),
                  f.CreateConstGEP1_64(pointer, arrays, slot));
  f.CreateStore(llvm::Constant::getNullValue(f.getCallType()), call);
  f.CreateStore(f.getCallSize(), f.getFieldAddress(call, CallField::Size));
  f.CreateStore(f.getArgument(0), f.getFieldAddress(call, CallField::Constants));
  f.CreateStore(f.getArgument(2), f.getFieldAddress(call, CallField::Activations));
  f.CreateStore(arrays, f.getFieldAddress(call, CallField::Placeholders));
  f.CreateRet(f.CreateCall(module.getFunction(symbols.getPrefix(entry) + "_run"), call));
  return publish(f.get(), getFunctionName(symbols, entry));
}

Error addConfig(llvm::Module &module, const SymbolTable &symbols) {
  llvm::IRBuilder<> builder(module.getContext());
  std::vector<llvm::Constant *> rows;
  for (const Variable &variable : getVariables(symbols)) {
    llvm::Constant *name = llvm::ConstantDataArray::getString(module.getContext(), variable.name);
    rows.push_back(llvm::ConstantStruct::getAnon(
        {addConstant(module, name, 1), builder.getInt64(variable.offset),
         builder.getInt64(variable.elementCount), builder.getInt8(1)}));
  }
  auto *tableType = llvm::ArrayType::get(rows.front()->getType(), rows.size());
  std::vector<llvm::Constant *> fields;
  for (const auto &size : getSizes(symbols))
    fields.push_back(builder.getInt64(size.second));
  fields.push_back(builder.getInt64(rows.size()));
  fields.push_back(
      addConstant(module, llvm::ConstantArray::get(tableType, rows), sizeof(uint64_t)));
  llvm::GlobalVariable *config =
      addConstant(module, llvm::ConstantStruct::getAnon(fields), sizeof(uint64_t));
  config->setConstant(false); // As Glow declares it.
  return publish(config, symbols.name + "_config");
}

} // namespace

Error checkFitsGlow(const SymbolTable &symbols) {
  if (symbols.isContiguous)
    return makeError("Glow's API has three separate regions; leave out --contiguous");
  for (const Entry &entry : symbols.entries) {
    if (!entry.signature.dims.empty())
      return makeError("Glow's API cannot pass the free dimension '{0}'; pass {1}",
                       entry.signature.dims.front().name,
                       formatDimFlag(entry.signature.dims.front().name, "N"));
    for (const Placeholder &output : entry.signature.outputs)
      if (llvm::any_of(output.shape, [](const Expr &extent) { return !extent.asConstant(); }))
        return makeError("Glow's API cannot report the shape {0} of the output '{1}'; leave out "
                         "--api",
                         formatShape(output.shape), output.name);
  }
  return Error::success();
}

Error addGlowSymbols(llvm::Module &module, const SymbolTable &symbols, Api api) {
  for (llvm::ArrayRef<Entry> variants : symbols.getEntryPoints())
    TENCAST_CHECK(addFunction(module, symbols, variants.front()));
  return api == Api::GlowDynamic ? addConfig(module, symbols) : Error::success();
}

std::string formatGlowHeader(const SymbolTable &symbols, Api api) {
  std::string macros = commonDefinitions.str();
  std::string declarations;
  std::string prefix = StringRef(symbols.name).upper();
  if (api == Api::GlowStatic) {
    macros += "\n";
    for (auto [ending, size] : getSizes(symbols))
      macros += formatv("#define {0}_{1} {2}\n", prefix, ending, size);
    for (const Variable &variable : getVariables(symbols))
      macros +=
          formatv("\n/* {0} */\n#define {1}_{2} {3}\n", describePort("placeholder", *variable.port),
                  prefix, variable.name, variable.offset);
  } else {
    declarations = formatv("{0} BundleConfig {1}_config{2};\n\n", formatExtern(symbols),
                           symbols.name, formatLabel(symbols.name + "_config"));
  }
  for (llvm::ArrayRef<Entry> variants : symbols.getEntryPoints()) {
    std::string function = getFunctionName(symbols, variants.front());
    declarations += formatv(
        "/* Runs the model on one thread. Returns GLOW_SUCCESS, or one of the statuses above. */\n"
        "int {0}(uint8_t *constantWeight, uint8_t *mutableWeight, uint8_t *activations){1};\n\n",
        function, formatLabel(function));
  }
  return wrapHeader(symbols, macros, declarations);
}

static constexpr int64_t bytesPerLine = 16;

int64_t getGlowWeightsSize(int64_t bytes) {
  return bytes * StringRef("0x00,").size() + bytes / bytesPerLine;
}

void formatGlowWeights(StringRef bytes, char *text) {
  for (auto [index, byte] : llvm::enumerate(bytes.bytes())) {
    text = llvm::copy(
        std::array{'0', 'x', llvm::hexdigit(byte >> 4), llvm::hexdigit(byte & 15), ','}, text);
    if ((index + 1) % bytesPerLine == 0)
      *text++ = '\n';
  }
}

} // namespace tencast::bundle
