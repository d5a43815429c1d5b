// Hands the common options to the entry points that they apply to.
#include "api/EntryPoints.h"

#include "api/Convert.h"
#include "bundle/Names.h"
#include "bundle/Placeholders.h"
#include "driver/ModelFile.h"
#include "driver/Profiles.h"
#include "options/Values.h"
#include "support/Shell.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace tencast::api {
namespace {

using llvm::StringRef;

template <typename Named>
bool hasName(const std::vector<Named> &items, StringRef name) {
  return llvm::any_of(items, [&](const Named &item) { return item.name == name; });
}

bool hasInput(const importer::Summary &summary, StringRef name) {
  return hasName(summary.signature.inputs, name) || hasName(summary.overridable, name);
}

bool hasDim(const importer::Summary &summary, StringRef name) {
  return hasName(summary.signature.dims, name) ||
         (name.contains(':') && hasInput(summary, name.rsplit(':').first));
}

bool hasOutput(const importer::Summary &summary, StringRef name) {
  return hasName(summary.signature.outputs, name);
}

void addCommonOptions(std::vector<EntryPoint> &points, llvm::ArrayRef<importer::Summary> summaries,
                      const CommandOptions &common) {
  for (auto [point, summary] : llvm::zip_equal(points, summaries)) {
    // A name that no model declares goes to all: it is a size that they compute, or their error.
    auto applies = [&](auto has, StringRef name) {
      return has(summary, name) || llvm::none_of(summaries, [&](const importer::Summary &other) {
               return has(other, name);
             });
    };
    auto inherit = [&](auto &own, const auto &shared, auto has) {
      for (const auto &setting : shared)
        if (applies(has, setting.first))
          own.insert(setting);
    };
    tencast::Options &own = point.options;
    copySharedOptions(common, own);
    inherit(own.dims, common.dims, hasDim);
    inherit(own.inputShapes, common.inputShapes, hasInput);
    inherit(own.constants, common.constants, hasInput);
    if (own.calibration.path.empty())
      own.calibration = common.calibration;
    llvm::append_range(own.floatNodes, common.floatNodes);
    if (own.outputs.empty())
      llvm::copy_if(common.outputs, std::back_inserter(own.outputs),
                    [&](StringRef name) { return applies(hasOutput, name); });
  }
}

/// Opens each point's model. One with no name stands for all of its file's signatures.
std::vector<driver::ModelFile> openModels(std::vector<EntryPoint> &points,
                                          const CommandOptions &common) {
  std::vector<driver::ModelFile> models;
  bool hasSeveralFiles = points.size() > 1;
  for (const EntryPoint &point : std::exchange(points, {})) {
    driver::ModelFile model = openModel(point.path, common);
    std::vector<std::string> signatures = unwrap(model.listEntries());
    if (signatures.size() <= 1)
      signatures = {""};
    else if (!point.name.empty())
      signatures = {point.name};
    for (const std::string &signature : signatures) {
      check(models.emplace_back(model).selectEntry(signature));
      std::string &name = points.emplace_back(point).name;
      if (name.empty() && !signature.empty())
        name = (hasSeveralFiles ? llvm::sys::path::stem(point.path).str() + "_" : "") + signature;
    }
  }
  return models;
}

/// Macros are in upper case, so names must differ in more than case.
void nameEntryPoints(std::vector<EntryPoint> &points) {
  llvm::StringSet<> taken;
  for (EntryPoint &point : points) {
    if (point.name.empty() && points.size() == 1)
      return;
    bool isGiven = !point.name.empty();
    std::string stem =
        bundle::getNamePiece(isGiven ? point.name : llvm::sys::path::stem(point.path));
    point.name = stem;
    for (int suffix = 2; !taken.insert(StringRef(point.name).upper()).second; ++suffix) {
      if (isGiven)
        check(
            makeError("two entry points would be called '{0}' in C; give them other names", stem));
      point.name = stem + "_" + std::to_string(suffix);
    }
  }
}

/// A bundle plans its memory once, so each dimension needs a bound.
llvm::Error checkDimsAreBounded(const Signature &signature) {
  std::vector<std::string> problems;
  for (const Dimension &dim : signature.dims) {
    auto input = llvm::find_if(signature.inputs, [&](const Placeholder &input) {
      return llvm::is_contained(input.shape, Expr::symbol(dim.name, dim.range));
    });
    if (!bundle::isBounded(dim) && input != signature.inputs.end())
      problems.push_back(llvm::formatv("input '{0}' has the free dimension '{1}'; pass {2} or {3}",
                                       input->name, dim.name, bundle::formatDimFlag(dim.name, "N"),
                                       bundle::formatDimFlag(dim.name, "MIN..MAX")));
  }
  if (problems.empty())
    return llvm::Error::success();
  return llvm::createStringError(llvm::join(problems, "\n  and "));
}

/// A bundle has one signature, where a session has one for each kind of call.
llvm::Error checkFormsFitBundle(const importer::Summary &summary, const CommandOptions &options) {
  for (const Placeholder &input : summary.signature.inputs) {
    const PortForm *form = summary.forms ? findForm(summary.forms->inputs, input.name) : nullptr;
    auto isUnbounded = [](const Expr &extent) {
      return extent.getRange().max >= Expr::unboundedDim;
    };
    if (form && form->kind == PortForm::Kind::Sequence &&
        (input.shape.empty() || isUnbounded(input.shape.front())))
      return makeError(
          "input '{0}' is a sequence, which a bundle takes only as a stack of tensors of "
          "one shape; pass the length and that shape, as in --shape {1}{2}",
          input.name, quoteForShell(input.name + "=4x2x3"),
          input.shape.empty() ? ""
                              : ", or bound the length with " +
                                    bundle::formatDimFlag(input.name + ":0", "MIN..MAX"));
    if (form && form->isOptional)
      options.warn("input '" + input.name + "' is optional, but a bundle always needs its element");
  }
  return llvm::Error::success();
}

/// Entry points may share a profile. Each then leaves to the others the layers that only they have.
void shareProfiles(llvm::ArrayRef<EntryPoint> points, std::vector<driver::EntryPoint> &opened) {
  std::map<std::string, std::vector<driver::EntryPoint *>> users;
  for (auto [point, entry] : llvm::zip_equal(points, opened))
    if (!point.options.calibration.path.empty())
      users[point.options.calibration.path].push_back(&entry);
  for (auto &[profile, entries] : users) {
    if (entries.size() == 1)
      continue;
    std::vector<driver::ModelNodes> models;
    models.reserve(entries.size());
    for (const driver::EntryPoint *entry : entries)
      models.push_back(unwrap(driver::ModelNodes::read(entry->source, entry->importOptions)));
    for (auto [entry, own] : llvm::zip_equal(entries, models)) {
      std::vector<LayerRange> kept = entry->importOptions.precision.ranges;
      std::erase_if(kept, [&](const LayerRange &range) {
        return !own.has(range.node) &&
               llvm::any_of(models, [&](const auto &other) { return other.has(range.node); });
      });
      // With none of the layers, it is to report that the profile is another model's.
      if (!kept.empty())
        entry->importOptions.precision.ranges = kept;
    }
  }
}

} // namespace

void addDefaultDims(const driver::ModelFile &model, ImportOptions &importOptions) {
  importer::Summary summary = unwrap(model.summarize(importOptions));
  for (const auto &[name, size] : summary.defaultDims)
    importOptions.dims.try_emplace(name, size, size);
}

std::vector<driver::EntryPoint> openEntryPoints(std::vector<EntryPoint> points,
                                                const CommandOptions &common, FreeDims freeDims) {
  std::vector<driver::ModelFile> models = openModels(points, common);
  nameEntryPoints(points);
  std::vector<importer::Summary> summaries(points.size());
  if (points.size() > 1)
    for (auto [summary, model] : llvm::zip_equal(summaries, models))
      summary = unwrap(model.summarize({}));
  addCommonOptions(points, summaries, common);

  std::vector<driver::EntryPoint> opened;
  for (auto [point, model] : llvm::zip_equal(points, models)) {
    ImportOptions importOptions = getImportOptions(point.options, &model);
    if (freeDims == FreeDims::Bounded) {
      addDefaultDims(model, importOptions);
      importer::Summary summary = unwrap(model.summarize(importOptions));
      check(model.explain(checkFormsFitBundle(summary, common)));
      llvm::Error unbounded = checkDimsAreBounded(summary.signature);
      if (points.size() > 1)
        unbounded = withContext("entry point '" + point.name + "'", std::move(unbounded));
      check(model.explain(std::move(unbounded)));
    }
    opened.push_back({unwrap(model.getSource()), std::move(importOptions), point.name});
  }
  shareProfiles(points, opened);
  return opened;
}

} // namespace tencast::api
