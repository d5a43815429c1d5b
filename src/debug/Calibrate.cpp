// Runs a model with probes in place of its outputs.
#include "debug/Calibrate.h"

#include "driver/CompilerContext.h"
#include "options/TensorRanges.h"
#include "session/InputFiles.h"
#include "support/Literal.h"

namespace tencast::debug {
namespace {

using llvm::ArrayRef;

/// Those of one input, in the order of the arrays that hold them.
using Samples = std::vector<NamedTensor>;

Error addSamples(Samples &samples, const Placeholder &input, const NamedTensor &array) {
  llvm::SmallVector<int64_t, 6> shape = array.tensor.shape; // Of one.
  int64_t count = 0;
  if (shape.size() == input.shape.size() + 1) {
    count = shape.front();
    shape.erase(shape.begin());
  } else if (!shape.empty() && shape.size() == input.shape.size()) {
    int64_t batch = std::max<int64_t>(input.shape.front().getRange().min, 1);
    count = shape.front() % batch == 0 ? shape.front() / batch : 0;
    shape.front() = batch;
  } else if (input.shape.empty()) {
    count = 1;
  }
  if (count == 0)
    return makeError("the array for '{0}' has the shape [{1}], which is not one or more samples of "
                     "that input along the first axis",
                     input.name, llvm::iterator_range(array.tensor.shape));
  int64_t bytes = array.tensor.getByteSize() / count;
  for (int64_t index = 0; index < count; ++index)
    samples.push_back(
        {array.name,
         {array.tensor.type, shape, {array.tensor.data, array.tensor.data.get() + index * bytes}}});
  return Error::success();
}

Expected<std::vector<Samples>> cutAllSamples(const Signature &signature,
                                             std::vector<NamedTensor> arrays) {
  // Whatever the files call their one array, it is that of the only input.
  auto getName = [](const NamedTensor &array) { return StringRef(array.name); };
  if (signature.inputs.size() == 1 && llvm::all_equal(llvm::map_range(arrays, getName)))
    for (NamedTensor &array : arrays)
      array.name.clear();
  TENCAST_CHECK(session::completeInputs(signature, arrays));
  for (const NamedTensor &array : arrays)
    if (!std::ranges::count(signature.inputs, array.name, &Placeholder::name))
      return makeError("the model has no input '{0}'; its inputs are {1}", array.name,
                       listNames(signature.inputs));
  std::vector<Samples> inputs;
  for (const Placeholder &input : signature.inputs) {
    Samples &samples = inputs.emplace_back();
    for (const NamedTensor &array : arrays)
      if (array.name == input.name)
        TENCAST_CHECK(addSamples(samples, input, array));
    if (samples.empty())
      return makeError("there are no samples of the input '{0}'", input.name);
    if (samples.size() != inputs.front().size())
      return makeError("the inputs '{0}' and '{1}' have {2} and {3} samples",
                       signature.inputs.front().name, input.name, inputs.front().size(),
                       samples.size());
  }
  return inputs;
}

/// Adds the figures of a probe to those that other samples gave.
Error addRange(std::vector<LayerRange> &layers, const std::string &node,
               const HostTensor &figures) {
  LayerRange seen{node, int64_t(loadNumber(figures, 0)), loadNumber(figures, 1),
                  loadNumber(figures, 2)};
  if (!std::isfinite(seen.min) || !std::isfinite(seen.max)) {
    if (!isTensorRange(seen))
      return makeError("the input of '{0}' is not finite", node);
    seen.max = HUGE_VAL;
  }
  auto known = std::ranges::find(layers, node, &LayerRange::node);
  LayerRange &layer = known == layers.end() ? layers.emplace_back(seen) : *known;
  layer.min = std::min(layer.min, seen.min);
  layer.max = std::max(layer.max, seen.max);
  return Error::success();
}

} // namespace

Expected<Calibration> calibrate(const driver::EntryPoint &model,
                                const driver::CompileOptions &options,
                                std::vector<NamedTensor> arrays) {
  TENCAST_TRY(importer::Summary summary,
              model.source.frontend->summarize(model.source, model.importOptions));
  TENCAST_TRY(std::vector<Samples> inputs, cutAllSamples(summary.signature, std::move(arrays)));
  Calibration found{.samples = inputs.empty() ? 1 : std::ssize(inputs.front())};
  ImportOptions importOptions = model.importOptions;
  importOptions.precision.probe = Precision::Ranges;
  ThreadPool pool{int32_t(options.threads)};
  std::optional<Workload> workload;
  std::shared_ptr<session::Executable> code;
  for (int64_t index = 0; index < found.samples; ++index) {
    std::vector<NamedTensor> sample;
    sample.reserve(inputs.size());
    for (const Samples &input : inputs)
      sample.push_back(input[index]);
    // An input whose value decides a shape is compiled in, and so needs code for each sample.
    auto changesShape = [&](const Samples &input) {
      return input[index].tensor.shape != input[index - 1].tensor.shape;
    };
    if (!workload || workload->inputs.size() != sample.size() ||
        llvm::any_of(inputs, changesShape)) {
      TENCAST_TRY(workload, Workload::create(model.source, importOptions, options, sample));
      if (workload->signature.outputs.empty())
        return makeError("there is nothing to quantise: no product with float weights lies outside "
                         "branches and loops");
      driver::CompilerContext context(options.observers);
      TENCAST_TRY(code, workload->load(context, nullptr));
    } else {
      for (auto [given, input] : llvm::zip_equal(sample, workload->inputs)) {
        TENCAST_TRY(input, given.tensor.copy());
      }
    }
    std::string where = llvm::formatv("sample {0}", index);
    if (options.progress)
      options.progress(where);
    Expected<Tensors> figures = workload->run(*code, pool);
    TENCAST_CHECK(withContext(where, figures.takeError()));
    for (auto [layer, probe] : llvm::zip_equal(workload->signature.outputs, *figures))
      TENCAST_CHECK(withContext(where, addRange(found.layers, layer.name, probe)));
  }
  // Such a tensor stays in floats.
  std::erase_if(found.layers, [](const LayerRange &range) { return std::isinf(range.max); });
  if (found.layers.empty())
    return makeError("the input of every layer is not finite");
  return found;
}

} // namespace tencast::debug
