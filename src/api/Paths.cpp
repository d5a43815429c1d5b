// Follows a command's inputs to the files that they name.
#include "api/Paths.h"

#include "api/Convert.h"
#include "bundle/Bundle.h"
#include "debug/ObserverSet.h"
#include "driver/Frontends.h"
#include "import/onnx/DataFiles.h"
#include "support/Overwrites.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <dlfcn.h>

namespace tencast::api {
namespace {

using llvm::StringRef;

/// Whether the file is new. One that is missing is left to the error of whatever reads it.
bool addFile(const std::string &path, std::vector<std::string> &files) {
  if (!llvm::sys::fs::is_regular_file(path) || llvm::is_contained(files, path))
    return false;
  files.push_back(path);
  return true;
}

void addDataFiles(const std::set<std::string> &paths, std::vector<std::string> &files) {
  for (const std::string &path : paths)
    addFile(path, files);
}

void addModelFiles(const std::string &path, std::vector<std::string> &files) {
  auto content = addFile(path, files) ? llvm::expectedToOptional(mapFile(path)) : std::nullopt;
  if (!content)
    return;
  importer::Source source{std::move(*content), path};
  if (source.looksLikeMlir())
    addNamedFiles(source.buffer->getBuffer(), files);
  else
    addDataFiles(driver::findFrontend(source).listDataFiles(source), files);
}

/// What an MLIR string stands for. `text` starts after the opening quote.
std::string readMlirString(StringRef text) {
  std::string value;
  while (!text.empty() && text.front() != '"') {
    uint8_t byte = text.front();
    bool isEscape = byte == '\\' && text.size() > 2;
    bool isHex = isEscape && llvm::tryGetHexFromNibbles(text[1], text[2], byte);
    value += isEscape && !isHex ? text[1] : char(byte);
    text = text.drop_front(1 + isEscape + isHex);
  }
  return value;
}

/// The value of a pass's option, with which `text` starts.
std::string readOptionValue(StringRef text) {
  for (StringRef brackets : {"{}", "''", "\"\""})
    if (text.consume_front(brackets.take_front()))
      return text.split(brackets.back()).first.str();
  return text.substr(0, text.find_first_of(" }")).str();
}

std::string escapeForMake(StringRef path) {
  llvm::SmallString<256> absolute(path);
  std::ignore = llvm::sys::fs::make_absolute(absolute);
  std::string escaped;
  for (char character : absolute) {
    if (StringRef(" #$").contains(character))
      escaped += character == '$' ? '$' : '\\';
    escaped += character;
  }
  return escaped;
}

} // namespace

// The text is scanned and not parsed, since `tencast-opt` takes IR that does not parse as a whole.
void addNamedFiles(StringRef text, std::vector<std::string> &files) {
  for (StringRef rest = text; !(rest = rest.split("file").second).empty();) {
    if (rest.consume_front(" = \""))
      addFile(readMlirString(rest), files); // A weight's.
    else if (rest.consume_front("="))
      addModelFiles(readOptionValue(rest), files); // The importer's.
  }
}

std::vector<std::string> listInputs(const Paths &paths) {
  std::vector<std::string> files;
  for (const std::string &path : paths.models) {
    if (bundle::isBundlePath(path))
      llvm::append_range(files, bundle::listFiles(path));
    addModelFiles(path, files);
  }
  for (const std::string &path : paths.otherInputs)
    if (addFile(path, files) && path.ends_with(".pb"))
      if (auto content = llvm::expectedToOptional(mapFile(path)))
        addDataFiles(onnx::listDataFilesOfTensor({std::move(*content), path}), files);
  return files;
}

llvm::Error checkOutputs(const CommandOptions &options, llvm::ArrayRef<std::string> inputs,
                         std::vector<std::string> more) {
  llvm::append_range(more, options.paths.outputs);
  return options.debugger ? options.debugger->tools->checkOutputs(inputs, std::move(more))
                          : checkOverwrites(inputs, more);
}

void checkPaths(const CommandOptions &options) {
  if (!options.paths.outputs.empty() ||
      (options.debugger && options.debugger->tools->writesFiles()))
    check(checkOutputs(options, listInputs(options.paths)));
}

std::string formatDepfile(StringRef target, std::vector<std::string> inputs) {
  addFile(llvm::sys::fs::getMainExecutable("", nullptr), inputs);
  if (Dl_info library{}; dladdr(reinterpret_cast<void *>(&formatDepfile), &library))
    addFile(resolvePath(library.dli_fname), inputs);
  return escapeForMake(target) + ": " +
         llvm::join(llvm::map_range(inputs, escapeForMake), " \\\n  ") + "\n";
}

} // namespace tencast::api
