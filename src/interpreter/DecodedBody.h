// What the operations with a scalar body share: a way to run it, and access to elements.
#pragma once

#include "interpreter/Scalar.h"
#include "support/HostTensor.h"

#include "llvm/Support/Endian.h"

#include <bit>

namespace tencast::interpreter {

namespace endian = llvm::support::endian;

/// The elements of a tensor, by their row-major offsets.
class Elements {
public:
  explicit Elements(const HostTensor &tensor)
      : data(tensor.data.get()), bytes(getInfo(tensor.type).bytes),
        isBool(tensor.type == ElementType::Bool) {}

  Bits load(int64_t offset) const {
    const char *at = data + (offset * bytes);
    switch (bytes) {
    case 8:
      return endian::read64le(at);
    case 4:
      return endian::read32le(at);
    case 2:
      return endian::read16le(at);
    default:
      return isBool ? *at != 0 : static_cast<uint8_t>(*at);
    }
  }

  void store(int64_t offset, Bits bits) const {
    for (int64_t byte = 0; byte < bytes; ++byte)
      data[(offset * bytes) + byte] = static_cast<char>(bits >> (8 * byte));
  }

private:
  char *data;
  int64_t bytes;
  bool isBool;
};

/// An element of each of several tensors.
using Tuple = SmallVector<Bits, 2>;

/// Tensors of one shape, whose elements move together.
class Tuples {
public:
  explicit Tuples(ArrayRef<HostTensor> tensors)
      : tensors(tensors), elements(tensors.begin(), tensors.end()) {}

  ArrayRef<int64_t> getShape() const { return tensors.front().shape; }
  Tuple load(int64_t offset) const;
  void store(int64_t offset, const Tuple &tuple) const;

private:
  SmallVector<HostTensor, 2> tensors;
  std::vector<Elements> elements;
};

/// A body, decoded once: a register for each value, and a step that computes it.
class DecodedBody {
public:
  using Step = std::function<Bits()>;
  /// Decodes the ops that are not of `arith` or `math`.
  using Decoder = llvm::function_ref<Expected<Step>(Operation *)>;

  DecodedBody() = default;
  DecodedBody(const DecodedBody &) = delete; // The steps point to the registers.
  DecodedBody &operator=(const DecodedBody &) = delete;

  static Expected<Step> refuse(Operation *op);
  Error decode(mlir::Block &body, Decoder decodeOther = refuse);

  const Bits *getRegister(Value value) const { return registers.lookup(value); }
  Bits getYielded(size_t index) const { return *yielded[index]; }

  void run() {
    for (auto &[result, step] : steps)
      *result = step();
  }
  /// What the body yields for the arguments `lhs`, then `rhs`.
  Tuple combine(const Tuple &lhs, const Tuple &rhs);

private:
  Bits *addRegister(Value value);
  Error captureConstant(Value operand);
  Expected<Step> decodeResult(mlir::OpResult result, Decoder decodeOther);

  std::vector<std::unique_ptr<Bits>> storage;
  llvm::DenseMap<Value, Bits *> registers;
  std::vector<std::pair<Bits *, Step>> steps;
  std::vector<Bits *> arguments;
  std::vector<const Bits *> yielded;
};

/// These two take float32 or float64.
inline double loadFloat(const HostTensor &tensor, int64_t offset) {
  Bits bits = Elements(tensor).load(offset);
  return tensor.type == ElementType::Float64 ? std::bit_cast<double>(bits)
                                             : std::bit_cast<float>(uint32_t(bits));
}

inline void storeFloat(const HostTensor &tensor, int64_t offset, double value) {
  Elements(tensor).store(offset, tensor.type == ElementType::Float64
                                     ? std::bit_cast<Bits>(value)
                                     : std::bit_cast<uint32_t>(float(value)));
}

} // namespace tencast::interpreter
