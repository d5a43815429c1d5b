// Chooses what to print, and where.
#include "debug/Dumper.h"

#include "driver/ImportPass.h"
#include "driver/Progress.h"
#include "program/Program.h"
#include "support/Files.h"
#include "support/Overwrites.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

namespace tencast::debug {
namespace {

/// The tables that the compiler makes fit, and so do most constants that ONNX keeps as integers.
constexpr int64_t defaultResourceLimit = int64_t(128) << 10;

/// The mark of progress changes with every pass, and does not count.
mlir::OperationFingerPrint getFingerprint(Operation *op) {
  mlir::DictionaryAttr attributes = op->getDiscardableAttrDictionary();
  if (!driver::getProgress(op).empty())
    driver::clearProgress(op);
  mlir::OperationFingerPrint fingerprint(op);
  op->setDiscardableAttrs(attributes);
  return fingerprint;
}

StringRef getSymbol(Operation *op) {
  auto name = op->getAttrOfType<mlir::StringAttr>(mlir::SymbolTable::getSymbolAttrName());
  return name ? name.getValue() : "";
}

constexpr StringRef headingStart = "// -----// IR Dump";

bool isNamedAsDump(StringRef path) {
  return llvm::Regex("^[0-9]{2,}_(before|after)_.*[.]mlir$").match(llvm::sys::path::filename(path));
}

} // namespace

bool Dumper::isWanted(const Settings &settings) {
  return settings.printsBeforeAll || settings.printsAfterAll || settings.printsFailures ||
         !settings.printBefore.empty() || !settings.printAfter.empty();
}

Dumper::Dumper(const Settings &settings)
    : settings(settings),
      text{.resourceLimit = settings.resourceLimit.value_or(defaultResourceLimit)} {
  text.flags.useLocalScope(settings.usesLocalScope)
      .enableDebugInfo(settings.printsLocations)
      .printGenericOpForm(settings.printsGenericForm);
  if (settings.elementsLimit)
    text.flags.elideLargeElementsAttrs(*settings.elementsLimit);
}

Error Dumper::checkTree(ArrayRef<std::string> inputs, ArrayRef<std::string> outputs) const {
  if (settings.treeFolder.empty())
    return Error::success();
  std::string tree = resolvePath(settings.treeFolder);
  for (const std::string &output : outputs)
    if (isNamedAsDump(output) && resolvePath(output).starts_with(tree + "/"))
      return makeError("a dump could replace the output {0}; give that another name", output);

  std::vector<std::string> paths = listFolder(tree);
  for (const std::string &folder : listFolder(tree))
    llvm::append_range(paths, listFolder(folder));
  for (const std::string &path : llvm::make_filter_range(paths, isNamedAsDump)) {
    if (const std::string *input = findSameFile(path, inputs))
      return makeError("a dump could replace the input {0}; give the dumps another folder", *input);
    TENCAST_TRY(auto content, mapFile(path));
    if (content->getBufferSize() > 0 && !content->getBuffer().starts_with(headingStart))
      return makeForeignFileError(path, "a dump");
  }
  return Error::success();
}

void Dumper::beforePass(mlir::Pass *pass, Operation *op) {
  if (!importPass.empty())
    dump("After", std::exchange(importPass, {}), getRoot(op));
  ++passCount;
  if (settings.printsOnlyChanges)
    fingerprint = getFingerprint(op);
  if (settings.printsBeforeAll || llvm::is_contained(settings.printBefore, pass->getArgument()))
    dump("Before", driver::formatPass(pass), op);
}

void Dumper::afterPass(mlir::Pass *pass, Operation *op, driver::Outcome outcome) {
  bool isChosen =
      settings.printsAfterAll || llvm::is_contained(settings.printAfter, pass->getArgument());
  if (outcome != driver::Outcome::Success) {
    if (isChosen || settings.printsFailures)
      dump("After", driver::formatPass(pass), op, " Failed");
  } else if (isChosen && (!fingerprint || *fingerprint != getFingerprint(op))) {
    dump("After", driver::formatPass(pass), op);
  }
}

/// The importer has no IR before it, and LLVM none after. `-all` shows the other side already.
void Dumper::foreseeStep(mlir::Pass *pass, Operation *module) {
  bool isImport = pass->getArgument() == driver::importPassName;
  if (!llvm::is_contained(isImport ? settings.printAfter : settings.printBefore,
                          pass->getArgument()))
    return;
  if (isImport)
    importPass = driver::formatPass(pass);
  else
    dump("Before", driver::formatPass(pass), module);
}

void Dumper::dump(StringRef moment, StringRef pass, Operation *op, StringRef ending) {
  StringRef symbol = getSymbol(op);
  std::string heading =
      llvm::formatv("{0} {1} {2}{3} ('{4}' operation{5}{6}) //----- //\n", headingStart, moment,
                    pass, ending, op->getName(), symbol.empty() ? "" : ": @", symbol);
  // An entry does not parse without its kernels.
  Operation *unit = isa<program::EntryOp>(op) ? op->getParentOp() : op;
  Error error =
      write(unit, settings.printsModules ? getRoot(op) : unit, heading,
            llvm::formatv("{0:D2}_{1}_{2}.mlir", passCount, moment.lower(), pass.split('{').first));
  if (std::string message = llvm::toString(std::move(error)); problem.empty())
    problem = message;
}

Error Dumper::write(Operation *op, Operation *shown, StringRef heading, const llvm::Twine &name) {
  if (settings.treeFolder.empty()) {
    // Standard error has no buffer of its own.
    llvm::buffer_ostream stream(llvm::errs());
    return printStandalone(shown, text, stream << heading);
  }
  std::string symbol = getSymbol(op).str();
  std::ranges::replace_if(symbol, [](char c) { return c == '/' || c == '.'; }, '_');
  std::string folder = joinPath(settings.treeFolder, symbol);
  if (std::error_code code = llvm::sys::fs::create_directories(folder))
    return makeError("cannot create the folder '{0}': {1}", folder, code.message());
  return writeStandalone(shown, text, heading, joinPath(folder, name));
}

Error Dumper::takeError() {
  return problem.empty() ? Error::success() : llvm::createStringError(std::exchange(problem, {}));
}

} // namespace tencast::debug
