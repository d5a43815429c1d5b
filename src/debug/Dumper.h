// `--mlir-print-ir-*`: the IR before and after passes.
#pragma once

#include "debug/Flags.h"
#include "debug/Text.h"
#include "driver/Observer.h"

namespace tencast::debug {

class Dumper : public driver::Observer {
public:
  static bool isWanted(const Settings &settings);
  explicit Dumper(const Settings &settings);

  /// Fails if a dump could replace one of these files, or a file that is no dump.
  Error checkTree(ArrayRef<std::string> inputs, ArrayRef<std::string> outputs) const;

  void beforePass(mlir::Pass *pass, Operation *op) override;
  void afterPass(mlir::Pass *pass, Operation *op, driver::Outcome outcome) override;
  void foreseeStep(mlir::Pass *pass, Operation *module) override;
  /// The first dump that could not be written.
  Error takeError();

private:
  void dump(StringRef moment, StringRef pass, Operation *op, StringRef ending = "");
  Error write(Operation *op, Operation *shown, StringRef heading, const llvm::Twine &name);

  const Settings &settings;
  TextOptions text;
  std::optional<mlir::OperationFingerPrint> fingerprint;
  int64_t passCount = 0;
  std::string importPass; ///< If the next pass's IR is wanted as what the importer made.
  std::string problem;
};

} // namespace tencast::debug
