// The function `@main`, while an importer fills it.
#pragma once

#include "import/Context.h"

namespace tencast::importer {

class Function {
public:
  /// The outputs of `declared` are ignored.
  Function(mlir::MLIRContext &mlirContext, const Signature &declared, const ImportOptions &options);
  Function(const Function &) = delete;

  void addOutput(StringRef name, const Tensor &tensor);
  mlir::OwningOpRef<mlir::ModuleOp> finish();

private:
  Signature signature;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Values results;

public:
  mlir::func::FuncOp op;
  graph::Builder builder;
  Context context;
  llvm::StringMap<Tensor> inputs; ///< Those that the options make constants too.
};

} // namespace tencast::importer
