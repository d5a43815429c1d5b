// Imports the model again with more of it fixed, until the interpreter can run it.
#include "session/Interpret.h"

#include "driver/Compiler.h"
#include "session/Specialization.h"

namespace tencast::session {
namespace {

Expected<std::vector<HostTensor>>
interpret(const driver::ModelFile &model, const ImportOptions &shapes, llvm::ArrayRef<Feed> feeds) {
  TENCAST_TRY(importer::Summary summary, model.summarize(shapes));
  TENCAST_TRY(Binding binding, bindInputs(summary.signature, feeds));
  std::vector<HostTensor> inputs;
  for (const Feed *feed : binding.inputs)
    inputs.push_back(borrow(*feed));
  TENCAST_TRY(importer::Source source, model.getSource());
  Expected<std::vector<HostTensor>> outputs = driver::interpret(source, shapes, inputs);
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
    return interpret(model, withRanges(shapes, fixDims(summary.signature, binding.dims, nullptr)),
                     feeds);
  TENCAST_TRY(ImportOptions fixed, withValues(shapes, names, feeds));
  return interpret(model, fixed, withoutNamed(feeds, names));
}

} // namespace

Expected<std::vector<HostTensor>> interpret(const driver::ModelFile &model,
                                            llvm::ArrayRef<Feed> feeds) {
  ImportOptions shapes;
  for (const Feed &feed : feeds)
    shapes.ranks[std::string(feed.name)] = std::ssize(feed.shape);
  return interpret(model, shapes, feeds);
}

} // namespace tencast::session
