// Runs a model with probes in place of its outputs.
#include "debug/Calibrate.h"

#include "driver/CompilerContext.h"
#include "options/TensorRanges.h"
#include "session/InputFiles.h"
#include "support/Literal.h"

namespace tencast::debug {
namespace {

using llvm::ArrayRef;

/// An input's array, cut into samples.
struct Samples {
  NamedTensor all;
  llvm::SmallVector<int64_t, 6> shape; ///< Of one.
  int64_t count = 0;

  NamedTensor get(int64_t index) const {
    int64_t offset = all.tensor.getByteSize() / count * index;
    return {all.name, {all.tensor.type, shape, {all.tensor.data, all.tensor.data.get() + offset}}};
  }
};

Expected<Samples> cutSamples(const Placeholder &input, ArrayRef<NamedTensor> arrays) {
  const NamedTensor *array = std::ranges::find(arrays, input.name, &NamedTensor::name);
  if (array == arrays.end())
    return makeError("there are no samples of the input '{0}'", input.name);
  Samples samples{*array, array->tensor.shape};
  if (samples.shape.size() == input.shape.size() + 1) {
    samples.count = samples.shape.front();
    samples.shape.erase(samples.shape.begin());
  } else if (!samples.shape.empty() && samples.shape.size() == input.shape.size()) {
    int64_t batch = std::max<int64_t>(input.shape.front().getRange().min, 1);
    samples.count = samples.shape.front() % batch == 0 ? samples.shape.front() / batch : 0;
    samples.shape.front() = batch;
  } else if (input.shape.empty()) {
    samples.count = 1;
  }
  if (samples.count == 0)
    return makeError("the array for '{0}' has the shape [{1}], which is not one or more samples of "
                     "that input along the first axis",
                     input.name, llvm::iterator_range(array->tensor.shape));
  return samples;
}

Expected<std::vector<Samples>> cutAllSamples(const Signature &signature,
                                             std::vector<NamedTensor> arrays) {
  if (arrays.size() == 1 && signature.inputs.size() == 1)
    arrays.front().name.clear();
  TENCAST_CHECK(session::completeInputs(signature, arrays));
  for (const NamedTensor &array : arrays)
    if (!std::ranges::count(signature.inputs, array.name, &Placeholder::name))
      return makeError("the model has no input '{0}'; its inputs are {1}", array.name,
                       listNames(signature.inputs));
  std::vector<Samples> inputs;
  for (const Placeholder &input : signature.inputs) {
    TENCAST_TRY(inputs.emplace_back(), cutSamples(input, arrays));
    if (inputs.back().count != inputs.front().count)
      return makeError("the inputs '{0}' and '{1}' have {2} and {3} samples",
                       inputs.front().all.name, input.name, inputs.front().count,
                       inputs.back().count);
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
  Calibration found{.samples = inputs.empty() ? 1 : inputs.front().count};
  ImportOptions importOptions = model.importOptions;
  importOptions.precision.probe = Precision::Ranges;
  ThreadPool pool{int32_t(options.threads)};
  std::optional<Workload> workload;
  std::shared_ptr<session::Executable> code;
  for (int64_t index = 0; index < found.samples; ++index) {
    std::vector<NamedTensor> sample;
    sample.reserve(inputs.size());
    for (const Samples &input : inputs)
      sample.push_back(input.get(index));
    // An input whose value decides a shape is compiled in, and so needs code for each sample.
    if (!workload || workload->inputs.size() != sample.size()) {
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
