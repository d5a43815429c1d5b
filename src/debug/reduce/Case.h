// A model with its inputs, as the reducer sees it, whatever its format.
#pragma once

#include "debug/reduce/Tensors.h"
#include "support/Npy.h"

#include <map>

namespace tencast::debug {

class DataFile;

/// The positions from `first` up to, but not including, `end`.
struct IndexRange {
  size_t first = 0;
  size_t end = 0;

  bool contains(size_t position) const { return first <= position && position < end; }
};

/// Immutable. Each `with...` method returns a valid case that is smaller or simpler, or null if it
/// can make none.
class Case : public std::enable_shared_from_this<Case> {
public:
  using Ptr = std::shared_ptr<const Case>;
  /// Fails only if the reduction cannot go on.
  using Result = Expected<Ptr>;

  virtual ~Case() = default;

  virtual size_t getNodeCount() const = 0;
  virtual std::vector<NamedTensor> getInputs() const = 0;
  /// Large weights go into `data`, if the format has such a file and the model had one.
  virtual Error write(llvm::StringRef path, DataFile &data) const = 0;

  /// What the user could do to get a smaller case, if anything.
  virtual std::string getAdvice() const { return ""; }

  /// The same case, with the value of each intermediate tensor recorded. Values that cannot be
  /// computed are made up.
  virtual Result withValues() const { return shared_from_this(); }
  /// A removed node's results become inputs, with their recorded values, and its operands become
  /// outputs.
  virtual Result withoutNodes(IndexRange nodes) const = 0;

  virtual size_t getOutputCount() const { return 0; }
  virtual Result withoutOutputs(IndexRange outputs) const { return nullptr; }

  /// Free dimensions get the sizes that they have in the inputs.
  virtual Result withFixedDims() const { return nullptr; }
  /// For each extent, how many axes of inputs and weights have it, if they can shrink one by one.
  virtual std::map<int64_t, size_t> getExtents() const { return {}; }
  virtual Result withExtents(Resize resize) const { return nullptr; }

  /// Of the inputs and the weights.
  virtual size_t getTensorCount() const { return 0; }
  virtual Result withPlainTensors(IndexRange tensors, Fill fill) const { return nullptr; }

  /// Metadata is whatever tells where a model comes from and does not affect its results. The names
  /// of nodes and values are not metadata: the user needs them to find the fault in the whole
  /// model.
  virtual size_t getMetadataCount() const = 0;
  virtual Result withoutMetadata(IndexRange chosen) const = 0;
  /// Hides the paths of the model's own files, where weights still refer to them.
  virtual Result withoutWeightPaths() const { return nullptr; }
};

/// Computing the values of a case may take this long.
constexpr double evaluationSeconds = 1800;

} // namespace tencast::debug
