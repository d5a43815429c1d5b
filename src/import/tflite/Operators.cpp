// Joins the families' tables.
#include "import/tflite/Node.h"

namespace tencast::tflite {

/// In the order of the documentation.
static constexpr auto families = std::to_array<std::pair<StringRef, Operators (*)()>>({
    {"Convolutions", getConvolutionOperators},
    {"Matrices", getMatrixOperators},
    {"Pools and sums", getPoolingOperators},
    {"Activations", getActivationOperators},
    {"Normalisations", getNormalizationOperators},
    {"Arithmetic", getArithmeticOperators},
    {"Elementwise", getElementwiseOperators},
    {"Storage", getStorageOperators},
    {"Shapes", getShapeOperators},
    {"Slices and pads", getSliceOperators},
    {"Indexing", getIndexingOperators},
    {"Reductions and selections", getReductionOperators},
    {"Images", getImageOperators},
    {"Detection", getDetectionOperators},
    {"Spectra", getSignalOperators},
    {"Recurrent layers", getRecurrentOperators},
    {"Control flow and variables", getControlOperators},
});

const Operator *findOperator(const OperatorInfo &op) {
  static const llvm::StringMap<Operator> table = [] {
    llvm::StringMap<Operator> rows;
    for (auto *getFamily : llvm::make_second_range(families))
      for (const Operator &row : getFamily())
        rows[row.name] = row;
    return rows;
  }();
  auto found = table.find(op.type);
  return found == table.end() || found->second.isCustom != op.isCustom ? nullptr : &found->second;
}

OperatorFamilies listOperators() {
  OperatorFamilies list;
  for (auto [title, getFamily] : families) {
    list.push_back({title.str(), {}});
    for (const Operator &row : getFamily())
      list.back().second.push_back(row.name.str());
  }
  return list;
}

} // namespace tencast::tflite
