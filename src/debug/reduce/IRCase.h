// The base class of the reducer's cases that hold Tencast's own IR.
#pragma once

#include "debug/reduce/IRAnonymize.h"
#include "driver/CompilerContext.h"

namespace tencast::debug {

class IRCase : public Case {
public:
  struct Environment {
    driver::CompilerContext context;
    std::string pipeline; ///< Of a reproducer.
    bool isWeightless = false;
  };

  IRCase(std::shared_ptr<Environment> environment, driver::Module module)
      : environment(std::move(environment)), module(std::move(module)) {}

  Error write(llvm::StringRef path, DataFile &) const override;

  size_t getMetadataCount() const override;
  Result withoutMetadata(IndexRange chosen) const override;
  Result withoutWeightPaths() const override;

protected:
  /// Applies `change`, which must not affect any tensor's value, to a copy. Null if `change`
  /// returns false.
  virtual Result withChange(llvm::function_ref<bool(mlir::ModuleOp)> change) const = 0;
  bool verifies(mlir::ModuleOp candidate) const;

  std::shared_ptr<Environment> environment;
  driver::Module module;
};

/// For a module with the function `@main`, whose `inputs` are in order.
Case::Ptr makeGraphCase(std::shared_ptr<IRCase::Environment> environment, driver::Module module,
                        llvm::ArrayRef<HostTensor> inputs);

} // namespace tencast::debug
