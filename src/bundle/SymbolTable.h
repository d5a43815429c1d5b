// What a bundle says about itself: the content of NAME.json.
#pragma once

#include "expr/Signature.h"
#include "support/Quantization.h"
#include "llvm/Target.h"

#include <map>

namespace tencast {
struct PortForms;
} // namespace tencast

namespace tencast::bundle {

enum class Category : uint8_t { Constant, Placeholder, Activation, View };

/// A tensor in one of the three regions.
struct Symbol {
  Category category = Category::Activation;
  std::string name;
  ElementType type = ElementType::Float32;
  /// That of a placeholder is the largest that any entry gives it, if there is a largest.
  Exprs shape;
  Expr size;   ///< In bytes.
  Expr offset; ///< In bytes, from the start of its region. Only that of a view may be symbolic.

  // Of a placeholder, over all entries. One that is neither is unused.
  bool isInput = false;
  bool isOutput = false;
  bool isState = false; ///< `--alias` made it, and NAME_reset clears it.
  Length length = Length::Whole;

  // Of an activation: it is live during the steps [lower, upper).
  int64_t lower = 0;
  int64_t upper = 0;

  // Of a view.
  Exprs strides;
  std::string base;                             ///< The symbol that holds its elements.
  Category baseCategory = Category::Activation; ///< And so its region.
  int64_t baseSlot = 0;                         ///< If that is a placeholder. Not stored.
};

/// Something that an entry verifies. `tencast_call::failed_check` indexes the list of these.
struct Check {
  int32_t status = 0;
  std::string message;
  /// For a check on entry, what must not be negative.
  std::optional<Expr> nonNegative;
  std::string dim; ///< With TENCAST_TOO_LARGE, the size that was.
};

/// One call of a kernel. The list is in the program's order.
struct KernelCall {
  std::string kernel;             ///< The function's symbol; equal kernels share one.
  std::vector<std::string> nodes; ///< The source nodes that it computes.
};

/// An entry point, compiled for one CPU.
struct Entry {
  std::string name;   ///< Part of a C identifier. Empty if the bundle has only this entry point.
  std::string prefix; ///< Of its symbols: NAME, then any entry's name, then any variant's CPU.
  Target target;
  Signature signature; ///< Every input and output has its slot.
  /// The sizes that the model computes, and that decide how large an activation or an output is.
  std::vector<Dimension> computedDims;
  std::map<std::string, int64_t> operators; ///< How often the source uses each operator.
  PortQuantization quantization;
  std::shared_ptr<const PortForms> forms; ///< Null if all inputs and outputs are plain tensors.

  /// The size of its own plan, made for the dimensions' upper bounds. Absent if a dimension is
  /// unbounded: then `tencast_call::plan` must give each activation's offset, and then the room for
  /// each of `computedDims`. An entry with no dimension of either kind ignores `plan`.
  ///
  /// After the rooms come a function and its context. When a size outgrows its room, the code calls
  /// `function(context, call, index in computedDims, size, step)`, and then looks again. The
  /// function may move the activations that are live at that step, and change the call and the plan
  /// to match.
  std::optional<int64_t> activationsSize;
  int64_t activationsLowerBound = 0;
  std::vector<Symbol> activations;
  std::vector<Symbol> views;

  /// Whether the host reads data that decide a size, a branch or a loop. On a GPU it then waits,
  /// and the call cannot be captured in a graph.
  bool readsScalars = false;
  bool usesSeed = false;

  std::vector<Check> checks;
  std::vector<KernelCall> calls;

  /// Whether it may check a value that lies in the device's memory.
  bool checksData() const {
    return llvm::any_of(checks,
                        [](const Check &check) { return !check.nonNegative && check.dim.empty(); });
  }
};

/// State that slides along an axis, and that a caller may keep as a ring.
struct Window {
  int64_t slot = 0;
  int64_t axis = 0;

  bool operator==(const Window &) const = default;
};

/// Where the regions start in one block of memory. The constants, unless embedded, start at 0.
struct Block {
  int64_t placeholders = 0;
  int64_t activations = 0;
  int64_t size = 0;
};

struct SymbolTable {
  std::string name;           ///< A C identifier: the prefix of every symbol.
  std::string device = "cpu"; ///< Or `cuda:` and the oldest architecture that runs the code.
  /// The variants of one entry point are adjacent, with the CPU that has the most features first.
  std::vector<Entry> entries;
  std::vector<Symbol> constants;
  std::vector<Symbol> placeholders; ///< By slot.
  std::vector<Window> windows;      ///< In the order of `tencast_call::window_starts`.

  int64_t constantsSize = 0;
  std::optional<int64_t> placeholdersSize; ///< Absent if a dimension is unbounded.
  int64_t stackSize = 0;
  std::string tag; ///< Tells its code from that of others with its name: see Linkage.h.
  bool embedsWeights = false;
  bool isContiguous = false;
  bool hasSharedLibrary = false; ///< Known only while the bundle is written.

  bool isForGpu() const { return device != "cpu"; }
  /// All entries have the same.
  const std::string &getTriple() const { return entries.front().target.triple; }
  /// The most that any entry needs. Absent if one has no plan of its own.
  std::optional<int64_t> getActivationsSize() const;
  int64_t getActivationsLowerBound() const;
  /// Absent unless the bundle is contiguous.
  std::optional<Block> getBlock() const;
  /// For each entry point, its variants. They have the same signature and checks.
  std::vector<llvm::ArrayRef<Entry>> getEntryPoints() const;
  /// An input that is the window. Its shape has free dimensions only if there is one entry point.
  const Placeholder &getState(const Window &window) const;
  /// The prefix of the symbols that run the best variant of an entry point: NAME or NAME_ENTRY.
  std::string getPrefix(const Entry &entry) const {
    return entry.name.empty() ? name : name + "_" + entry.name;
  }
};

} // namespace tencast::bundle
