// `tencast compile` and `tencast inspect`.
#include "api/Convert.h"
#include "api/EntryPoints.h"
#include "api/Paths.h"
#include "bundle/Describe.h"
#include "bundle/Names.h"
#include "bundle/Placeholders.h"
#include "bundle/Report.h"
#include "driver/Compiler.h"
#include "driver/CompilerContext.h"
#include "driver/ModelFile.h"
#include "driver/Unheeded.h"
#include "object/ObjectFormat.h"
#include "session/Sequences.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Triple.h"

namespace tencast::api {
namespace {

bundle::WriteOptions getWriteOptions(const Files &files) {
  return {.api = llvm::StringSwitch<bundle::Api>(files.api)
                     .Case("glow-static", bundle::Api::GlowStatic)
                     .Case("glow-dynamic", bundle::Api::GlowDynamic)
                     .Default(bundle::Api::Tencast),
          .embedsWeights = files.embedsWeights,
          .isContiguous = files.isContiguous,
          .flushesDenormals = files.flushesDenormals,
          .withPool = files.withPool,
          .withShared = files.withShared,
          .withStatic = files.withStatic,
          .withPtx = llvm::is_contained(files.listings, "ptx"),
          .listings = {.llvm = llvm::is_contained(files.listings, "llvm"),
                       .assembly = llvm::is_contained(files.listings, "asm")}};
}

llvm::Error checkFilesFitDevice(const Files &files, llvm::StringRef device) {
  if (device == "cpu")
    return llvm::is_contained(files.listings, "ptx")
               ? makeError("--emit ptx writes the kernels of a GPU; add --device cuda")
               : llvm::Error::success();
  if (files.api != "tencast")
    return makeError("--api {0} cannot serve a GPU, since Glow's function takes no stream",
                     files.api);
  if (files.withPool)
    return makeError("--with-pool cannot serve a GPU, whose bundle never calls the thread hook");
  if (files.flushesDenormals)
    return makeError("--flush-denormals cannot serve a GPU: it sets a mode of the CPU, and a GPU "
                     "computes with denormals at full speed");
  return llvm::Error::success();
}

/// The host's code for a GPU only launches kernels, so by default it runs on any CPU.
Expected<Target> chooseGpuHost(llvm::ArrayRef<Target> targets, bool isCpuGiven) {
  llvm::Triple triple(targets.front().triple);
  if (!triple.isOSLinux() || triple.isAndroid() || triple.isX32() ||
      triple.getEnvironment() == llvm::Triple::GNUILP32 ||
      !llvm::is_contained({llvm::Triple::x86_64, llvm::Triple::aarch64}, triple.getArch()))
    return makeError("a GPU's bundle needs 64-bit Linux on x86-64 or AArch64, where NVIDIA's "
                     "driver runs, and the target is {0}",
                     triple.str());
  if (targets.size() > 1)
    return makeError("a GPU's bundle takes at most one --cpu; with none, it runs on any");
  return isCpuGiven ? targets.front() : targets.front().getBaseline();
}

driver::CompileOptions getBundleOptions(const std::string &name, const CommandOptions &options) {
  driver::CompileOptions settings = getCompileOptions(name, options);
  if (options.device != "cpu")
    settings.targets = {unwrap(chooseGpuHost(settings.targets, !options.cpu.empty()))};
  return settings;
}

/// What only the compiled model can tell about its bounds.
llvm::Error checkMemoryIsBounded(const bundle::SymbolTable &symbols) {
  std::vector<std::string> problems;
  for (llvm::ArrayRef<bundle::Entry> variants : symbols.getEntryPoints()) {
    const bundle::Entry &entry = variants.front();
    for (const Dimension &dim : entry.computedDims)
      if (!bundle::isBounded(dim))
        problems.push_back(
            llvm::formatv("{0} computes the size '{1}', and nothing bounds it; pass {2}",
                          entry.name.empty() ? "the model" : "the entry point '" + entry.name + "'",
                          dim.name, bundle::formatDimFlag(dim.name, "0..MAX")));
  }
  if (!problems.empty())
    return llvm::createStringError(llvm::join(problems, "\n  and "));
  if (!symbols.placeholdersSize || !symbols.getActivationsSize())
    return makeError("the model's memory has no bound; give its dimensions smaller ranges");
  return llvm::Error::success();
}

/// Refuses, before any work, to write over an input or over a file that is no bundle's.
Expected<bundle::Destination> claimFiles(llvm::StringRef name, const object::ObjectFormat &format,
                                         const Files &files, const CommandOptions &options,
                                         const std::vector<std::string> &inputs) {
  std::vector<std::string> names = bundle::listFileNames(name, format, getWriteOptions(files));
  std::vector<std::string> outputs;
  outputs.reserve(names.size());
  for (const std::string &file : names)
    outputs.push_back(joinPath(files.folder, file));
  if (!files.depfile.empty())
    outputs.push_back(files.depfile);
  TENCAST_CHECK(checkOutputs(options, inputs, outputs));
  return bundle::Destination::claim(files.folder, name, names, inputs);
}

/// Passes on the passes' warnings, each once.
Expected<bundle::Parts> compileAndWarn(llvm::ArrayRef<driver::EntryPoint> points,
                                       const driver::CompileOptions &settings,
                                       const CommandOptions &options) {
  driver::CompilerContext context(settings.observers);
  llvm::StringSet<> given;
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    bool isWarning = diagnostic.getSeverity() == mlir::DiagnosticSeverity::Warning;
    if (isWarning && given.insert(diagnostic.str()).second)
      options.warn(diagnostic.str());
    return mlir::success(isWarning);
  });
  return driver::compile(context, points, settings);
}

std::string formatJson(llvm::json::Object object) {
  return llvm::formatv("{0:2}\n", llvm::json::Value(std::move(object))).str();
}

std::string formatSymbols(const bundle::SymbolTable &symbols, bool asJson) {
  return asJson ? formatJson(bundle::describe(symbols)) : bundle::formatReport(symbols);
}

} // namespace

std::vector<std::string> compile(std::vector<EntryPoint> points, const CommandOptions &options,
                                 const Files &files) {
  std::string path = points.front().path;
  std::string name =
      bundle::getBundleName(files.name.empty() ? llvm::sys::path::stem(path) : files.name,
                            /*isForGlow=*/files.api != "tencast");
  check(checkFilesFitDevice(files, options.device));
  Paths paths = options.paths;
  for (const EntryPoint &point : points)
    paths.models.push_back(point.path);
  std::vector<std::string> inputs = listInputs(paths);
  const auto &format = unwrap(object::ObjectFormat::get(options.triple));
  bundle::Destination destination = unwrap(claimFiles(name, format, files, options, inputs));

  std::vector<driver::EntryPoint> opened =
      openEntryPoints(std::move(points), options, FreeDims::Bounded);
  llvm::for_each(driver::describeUnheededPrecision(opened), options.warn);
  driver::CompileOptions settings = getBundleOptions(name, options);
  // Merging the parts would copy embedded weights several times.
  settings.maySplitCode = files.listings.empty() && !files.embedsWeights;
  Expected<bundle::Parts> parts = compileAndWarn(opened, settings, options);
  if (!parts && opened.size() == 1)
    check(openModel(path, options).explain(parts.takeError()));
  check(parts.takeError());
  check(checkMemoryIsBounded(parts->symbols));
  settings.progress("writing the bundle");
  bundle::WriteOptions writing = getWriteOptions(files);
  if (!files.depfile.empty())
    writing.otherFiles[files.depfile] =
        formatDepfile(joinPath(files.folder, format.getFileNames(name).object), inputs);
  return unwrap(bundle::write(destination, std::move(*parts), writing));
}

std::string inspect(const std::string &path, const CommandOptions &options, bool asJson) {
  if (bundle::isBundlePath(path)) {
    checkBundleOptions(path, options);
    if (!options.dims.empty() || !options.inputShapes.empty())
      check(makeError("{0}: a bundle's shapes and CPU were set when it was compiled", path));
    return formatSymbols(unwrap(bundle::readSymbols(path)), asJson);
  }

  driver::ModelFile model = openModel(path, options);
  std::vector<driver::EntryPoint> points;
  if (options.entry.empty() && unwrap(model.listEntries()).size() > 1)
    points = openEntryPoints({{.path = path}}, options, FreeDims::Any);
  else
    points = {getEntryPoint(model, options)};
  Expected<bundle::Parts> compiled = compileAndWarn(
      points, getBundleOptions(bundle::getBundleName(llvm::sys::path::stem(path)), options),
      options);
  // A sequence's declaration seldom tells all that its code needs.
  auto takesSequences = [&] {
    std::optional<importer::Summary> summary =
        llvm::expectedToOptional(model.summarize(points.front().importOptions));
    return summary && !summary->unranked.empty() && session::takesSequences(summary->forms.get());
  };
  if (compiled || (!compiled.errorIsA<importer::NeedsFixedDims>() && !takesSequences())) {
    check(model.explain(compiled.takeError()));
    // Only the code can tell the size of the stack. That of NAME_check depends on the weights only
    // through its loop over them, so a few pages of zeros stand in.
    std::string weights(std::min<int64_t>(compiled->symbols.constantsSize, 1 << 16), 0);
    unwrap(bundle::emitObject(std::move(compiled->code), compiled->symbols, {.weights = weights}));
    return formatSymbols(compiled->symbols, asJson);
  }

  std::string reason = llvm::toString(compiled.takeError());
  std::vector<bundle::Entry> entries;
  for (const auto &[source, importOptions, name] : points) {
    importer::Summary summary = unwrap(source.frontend->summarize(source, importOptions));
    entries.push_back({.name = name,
                       .signature = summary.signature,
                       .operators = summary.operators,
                       .quantization = summary.quantization,
                       .forms = summary.forms});
  }
  if (asJson)
    return formatJson(bundle::describeModel(entries));
  return bundle::formatModelReport(entries) +
         "\nkernels and memory are known only for fixed dimensions:\n  " + reason + "\n";
}

} // namespace tencast::api
