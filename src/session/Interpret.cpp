// Imports the model again with more of it fixed, until the interpreter can run it.
#include "session/Interpret.h"

#include "driver/Compiler.h"
#include "session/Sequences.h"
#include "session/Specialization.h"
#include "session/Variables.h"

namespace tencast::session {
namespace {

Expected<std::vector<HostTensor>> interpret(const driver::ModelFile &model,
                                            const ImportOptions &importOptions,
                                            llvm::ArrayRef<Feed> feeds) {
  TENCAST_TRY(importer::Summary summary, model.summarize(importOptions));
  TENCAST_TRY(Binding binding, bindInputs(summary.signature, feeds));
  std::vector<HostTensor> inputs;
  for (const Feed *feed : binding.inputs)
    inputs.push_back(borrow(*feed));
  TENCAST_TRY(importer::Source source, model.getSource());
  Expected<std::vector<HostTensor>> outputs = driver::interpret(source, importOptions, inputs);
  if (outputs)
    return outputs;

  std::vector<std::string> names;
  Error error = takeNeededInputs(outputs.takeError(), names);
  if (error && binding.dims.empty())
    names = findSizeInputs(summary.signature, binding);
  if (names.empty() && binding.dims.empty())
    return model.explain(std::move(error));
  llvm::consumeError(std::move(error));
  if (names.empty())
    return interpret(
        model, withRanges(importOptions, fixDims(summary.signature, binding.dims, nullptr)), feeds);
  TENCAST_TRY(ImportOptions fixed, withValues(importOptions, names, feeds));
  return interpret(model, fixed, withoutNamed(feeds, names));
}

} // namespace

Expected<std::vector<HostTensor>> interpret(const driver::ModelFile &model,
                                            llvm::ArrayRef<Feed> feeds) {
  ArrangedFeeds arranged;
  std::optional<importer::Summary> declared = llvm::expectedToOptional(model.summarize({}));
  if (declared && needsArranging(declared->forms.get())) {
    TENCAST_TRY(arranged,
                arrangeFeeds(*declared->forms, declared->signature, {}, feeds, Stacking::Never));
    feeds = arranged.feeds;
  }
  ImportOptions importOptions{.ranks = arranged.ranks};
  for (const Feed &feed : feeds)
    importOptions.ranks[std::string(feed.name)] = std::ssize(feed.shape);
  TENCAST_TRY(importer::Summary summary, model.summarize(importOptions));
  return Variables().run(summary.signature, feeds, [&](llvm::ArrayRef<Feed> all) {
    return interpret(model, importOptions, all);
  });
}

} // namespace tencast::session
