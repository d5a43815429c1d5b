// An ONNX model taken apart, so that it can be cut without being imported.
#pragma once

#include "debug/reduce/DataFile.h"
#include "import/onnx/Importer.h"
#include "import/onnx/tencast_onnx.pb.h"
#include "support/Npy.h"

#include "llvm/ADT/StringSet.h"

namespace tencast::debug {

namespace proto = onnx::proto;

/// A value of the main graph.
struct Edge {
  std::optional<HostTensor> value;
  /// As the model declares it, if it does. Of a tensor with a value, only the free dimensions
  /// count.
  proto::TypeProto type;
  /// A graph with just this initializer, if `value` cannot hold it: strings, or sparse or packed
  /// data.
  std::shared_ptr<const proto::GraphProto> stored;
  /// Of an input that is no tensor of numbers: the tensors that were given for it, if any were.
  std::vector<NamedTensor> given;
  bool isConstant = false;    ///< Cutting it then gives an initializer, not an input.
  bool isOverridable = false; ///< An initializer that is listed as an input too.
  bool isMadeUp = false;      ///< Its node is one that we cannot run.

  bool hasType() const { return value || stored || type.value_case() != type.VALUE_NOT_SET; }
  proto::TypeProto getType() const;
};

/// Copies share the nodes and the data.
struct OnnxGraph {
  using Node = std::shared_ptr<const proto::NodeProto>;

  /// Applies `importOptions`, but for ranges, and gives each input the value in `given` or a
  /// made-up one.
  static Expected<OnnxGraph> read(const importer::Source &source,
                                  const ImportOptions &importOptions,
                                  std::vector<NamedTensor> given);
  Error write(llvm::StringRef path, DataFile &data) const;

  /// The edges that no node gives, in the order of their first use: the inputs and initializers.
  std::vector<std::string> getSources() const;
  /// Forgets the edges that nothing names any more.
  void dropUnusedEdges();

  /// Computes the values of all nodes with the interpreter, in other processes. For a node that it
  /// cannot run, they are made up, if their types are known or can be guessed.
  Error evaluate();
  /// Gives the edges the free dimensions that the importer finds them to have, if it can.
  Error findFreeDims();

  std::shared_ptr<const proto::ModelProto> shell; ///< All but the content of the main graph.
  std::vector<Node> nodes;                        ///< Each after those that it reads from.
  std::map<std::string, Edge> edges;
  std::vector<std::string> outputs;
  DimValues dims; ///< The size that each named dimension has in the inputs.
  bool hasExternalData = false;
};

/// What a node reads, or gives, less the optional ones that it leaves out.
std::vector<std::string> getReads(const proto::NodeProto &node);
std::vector<std::string> getResults(const proto::NodeProto &node);
/// Whether ONNX itself defines the node's operator, and so its types.
bool isStandard(const proto::NodeProto &node);

/// A value for a tensor of a declared type. Absent if we cannot hold it, or do not know its shape.
Expected<std::optional<HostTensor>> makeUpValue(const proto::TypeProto &type, const DimValues &dims,
                                                uint32_t seed);

} // namespace tencast::debug
