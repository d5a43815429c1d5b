// Optional rewrites, and the reasons for decisions, as MLIR actions. One handler can then trace,
// count or skip them.
#pragma once

#include "mlir/IR/Action.h"
#include "mlir/IR/Operation.h"
#include "llvm/Support/FormatVariadic.h"

namespace tencast {

class RewriteAction : public mlir::tracing::ActionImpl<RewriteAction> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RewriteAction)
  static constexpr llvm::StringLiteral tag = "tencast-rewrite";

  RewriteAction(llvm::ArrayRef<mlir::IRUnit> units, llvm::StringRef name)
      : ActionImpl(units), name(name) {}

  void print(llvm::raw_ostream &stream) const override { stream << tag << ' ' << name; }
  llvm::StringRef getName() const { return name; }

private:
  llvm::StringRef name;
};

/// Runs `change`, unless a handler skips it, and says whether it ran. Whatever is skipped, the
/// program must still compile.
inline bool rewrite(mlir::Operation *op, llvm::StringRef name,
                    llvm::function_ref<void()> change = nullptr) {
  bool ran = false;
  op->getContext()->executeAction<RewriteAction>(
      [&] {
        ran = true;
        if (change)
          change();
      },
      {op}, name);
  return ran;
}

/// Does nothing but carry a text.
class NoteAction : public mlir::tracing::ActionImpl<NoteAction> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(NoteAction)
  static constexpr llvm::StringLiteral tag = "tencast-note";

  NoteAction(llvm::ArrayRef<mlir::IRUnit> units, const llvm::formatv_object_base &text)
      : ActionImpl(units), text(text) {}

  void print(llvm::raw_ostream &stream) const override { stream << tag << ' ' << text; }
  std::string getText() const { return text.str(); }

private:
  const llvm::formatv_object_base &text;
};

/// Says what was decided for an op, or for a producer and its consumer, and why. `--debug-only` and
/// `tencast explain` show it; the text is formatted only for them.
template <typename... Arguments>
void note(std::initializer_list<mlir::Operation *> ops, const char *format,
          Arguments &&...arguments) {
  mlir::MLIRContext *context = (*ops.begin())->getContext();
  if (context->hasActionHandler())
    context->executeAction<NoteAction>([] {}, llvm::to_vector_of<mlir::IRUnit>(ops),
                                       llvm::formatv(format, arguments...));
}

} // namespace tencast
