// A verified .tflite file, whose indices are all in range and whose weights stay where they lie.
#pragma once

#include "import/Frontend.h"
#include "import/Tensor.h"
#include "import/tflite/Schema_generated.h"

#include "llvm/Support/Endian.h"

namespace tencast::tflite {

using namespace importer;

/// A tensor as the file declares it. Only the shapes of inputs and constants bind: as in LiteRT,
/// the others follow from the operators.
struct TensorInfo {
  /// Fails if the type is not supported, or the shape or the quantisation makes no sense. It is
  /// asked only of the tensors that are used.
  Error check() const;
  /// The shape for the IR, with NAME:AXIS for a free extent.
  Exprs getShape(StringRef name) const;
  bool isConstant() const { return !data.empty() || raw->sparsity(); }
  /// The IR holds a complex64 as a uint64, and the handle of a variable as an int32.
  bool isComplex() const { return raw->type() == schema::TensorType::COMPLEX64; }
  bool isHandle() const { return raw->type() == schema::TensorType::RESOURCE; }

  const schema::Tensor *raw = nullptr;
  std::string name;
  /// How the IR holds it, if `check` succeeds. Constants of 2 or 4 bits become bytes.
  ElementType type = ElementType::Float32;
  Ints shape; ///< With the size that the file suggests for a free extent.
  Quantization quantization;
  StringRef data;
};

/// Indices into a subgraph's tensors. -1 is an optional one that is left out.
using TensorIndices = SmallVector<int32_t, 4>;

struct OperatorInfo {
  const schema::Operator *raw = nullptr;
  std::string type; ///< As in "CONV_2D", or a custom operator's own name.
  bool isCustom = false;
  std::string name; ///< That of its first output, made unique in the file.
  TensorIndices inputs;
  TensorIndices outputs;
  TensorIndices intermediates;
  StringRef customOptions;
};

struct Subgraph {
  std::string name;
  std::vector<TensorInfo> tensors;
  TensorIndices inputs;
  TensorIndices outputs;
  std::vector<OperatorInfo> operators; ///< In the order in which they run.
};

/// A way to call the model: one of its signatures, or its first subgraph if it has none.
struct Entry {
  struct Port {
    std::string name;
    int32_t tensor;
  };

  std::string name;
  int64_t subgraph = 0;
  std::vector<Port> inputs; ///< One for each of the subgraph's, in that order.
  std::vector<Port> outputs;
};

struct Model {
  static bool recognizes(StringRef bytes) { return bytes.substr(4).starts_with("TFL3"); }
  static Expected<Model> parse(const Source &source);

  /// The one that the source asks for.
  Expected<const Entry *> findEntry() const;

  Source source;
  std::string absolutePath; ///< Empty for bytes in memory.
  const schema::Model *raw = nullptr;
  std::vector<Subgraph> subgraphs;
  std::vector<Entry> entries;
};

/// How the IR holds a type, if it can.
std::optional<ElementType> findElementType(schema::TensorType type);
/// The width of a type whose elements share bytes, or else 0.
int64_t getPackedBits(schema::TensorType type);

/// A list of the file, which may be absent, and whose 64-bit elements need not be aligned.
template <typename To = int64_t, typename From>
SmallVector<To> toList(const flatbuffers::Vector<From> *list) {
  SmallVector<To> copy;
  for (size_t i = 0; list && i < list->size(); ++i)
    copy.push_back(llvm::support::endian::read<From>(list->Data() + i * sizeof(From),
                                                     llvm::endianness::little));
  return copy;
}

inline StringRef toText(const flatbuffers::String *text) {
  return text ? StringRef(text->c_str(), text->size()) : StringRef();
}

/// Text that may go into JSON and into Python's strings: it is valid UTF-8, with no null character.
std::string readName(const flatbuffers::String *text);

} // namespace tencast::tflite
