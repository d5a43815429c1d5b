// The interface behind which a model format hides. `driver/Frontends.cpp` lists the front ends.
#pragma once

#include "import/Needs.h"
#include "import/Source.h"
#include "options/ImportOptions.h"
#include "support/Quantization.h"

#include <map>
#include <optional>

namespace mlir {
class MLIRContext;
class ModuleOp;
template <typename OpTy>
class OwningOpRef;
} // namespace mlir

namespace tencast {
struct PortForms;
} // namespace tencast

namespace tencast::importer {

/// What a model says of itself, before any operator is looked at.
struct Summary {
  /// As declared, with `options` applied. An output's undeclared extent is named OUTPUT:AXIS.
  Signature signature;
  std::map<std::string, int64_t> operators;
  /// The inputs that declare no rank. Their shapes in `signature` are empty, and stand for nothing.
  std::vector<std::string> unranked;
  /// The inputs that have an initializer, and so need no feed.
  std::vector<Placeholder> overridable;
  std::vector<std::string> externalFiles; ///< The paths of its external data, each once.
  /// The sizes that the file gives some free dimensions. A bundle has these unless told otherwise.
  std::map<std::string, int64_t> defaultDims;
  PortQuantization quantization;
  /// Null if all inputs and outputs are plain tensors.
  std::shared_ptr<const PortForms> forms;
};

struct InputType {
  ElementType element;
  /// Absent if even the rank is not declared. A free extent is negative.
  std::optional<llvm::SmallVector<int64_t>> shape;
  bool isComplex = false; ///< Whether the last axis holds the parts of complex numbers.
};

/// What a model says about itself that has no bearing on its results.
struct Metadata {
  std::string producerName;
  std::string graphName;
  std::string domain;
  std::string description;
  std::string graphDescription;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

/// The names by which the IR's locations know a model's nodes.
struct NodeNames {
  std::set<std::string> nodes;
  std::map<std::string, std::string> producers; ///< For each tensor, the node that gives it.
};

/// Each family's title, and the names of its operators.
using OperatorFamilies = std::vector<std::pair<std::string, std::vector<std::string>>>;

/// Reads one format. It has no state, and any number of threads may call it.
class Frontend {
public:
  virtual ~Frontend() = default;

  /// The format's name, as in "ONNX".
  virtual llvm::StringRef getName() const = 0;
  /// All that it can import, for the documentation.
  virtual OperatorFamilies listOperators() const = 0;

  /// Whether the file is in this format. It may still turn out to be damaged.
  virtual bool recognizes(const Source &source) const = 0;
  /// The model's inputs, outputs and operators. It is called often, and should touch no weight.
  virtual Expected<Summary> summarize(const Source &source, const ImportOptions &options) const = 0;
  /// The declared type of each named input. Unlike `summarize`, it works on a model that would not
  /// import as it stands.
  virtual Expected<std::vector<InputType>>
  readInputTypes(const Source &source, llvm::ArrayRef<std::string> names) const = 0;
  /// Gives a module with the function `@main`, whose signature `graph::getSignature` reads.
  virtual Expected<mlir::OwningOpRef<mlir::ModuleOp>>
  importModel(mlir::MLIRContext &context, const Source &source,
              const ImportOptions &options) const = 0;

  // The rest is for what only some formats have.

  /// Rewrites a file into the form that the other functions read, once, when it is opened. Null if
  /// it has that form already.
  virtual Expected<std::unique_ptr<llvm::MemoryBuffer>> convert(const Source &source) const {
    return nullptr;
  }
  /// The names of the functions in a file that may hold several. See `Source::entry`.
  virtual Expected<std::vector<std::string>> listEntries(const Source &source) const {
    return std::vector<std::string>();
  }
  virtual Expected<Metadata> readMetadata(const Source &source) const { return Metadata(); }
  /// Of all nodes, also those that no output needs. Absent if only an import names the nodes.
  virtual Expected<std::optional<NodeNames>> readNodeNames(const Source &source) const {
    return std::nullopt;
  }
  /// The paths of the model's external data. Unlike a summary, this needs no model that imports,
  /// and the files need not exist. Bytes that do not parse give none.
  virtual std::set<std::string> listDataFiles(const Source &source) const { return {}; }
  /// True only of the driver's own front end: see `Source::isDump`.
  virtual bool readsDumps() const { return false; }
};

} // namespace tencast::importer
