// A kernel's maps as one scalar computation, whose reads have become offsets into buffers.
#pragma once

#include "codegen/Kernel.h"

namespace tencast::codegen {

/// Its expressions are over one box of indices, which the emitter chooses. At a point of that box,
/// each tensor that the kernel computes is needed at one position only.
class Formula {
public:
  using Id = size_t;
  using Emitted = llvm::SmallDenseMap<Id, Value, 8>;

  struct Node {
    /// The emitter supplies the value of an Input: a reduction's or a contraction's result.
    enum Kind : uint8_t { Input, Load, Index, Within, Scalar };
    Kind kind;
    Operation *op = nullptr;        ///< Of a Scalar.
    const Buffer *buffer = nullptr; ///< Of a Load.
    SmallVector<Id, 3> operands;    ///< Those of a Load are its data-dependent indices.
    Exprs exprs;                    ///< Those of a Load are its offset, then its guards.
  };

  /// Where the formula is evaluated, and what has been emitted there.
  struct Point {
    Exprs indices;
    Lanes lanes;
    Exprs guards; ///< Further guards on every load.
    Emitted values = Emitted();
    /// If set, it may load in a way of its own: it gets a Load's offset and then its guards, and
    /// gives null for the usual way.
    llvm::function_ref<Value(Id, ArrayRef<Expr>, const Point &)> load = nullptr;
  };

  /// The way from a value that the emitter computes to a result of the kernel.
  struct Epilogue {
    Id input;
    Id result;
    Id place;
  };

  explicit Formula(const Kernel &kernel) : kernel(kernel) {}

  /// The element of an argument, or of a tensor that the kernel computes.
  Id add(Value tensor, ArrayRef<Expr> position);
  /// A further element of a map, which reads the tensors that the kernel computes as the first did.
  Id addMap(graph::MapOp map, ArrayRef<Expr> position);
  /// The element in the buffer of one of the kernel's results: a Load, and a place to store to.
  Id addPlace(Value result, ArrayRef<Expr> position);
  /// `tensor` is the kernel's result, or the map that gives it reads each element of `tensor` once.
  /// A kernel with several must name the `result`.
  Epilogue addEpilogue(Value tensor, ArrayRef<Expr> position, Value result = {});
  std::optional<Id> find(Value tensor) const;

  const Node &operator[](Id id) const { return nodes[id]; }
  llvm::MutableArrayRef<Node> getNodes() { return nodes; }
  /// The Load that the node is, or widens; otherwise null.
  const Node *findLoad(Id id) const;
  bool dependsOn(Id id, Id operand) const;
  /// Whether the node stays the same while the index `moving` in `indices` does not.
  bool isUniform(Id id, ArrayRef<Expr> indices, int64_t moving) const;
  /// Of all Scalars together, as `graph::getCost` counts.
  int64_t getCost() const;

  Value evaluate(Emitter &e, Id id, Point &point) const;
  void store(Emitter &e, Value value, Id place, const Point &point) const;

private:
  Id addLoad(Value tensor, ArrayRef<Expr> position, ArrayRef<Expr> guards, ArrayRef<Id> dynamic);
  Id append(Node node);
  /// Drops the last node if an earlier one is equal, and gives the one that stays.
  Id shareLast();
  Value evaluateLoad(Emitter &e, Id id, ValueRange dynamic, const Point &point) const;

  const Kernel &kernel;
  std::vector<Node> nodes; ///< Operands come before their users.
  llvm::DenseMap<Value, Id> tensors;
};

} // namespace tencast::codegen
