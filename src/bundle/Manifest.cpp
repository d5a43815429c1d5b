// Seals a symbol table with its hashes, and reads one back.
#include "bundle/Manifest.h"

#include "bundle/Describe.h"
#include "bundle/Forms.h"
#include "bundle/Json.h"
#include "bundle/Quantized.h"
#include "support/Digest.h"

namespace tencast::bundle {
namespace {

namespace json = llvm::json;
using llvm::StringRef;

/// Of the compact form with sorted keys, so that reformatting the file does no harm.
std::string digestTable(const json::Value &table) {
  return getDigest(llvm::formatv("{0}", table).str());
}

json::Object describeDigests(const std::map<std::string, std::string> &digests) {
  json::Object files;
  for (const auto &[name, digest] : digests)
    files[name] = digest;
  return files;
}

FileDigests getFileDigests(const json::Value &hashes) {
  FileDigests digests;
  json::Path::Root root;
  if (json::ObjectMapper fields(hashes, root); fields) {
    fields.mapOptional("files", digests.own);
    fields.mapOptional("runtime", digests.runtime);
  }
  return digests;
}

/// Reads the values of a table whose hash is right. One that is absent or of the wrong kind gives
/// a default, and the first is remembered.
class TableReader {
public:
  Expected<Manifest> read(const json::Value &table) {
    Manifest manifest;
    manifest.objectDigest = getString(get(table, "hashes"), "object");
    manifest.weightsDigest = getString(get(table, "hashes"), "weights");
    manifest.files = getFileDigests(get(table, "hashes"));

    SymbolTable &symbols = manifest.symbols;
    const json::Value &memory = get(table, "memory");
    symbols.name = getString(table, "name");
    symbols.device = get(table, "device").getAsString().value_or("cpu");
    symbols.constantsSize = getInteger(memory, "constants");
    symbols.placeholdersSize = get(memory, "placeholders").getAsInteger();
    symbols.stackSize = getInteger(memory, "stack");
    symbols.isContiguous = !get(memory, "block").getAsNull();
    symbols.embedsWeights = getFlag(table, "embedded_weights");
    for (const json::Value &entry :
         get(table, "entries").getAsNull() ? llvm::ArrayRef(table) : getArray(table, "entries")) {
      symbols.entries.push_back(readEntry(entry));
      TENCAST_TRY(symbols.entries.back().forms, parseForms(entry));
    }
    if (symbols.entries.empty())
      return makeError("the symbol table has no valid 'entries'");
    for (const json::Value &symbol : getArray(table, "symbols"))
      addSymbol(symbol, symbols);
    if (!get(table, "windows").getAsNull())
      for (const json::Value &window : getArray(table, "windows"))
        symbols.windows.push_back({getInteger(window, "index"), getInteger(window, "axis")});
    if (!badKey.empty())
      return makeError("the symbol table has no valid '{0}'", badKey);
    return manifest;
  }

private:
  std::vector<Dimension> readDims(const json::Value &table, StringRef key) {
    std::vector<Dimension> list;
    for (const json::Value &dim : getArray(table, key))
      list.push_back({getString(dim, "name"), {getInteger(dim, "min"), getInteger(dim, "max")}});
    return list;
  }

  Entry readEntry(const json::Value &table) {
    Entry entry;
    entry.name = getString(table, "entry");
    entry.prefix = StringRef(getString(table, "function")).rsplit("_run").first;
    entry.target.triple = getString(get(table, "target"), "triple");
    entry.target.cpu = getString(get(table, "target"), "cpu");
    entry.target.features = getString(get(table, "target"), "features");
    entry.signature.dims = readDims(table, "dims");
    entry.computedDims = readDims(table, "computed_dims");
    current = &entry;
    entry.signature.inputs = readPlaceholders(table, "inputs", entry.quantization.inputs);
    entry.signature.outputs = readPlaceholders(table, "outputs", entry.quantization.outputs);
    entry.activationsSize = get(get(table, "memory"), "activations").getAsInteger();
    entry.activationsLowerBound = getInteger(get(table, "memory"), "activations_lower_bound");
    entry.readsScalars = get(table, "reads_scalars").getAsBoolean().value_or(false);
    entry.usesSeed = get(table, "uses_seed").getAsBoolean().value_or(false);
    readProgram(table, entry);
    current = nullptr;
    return entry;
  }

  void addSymbol(const json::Value &object, SymbolTable &symbols) {
    Entry *entry = &symbols.entries.front();
    if (std::optional<StringRef> function = get(object, "function").getAsString())
      for (Entry &other : symbols.entries)
        if (function == other.prefix + "_run")
          entry = &other;
    current = entry;

    Symbol symbol{.category = getChoice<Category>(object, "category", categoryNames),
                  .name = getString(object, "name"),
                  .type = readType(object),
                  .shape = readExprs(object, "shape"),
                  .size = readExpr(get(object, "size")),
                  .isInput = getFlag(object, "input"),
                  .isOutput = getFlag(object, "output")};
    std::vector<Symbol> *list = &symbols.constants;
    if (symbol.category == Category::Placeholder) {
      symbol.isState = getFlag(object, "state");
      symbol.length = getChoice<Length>(object, "length", lengthNames);
      list = &symbols.placeholders;
    } else if (symbol.category == Category::Activation) {
      symbol.lower = getInteger(object, "lower");
      symbol.upper = getInteger(object, "upper");
      list = &entry->activations;
    } else if (symbol.category == Category::View) {
      symbol.strides = readExprs(object, "strides");
      symbol.base = getString(object, "base");
      symbol.baseCategory = getChoice<Category>(object, "base_category", categoryNames);
      list = &entry->views;
    }
    symbol.offset = readExpr(get(object, "offset")) - getRegionStart(symbols, symbol);
    list->push_back(std::move(symbol));
  }

  void readProgram(const json::Value &table, Entry &entry) {
    const json::Value &operators = get(table, "operators");
    if (const json::Object *counts = operators.getAsObject())
      for (const auto &count : *counts)
        entry.operators[count.first.str()] = getInteger(operators, count.first);
    for (const json::Value &check : getArray(table, "checks")) {
      entry.checks.push_back(
          {static_cast<int32_t>(getInteger(check, "status")), getString(check, "message")});
      if (const json::Value &expr = get(check, "non_negative"); !expr.getAsNull())
        entry.checks.back().nonNegative = readExpr(expr);
      entry.checks.back().dim = get(check, "dim").getAsString().value_or("");
    }
    for (const json::Value &call : getArray(table, "kernels")) {
      entry.calls.push_back({getString(call, "name")});
      for (const json::Value &node : getArray(call, "nodes"))
        entry.calls.back().nodes.emplace_back(require(node.getAsString(), "nodes"));
    }
  }

  std::vector<Placeholder> readPlaceholders(const json::Value &table, StringRef key,
                                            std::map<std::string, Quantization> &quantized) {
    std::vector<Placeholder> placeholders;
    for (const json::Value &object : getArray(table, key)) {
      placeholders.push_back({getString(object, "name"), readType(object),
                              readExprs(object, "shape"), getInteger(object, "index")});
      if (const json::Value &value = get(object, "quantization"); !value.getAsNull())
        quantized[placeholders.back().name] = require(parseQuantization(value), "quantization");
      if (!get(object, "capacity").getAsNull())
        placeholders.back().capacity = readExprs(object, "capacity");
      if (!get(object, "length").getAsNull())
        placeholders.back().length = getChoice<Length>(object, "length", lengthNames);
    }
    return placeholders;
  }

  ElementType readType(const json::Value &object) {
    return require(parseElementType(getString(object, "type")), "type");
  }

  Exprs readExprs(const json::Value &object, StringRef key) {
    Exprs exprs;
    for (const json::Value &value : getArray(object, key))
      exprs.push_back(readExpr(value));
    return exprs;
  }

  Expr readExpr(const json::Value &value) {
    if (std::optional<int64_t> constant = value.getAsInteger())
      return *constant;
    for (const Dimension &dim :
         llvm::concat<const Dimension>(current->signature.dims, current->computedDims))
      if (value.getAsString() == dim.name)
        return Expr::symbol(dim.name, dim.range);
    return require(llvm::expectedToOptional(Expr::parse(getString(value, "expression"))),
                   "expression");
  }

  const json::Value &get(const json::Value &object, StringRef key) const {
    const json::Value *value = object.getAsObject() ? object.getAsObject()->get(key) : nullptr;
    return value ? *value : null;
  }
  std::string getString(const json::Value &object, StringRef key) {
    return require(get(object, key).getAsString(), key).str();
  }
  int64_t getInteger(const json::Value &object, StringRef key) {
    return require(get(object, key).getAsInteger(), key);
  }
  bool getFlag(const json::Value &object, StringRef key) {
    return require(get(object, key).getAsBoolean(), key);
  }
  template <typename Choice>
  Choice getChoice(const json::Value &object, StringRef key,
                   llvm::ArrayRef<llvm::StringLiteral> names) {
    const auto *found = llvm::find(names, getString(object, key));
    return require(
        found == names.end() ? std::nullopt : std::optional(Choice(found - names.begin())), key);
  }
  llvm::ArrayRef<json::Value> getArray(const json::Value &object, StringRef key) {
    if (const json::Array *array = get(object, key).getAsArray())
      return {array->data(), array->size()};
    return require<llvm::ArrayRef<json::Value>>(std::nullopt, key);
  }
  template <typename T>
  T require(const std::optional<T> &value, StringRef key) {
    if (!value && badKey.empty())
      badKey = key;
    return value.value_or(T());
  }

  const json::Value null = nullptr;
  const Entry *current = nullptr; ///< Whose dimensions an expression may name.
  std::string badKey;
};

} // namespace

std::string formatManifest(const Manifest &manifest) {
  json::Value table = describe(manifest.symbols);
  json::Value &hashes = (*table.getAsObject())["hashes"];
  hashes = json::Object{{"object", manifest.objectDigest},
                        {"weights", manifest.weightsDigest},
                        {"files", describeDigests(manifest.files.own)}};
  if (!manifest.files.runtime.empty())
    hashes.getAsObject()->try_emplace("runtime", describeDigests(manifest.files.runtime));
  hashes.getAsObject()->try_emplace("table", digestTable(table));
  return llvm::formatv("{0:2}\n", table).str();
}

Expected<Manifest> parseManifest(StringRef text) {
  Expected<json::Value> table = json::parse(text);
  if (!table)
    return withContext("not a bundle's symbol table", table.takeError());
  json::Object *root = table->getAsObject();
  std::optional<int64_t> version = root ? root->getInteger("format_version") : std::nullopt;
  if (!version)
    return makeError("not a bundle's symbol table: it has no 'format_version'");
  if (*version > gpuFormatVersion)
    return makeError("the bundle has format version {0}, and this Tencast reads up to version {1}; "
                     "upgrade Tencast, or compile the model again",
                     *version, gpuFormatVersion);

  json::Object *hashes = root->getObject("hashes");
  std::string digest = hashes ? hashes->getString("table").value_or("").str() : "";
  if (!hashes || !hashes->erase("table") || digest != digestTable(*table))
    return makeError("the symbol table is damaged or was edited; compile the model again");
  return TableReader().read(*table);
}

std::optional<FileDigests> readFileDigests(StringRef text) {
  std::optional<json::Value> table = llvm::expectedToOptional(json::parse(text));
  const json::Object *root = table ? table->getAsObject() : nullptr;
  const json::Object *hashes = root ? root->getObject("hashes") : nullptr;
  if (!hashes || !hashes->getString("table") || !root->getInteger("format_version"))
    return std::nullopt;
  return getFileDigests(*root->get("hashes"));
}

} // namespace tencast::bundle
