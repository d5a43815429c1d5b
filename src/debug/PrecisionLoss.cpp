// Runs a model at its own precision, and then with a probe of the error at each lowered layer.
#include "debug/PrecisionLoss.h"

#include "driver/CompilerContext.h"
#include "driver/Dump.h"
#include "support/Literal.h"

namespace tencast::debug {
namespace {

constexpr size_t listedLayers = 12;

double getRelativeError(const HostTensor &actual, const HostTensor &exact) {
  if (actual.shape != exact.shape)
    return std::numeric_limits<double>::infinity();
  double error = 0;
  double size = std::numeric_limits<double>::min();
  for (int64_t i = 0; i < exact.getElementCount(); ++i) {
    error += std::pow(loadNumber(actual, i) - loadNumber(exact, i), 2);
    size += std::pow(loadNumber(exact, i), 2);
  }
  return std::sqrt(error / size);
}

} // namespace

Expected<std::string> describeLosses(const Workload &workload, const Tensors &outputs) {
  Workload other = workload;
  other.options.aliases.clear();
  other.importOptions.precision = {};
  TENCAST_TRY(Tensors exact, other.run({}));
  std::string text = "relative L2 error against the model's own precision\n";
  for (auto [port, actual, wanted] : llvm::zip_equal(workload.signature.outputs, outputs, exact))
    text += llvm::formatv("  {0:E1}  output '{1}'\n", getRelativeError(actual, wanted), port.name);

  other.importOptions.precision = workload.importOptions.precision;
  other.importOptions.precision.probe = Precision::Errors;
  driver::CompilerContext context;
  TENCAST_TRY(driver::Module module, driver::import(context, other.source, other.importOptions));
  std::vector<Placeholder> layers = driver::getSignature(*module).outputs;
  if (layers.empty())
    return text + "no layer outside branches and loops is lowered\n";
  TENCAST_TRY(Tensors figures, other.run({}));
  std::vector<std::pair<double, std::string>> losses;
  for (auto [layer, probe] : llvm::zip_equal(layers, figures)) {
    double error = loadNumber(probe, 1);
    double share = error == 0 ? 0 : std::sqrt(error / loadNumber(probe, 2));
    losses.emplace_back(std::isnan(share) ? HUGE_VAL : share, layer.name);
  }
  std::ranges::sort(losses, std::greater());
  text += llvm::formatv("of {0} lowered layers, these lose the most on exact inputs; --keep-float "
                        "NODE leaves one as it is\n",
                        losses.size());
  for (const auto &[error, node] : llvm::ArrayRef(losses).take_front(listedLayers))
    text += llvm::formatv("  {0:E1}  {1}\n", error, node);
  return text;
}

} // namespace tencast::debug
