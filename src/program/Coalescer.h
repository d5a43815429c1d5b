// Puts several buffers in one memory, as a register allocator coalesces values.
#pragma once

#include "program/Liveness.h"

#include <set>

namespace tencast::program {

/// Gathers arrays into groups, and changes the entry only in `finish`. Two groups may become one
/// unless a step writes one while the other is live, or reads one while it writes the other. A copy
/// between them is exempt from both, and a kernel that declares that it can from the second.
class Coalescer {
public:
  Coalescer(EntryOp entry, const mlir::SymbolTable &kernels);

  const std::vector<Access> &getAccesses() const { return liveness.accesses; }

  /// Joins the groups of two whole buffers of one size, if that is right, and `rewrite` allows it.
  /// Otherwise it gives the obstacle.
  StringRef join(Value lhs, Value rhs, Operation *step, StringRef rewriteName);
  bool areJoined(Value lhs, Value rhs) { return &getGroup(lhs) == &getGroup(rhs); }

  /// Makes each group's members views of one of them, and erases the copies within a group.
  void finish();

private:
  struct Group {
    SmallVector<Operation *, 1> members;
    PlaceholderOp array;  ///< The caller's, if one is a member.
    bool isFixed = false; ///< It can have no other member.
    bool isInLoop = false;
    Positions liveAfter;
    std::set<int64_t> writes;
    SmallVector<int64_t> uses;
  };

  Group &getGroup(Value buffer) { return *groupOf.at(liveness.getArray(buffer)); }
  StringRef findObstacle(Group &small, Group &large);
  bool isCopyWithin(int64_t position, const Group &lhs, const Group &rhs);
  bool readsWhatItWrites(const Access &access, const Group &read, const Group &written);
  Value placeGroup(const Group &group);

  EntryOp entry;
  const mlir::SymbolTable &kernels;
  Liveness liveness;
  int64_t lastFailure; ///< The last position that may come before a step fails.
  std::vector<std::unique_ptr<Group>> groups;
  llvm::DenseMap<Operation *, Group *> groupOf;
};

} // namespace tencast::program
