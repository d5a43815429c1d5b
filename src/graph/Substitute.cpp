// Walks types and attributes for their expressions.
#include "graph/Substitute.h"

namespace tencast::graph {

void substitute(Operation *op, llvm::function_ref<Expr(const Expr &)> inTypes,
                llvm::function_ref<Expr(const Expr &)> inAttributes) {
  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([&](TensorType type) -> Type {
    return TensorType::get(llvm::map_to_vector(type.getShape(), inTypes), type.getElementType());
  });
  replacer.addReplacement([&](ExprsAttr exprs) -> mlir::Attribute {
    return ExprsAttr::get(op->getContext(), llvm::map_to_vector(exprs.getValue(), inAttributes));
  });
  replacer.recursivelyReplaceElementsIn(op, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

void substituteDims(Operation *op,
                    llvm::function_ref<std::optional<Expr>(const Atom &)> replacement) {
  auto rewrite = [&](const Expr &expr) {
    return expr.substitute([&](const Atom &atom) {
      return atom.kind == Atom::Symbol ? replacement(atom) : std::nullopt;
    });
  };
  substitute(op, rewrite, rewrite);
}

} // namespace tencast::graph
