// The dimensions that an import has made so far, in order.
#pragma once

#include "graph/Control.h"

namespace tencast::importer {

class ComputedDims {
public:
  size_t size() const { return dims.size(); }

  void add(StringRef name, Value source) {
    positions[name] = dims.size();
    dims.emplace_back(name, source);
  }

  /// The dimension's source, which may be null, if there is such a dimension.
  std::optional<Value> find(StringRef name) const {
    auto found = positions.find(name);
    return found == positions.end() ? std::nullopt : std::optional(dims[found->second].second);
  }

  /// Whether the expressions use one, the first `skipped` aside.
  bool areUsedBy(ArrayRef<Expr> exprs, size_t skipped = 0) const {
    bool used = false;
    graph::forEachDim(exprs, [&](const Atom &dim) {
      auto found = positions.find(dim.name);
      used |= found != positions.end() && found->second >= skipped;
    });
    return used;
  }

  std::vector<std::string> getNames() const {
    auto names = llvm::make_first_range(dims);
    return {names.begin(), names.end()};
  }

  /// Those that there are, the first `skipped` dimensions' aside.
  Values getSources(size_t skipped) const {
    return llvm::filter_to_vector<4>(llvm::make_second_range(llvm::drop_begin(dims, skipped)),
                                     [](Value source) { return bool(source); });
  }

  /// Frees the names of all but the first `count`, whose ops have been erased.
  void truncate(size_t count) {
    while (dims.size() > count)
      positions.erase(dims.pop_back_val().first);
  }

private:
  SmallVector<std::pair<std::string, Value>> dims;
  llvm::StringMap<size_t> positions;
};

} // namespace tencast::importer
