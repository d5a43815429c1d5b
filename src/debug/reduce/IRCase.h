// What the cases that hold our own IR share.
#pragma once

#include "debug/reduce/IRDetails.h"
#include "driver/Context.h"

namespace tencast::debug {

class IRCase : public Case {
public:
  struct Setting {
    driver::Context context;
    std::string pipeline; ///< Of a reproducer.
    bool isWeightless = false;
  };

  IRCase(std::shared_ptr<Setting> setting, driver::Module module)
      : setting(std::move(setting)), module(std::move(module)) {}

  Error write(llvm::StringRef path, DataFile &) const override;
  std::vector<std::string> getNodeNames() const override;

  /// The one note is where in which files the operations stood.
  size_t getNoteCount() const override;
  Result withoutNotes(Span) const override;
  size_t getNameCount() const override;
  Result withoutNames(Span chosen) const override;

protected:
  /// A copy after a `change` that leaves its values alone, and gives its inputs these `names`.
  virtual Result withChange(llvm::function_ref<void(mlir::ModuleOp)> change,
                            const Renamer &names) const = 0;
  bool verifies(mlir::ModuleOp candidate) const;

  std::shared_ptr<Setting> setting;
  driver::Module module;
};

/// For a module with the function `@main`, whose `inputs` are in order.
Case::Ptr makeGraphCase(std::shared_ptr<IRCase::Setting> setting, driver::Module module,
                        llvm::ArrayRef<HostTensor> inputs);

} // namespace tencast::debug
