// The inputs and outputs that a model declares, with the user's shape options applied.
#pragma once

#include "import/Blockers.h"
#include "import/onnx/Model.h"

namespace tencast::onnx {

/// The name of the dimension on an axis; empty if the extent is fixed. An axis that `ranges` calls
/// INPUT:AXIS is parted from the others of its declared name.
std::string getDimName(const proto::ValueInfoProto &value, int axis,
                       const std::map<std::string, Interval> &ranges);

/// Rewrites the declarations as `options.ranks` says.
void applyRanks(proto::GraphProto &graph, const ImportOptions &options);

/// The inputs that need a feed, and whose rank nothing tells.
std::vector<std::string> findUnranked(const proto::GraphProto &graph, const ImportOptions &options);
/// The inputs that a feed could override.
std::vector<Placeholder> findOverridable(const proto::GraphProto &graph,
                                         const ImportOptions &options);

/// A signature with inputs and dimensions, but no outputs. An input that has an initializer, or
/// whose value the user gave, is a constant, and is left out. So is one of an unsupported type,
/// which is added to `blockers`.
Expected<Signature> declareInputs(const proto::GraphProto &graph, const ImportOptions &options,
                                  Blockers &blockers);

/// The outputs that the user keeps.
Expected<std::vector<const proto::ValueInfoProto *>> getOutputs(const proto::GraphProto &graph,
                                                                const ImportOptions &options);

/// Fails if the user names a dimension that is neither an input's nor among `computed`.
Error checkDimNames(const proto::GraphProto &graph, const ImportOptions &options,
                    ArrayRef<std::string> computed);

/// Adds the declared outputs. Returns false if one has no type that we support.
bool declareOutputs(const proto::GraphProto &graph, const ImportOptions &options,
                    Signature &signature);

} // namespace tencast::onnx
