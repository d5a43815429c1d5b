// Passes in order, each with a label by which a dump can say how far it has come.
#pragma once

#include "mlir/Pass/Pass.h"

namespace tencast {

struct PassList {
  struct Item {
    std::string label;
    std::unique_ptr<mlir::Pass> pass; ///< Null if an option has turned it off.
  };

  /// The label is the pass's name, and from its second use on a count, as in `simplify#2`. A pass
  /// that is turned off keeps its place, so that a dump from after it can still be resumed.
  void add(std::unique_ptr<mlir::Pass> pass, bool isEnabled = true);
  /// For a pass that the driver knows by its role, whatever a back end calls it. With an empty
  /// label, the pass leaves no mark.
  void addAs(llvm::StringRef label, std::unique_ptr<mlir::Pass> pass) {
    items.push_back({label.str(), std::move(pass)});
  }
  /// Drops the passes up to the one called `label`, and that one. False if there is none.
  bool skipThrough(llvm::StringRef label);
  void remove(llvm::StringRef label);

  std::vector<Item> items;
};

} // namespace tencast
