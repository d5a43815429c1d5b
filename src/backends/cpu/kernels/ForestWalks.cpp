// Takes a block through the crowns, and then walks what is left, with no branch that follows the
// data but the end of each round.
//
//     while any walk is listed:
//       for a few listed walks at a time:
//         for step in this round's steps:
//           each walk: node += nodes[node].step + (key > nodes[node].number)
//         each walk: found[slot] = nodes[node].number; keep it listed unless it is at a leaf
#include "backends/cpu/kernels/ForestWalks.h"

#include "backends/cpu/schedule/Crowns.h"

namespace tencast::cpu {

ForestWalks::ForestWalks(Emitter &e, const Kernel &kernel, graph::ForestOp op,
                         const codegen::ForestCode &code, ForestKeys &keys)
    : e(e), kernel(kernel), op(op), code(code), keys(keys), plan(getSchedule<ForestSchedule>(op)),
      slotCount(std::max(plan.ofRow.walks, plan.ofBlock.walks)),
      listRoom(slotCount +
               std::max({plan.ofRow.interleaved, plan.ofBlock.interleaved, plan.lanes})) {
  Type word = e.getI32Type();
  found = e.allocate(op.getMode() == "leaves" ? word : graph::getElementType(op.getKeys()),
                     slotCount + 1);
  nodes = e.allocate(word, listRoom);
  slots = e.allocate(word, listRoom);
  states = e.allocate(word, plan.blockRows);
}

void ForestWalks::findLeaves(const RowBlock &block, const Expr &firstTree, const Expr &trees) {
  int64_t steps = getRounds(block).firstSteps;
  if (block.room > 1) {
    Expr count = startBlock(block, firstTree, trees);
    if (plan.prefetches)
      prefetchTrees(firstTree, trees, count);
    return takeRounds(block, count, steps);
  }
  auto startAtRoots = [&] {
    startRow(trees, [&](const Expr &tree, const Lanes &lanes) {
      return code.readRoot(firstTree + tree, lanes);
    });
    return Values{e.materialize(steps)};
  };
  auto startAtLeaves = [&] {
    const Buffer &leaves = kernel.buffers.at(op.getLeaves());
    startRow(trees, [&](const Expr &tree, const Lanes &lanes) {
      return e.load(leaves, getOffset({block.first, firstTree + tree}, leaves.strides), lanes);
    });
    return Values{e.materialize(0)};
  };
  Values firstSteps = op.getLeaves()
                          ? e.branch(e.holds(block.first < graph::getShape(op.getLeaves())[0]),
                                     e.getI64Type(), startAtLeaves, startAtRoots)
                          : startAtRoots();
  takeRounds(block, trees, e.define(firstSteps[0], steps + 1));
}

void ForestWalks::prefetchTrees(const Expr &firstTree, const Expr &trees, const Expr &walks) {
  // A line that a walk waits for costs about as much as this many that come in order.
  constexpr int64_t linesPerWalk = 16;
  int64_t lineNodes = cacheLineBytes / graph::NodeFormat::of(op).getBytes();
  int64_t all = code.shape.nodes;
  Expr first = code.toIndex(code.readRoot(firstTree), all);
  Value end = e.when(firstTree + trees < code.shape.trees, code.toWord(all),
                     [&] { return Values{code.readRoot(firstTree + trees)}; })[0];
  Expr lines = ceilDiv(maximum(code.toIndex(end, all + 1) - first, 0), lineNodes);
  e.when(lines <= walks * linesPerWalk, [&] {
    e.loop(lines, [&](const Expr &line) { code.prefetchNode(first + line * lineNodes); });
  });
}

Expr ForestWalks::startRow(const Expr &trees,
                           llvm::function_ref<Value(const Expr &, const Lanes &)> getNodes) {
  e.loopVectors(trees, plan.lanes, {}, [&](const Expr &tree, const Lanes &used, ValueRange) {
    Lanes all = e.makeLanes(plan.lanes, plan.lanes);
    Expr slot = tree - used.getIndex() + all.getIndex();
    e.store(getNodes(tree, used), nodes, slot, all);
    e.store(code.toWord(slot), slots, slot, all);
    return Values();
  });
  return trees;
}

Expr ForestWalks::startBlock(const RowBlock &block, const Expr &firstTree, const Expr &trees) {
  auto addTree = [&](const Expr &tree, ValueRange listed) {
    return Values{
        startTree(block, firstTree + tree, tree * block.room, e.define(listed[0], slotCount))};
  };
  return e.define(e.loop(trees, e.materialize(0), addTree)[0], slotCount + 1);
}

Value ForestWalks::startTree(const RowBlock &block, const Expr &tree, const Expr &firstSlot,
                             const Expr &listed) {
  auto forEachVector = [&](llvm::function_ref<void(const Expr &, const Lanes &)> visit) {
    e.loop(ceilDiv(block.count, plan.lanes), [&](const Expr &vector) {
      Lanes all = e.makeLanes(plan.lanes, plan.lanes);
      visit(vector * plan.lanes + all.getIndex(), all);
    });
  };
  auto listSlots = [&] {
    forEachVector([&](const Expr &row, const Lanes &all) {
      e.store(code.toWord(firstSlot + row), slots, listed + row, all);
    });
  };
  if (!op.getCrowns() || !plan.stagesKeys) {
    Value root = code.readRoot(tree);
    forEachVector(
        [&](const Expr &row, const Lanes &all) { e.store(root, nodes, listed + row, all); });
    listSlots();
    return e.materialize(listed + block.count);
  }

  passCrown(block, tree);
  Value isWhole = e.holds(readCrowns(tree * CrownHead::Words + CrownHead::IsWhole) > 0);
  Buffer exits{e.select(isWhole, e.getAddress(found, firstSlot), e.getAddress(nodes, listed)),
               e.getI32Type()};
  const Buffer &crowns = kernel.buffers.at(op.getCrowns());
  e.loop(ceilDiv(block.count, plan.lanes), [&](const Expr &vector) {
    for (int64_t lane : llvm::seq(plan.lanes)) {
      Expr row = vector * plan.lanes + lane;
      e.store(e.load(crowns, code.toIndex(e.load(states, row), Expr::unboundedDim)), exits, row);
    }
  });
  return e.branch(
      isWhole, e.getI64Type(), [&] { return Values{e.materialize(listed)}; },
      [&] {
        listSlots();
        return Values{e.materialize(listed + block.count)};
      })[0];
}

Expr ForestWalks::readCrowns(const Expr &place) {
  return code.toIndex(e.load(kernel.buffers.at(op.getCrowns()), place), Expr::unboundedDim);
}

/// Of each lane, in which some bit is set. Every CPU converts vectors to floats, and few count
/// bits.
static Value findLowestBits(Emitter &e, Value bits) {
  auto type = cast<mlir::VectorType>(bits.getType());
  auto repeat = [&](int32_t number) {
    return e.broadcast(e.constant(e.getI32IntegerAttr(number)), type.getNumElements());
  };
  constexpr int32_t fractionBits = 23;
  constexpr int32_t exponentBias = 127;
  Value lowest = e.op<arith::AndIOp>(bits, e.op<arith::SubIOp>(repeat(0), bits));
  Value real = e.op<arith::SIToFPOp>(type.clone(e.getF32Type()), lowest);
  Value exponent = e.op<arith::ShRUIOp>(e.op<arith::BitcastOp>(type, real), repeat(fractionBits));
  return e.op<arith::SubIOp>(e.op<arith::AndIOp>(exponent, repeat(0xff)), repeat(exponentBias));
}

void ForestWalks::passCrown(const RowBlock &block, const Expr &tree) {
  using Predicate = arith::CmpIPredicate;
  const Buffer &crowns = kernel.buffers.at(op.getCrowns());
  auto repeat = [&](Value word) { return e.broadcast(word, plan.lanes); };
  Value none = repeat(e.constant(e.getI32IntegerAttr(0)));
  Value full = repeat(e.constant(e.getI32IntegerAttr(-1)));
  Lanes all = e.makeLanes(plan.lanes, plan.lanes);
  Expr tiles = ceilDiv(block.count, plan.lanes * plan.tileVectors);
  auto getRows = [&](const Expr &tile, int64_t vector) {
    return (tile * plan.tileVectors + vector) * plan.lanes + all.getIndex();
  };

  auto applyTests = [&](const Expr &tile, const Expr &first, const Expr &count, bool areOfKeys,
                        ValueRange initial) {
    return e.loop(count, initial, [&](const Expr &index, ValueRange earlier) {
      Expr test = first + index * CrownTest::Words;
      Expr column = readCrowns(test + CrownTest::Column);
      Value number = repeat(e.load(crowns, test + CrownTest::Number));
      Value survivors = repeat(e.load(crowns, test + CrownTest::Survivors));
      Values left;
      for (auto [vector, bits] : llvm::enumerate(earlier)) {
        Expr rows = getRows(tile, int64_t(vector));
        Value takesFirst =
            areOfKeys ? e.op<arith::CmpIOp>(Predicate::uge, number,
                                            repeat(keys.loadBounds(column, block, rows, all)))
                      : e.op<arith::CmpIOp>(
                            Predicate::ne, none,
                            e.op<arith::AndIOp>(number,
                                                repeat(keys.loadMasks(column, block, rows, all))));
        left.push_back(e.op<arith::AndIOp>(bits, e.select(takesFirst, full, survivors)));
      }
      return left;
    });
  };

  auto passPiece = [&](const Expr &, ValueRange start) {
    Expr head = e.define(start[0], Expr::unboundedDim);
    Expr ofKeys = readCrowns(head + PieceHead::KeyTests);
    Expr ofCategories = op.getCategories() ? readCrowns(head + PieceHead::CategoryTests) : 0;
    Expr tests = head + PieceHead::Words;
    Expr exits = tests + (ofKeys + ofCategories) * CrownTest::Words;
    Value entry = repeat(e.load(crowns, head + PieceHead::Entry));
    e.loop(tiles, [&](const Expr &tile) {
      Values left = applyTests(tile, tests, ofKeys, true, Values(plan.tileVectors, full));
      left = applyTests(tile, tests + ofKeys * CrownTest::Words, ofCategories, false, left);
      for (auto [vector, bits] : llvm::enumerate(left)) {
        Expr rows = getRows(tile, int64_t(vector));
        Value state = repeat(e.load(states, rows, all));
        Value exit = e.op<arith::AddIOp>(findLowestBits(e, bits), repeat(code.toWord(exits)));
        e.store(e.select(e.op<arith::CmpIOp>(Predicate::eq, state, entry), exit, state), states,
                rows, all);
      }
    });
    return Values{e.materialize(exits + readCrowns(head + PieceHead::Exits))};
  };

  e.loop(tiles, [&](const Expr &tile) {
    for (int64_t vector : llvm::seq(plan.tileVectors))
      e.store(none, states, getRows(tile, vector), all);
  });
  Expr head = tree * CrownHead::Words;
  e.loop(readCrowns(head + CrownHead::Pieces),
         e.materialize(readCrowns(head + CrownHead::FirstPiece)), passPiece);
}

void ForestWalks::takeRounds(const RowBlock &block, const Expr &count, const Expr &firstSteps) {
  e.loopWhile(
      {e.materialize(count), e.materialize(firstSteps)},
      [&](ValueRange round) { return e.holds(e.define(round[0], slotCount + 1) > 0); },
      [&](ValueRange round) {
        Value left = takeRound(block, e.define(round[0], slotCount + 1),
                               e.define(round[1], Expr::unboundedDim));
        return Values{left, e.materialize(getRounds(block).laterSteps)};
      });
}

Value ForestWalks::takeRound(const RowBlock &block, const Expr &count, const Expr &steps) {
  int64_t group = getRounds(block).interleaved;
  // Idle walks fill the last group. They stand on node 0, a leaf, and belong to the first row.
  int64_t idleSlot = block.room == 1 ? slotCount : getRounds(block).walks;
  for (int64_t idle : llvm::seq(group - 1)) {
    e.store(code.toWord(0), nodes, count + idle);
    e.store(code.toWord(idleSlot), slots, count + idle);
  }
  auto readSlot = [&](const Expr &place) {
    return code.toIndex(e.load(slots, place), slotCount + 1);
  };

  auto takeGroup = [&](const Expr &index, ValueRange earlier) {
    Values starts;
    Exprs rows;
    for (int64_t walk : llvm::seq(group)) {
      Expr place = index * group + walk;
      starts.push_back(e.materialize(code.toIndex(e.load(nodes, place), code.shape.nodes)));
      rows.push_back(block.room == 1 ? 0 : e.define(mod(readSlot(place), block.room), block.room));
    }
    Values ends = e.loop(steps, starts, [&](const Expr &, ValueRange at) {
      Values next;
      for (auto [own, row] : llvm::zip_equal(at, rows)) {
        codegen::ForestCode::Node node = code.readNode(e.define(own, code.shape.nodes));
        next.push_back(code.descend(node, keys.takesSecond(node, block, row)));
      }
      return next;
    });
    // The list shrinks in place: no walk moves to a later place.
    Expr kept = e.define(earlier[0], listRoom);
    for (auto [walk, end] : llvm::enumerate(ends)) {
      codegen::ForestCode::Node node = code.readNode(e.define(end, code.shape.nodes));
      Expr slot = readSlot(index * group + int64_t(walk));
      e.store(op.getMode() == "leaves" ? code.toWord(node.index) : node.number, found, slot);
      e.store(code.toWord(node.index), nodes, kept);
      e.store(code.toWord(slot), slots, kept);
      if (plan.prefetches && block.room == 1)
        code.prefetchNode(node.index + node.step);
      Value goesOn = e.op<arith::ExtUIOp>(e.getI64Type(), e.holds(node.step > 0));
      kept = e.define(e.op<arith::AddIOp>(e.materialize(kept), goesOn), listRoom);
    }
    return Values{e.materialize(kept)};
  };
  return e.loop(ceilDiv(count, group), e.materialize(0), takeGroup)[0];
}

} // namespace tencast::cpu
