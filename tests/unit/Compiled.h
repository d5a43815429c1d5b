// Compiles and loads modules that tests write as text.
#pragma once

#include "Expect.h"
#include "backends/cpu/schedule/Machine.h"
#include "object/EmitObject.h"
#include "object/SharedLibrary.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace tencast::test {

inline Expected<native::Object> compileText(llvm::StringRef text, const Target &target) {
  mlir::DialectRegistry registry;
  native::registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  std::string messages;
  mlir::ScopedDiagnosticHandler handler(
      &context, [&](mlir::Diagnostic &diagnostic) { messages += diagnostic.str(); });
  auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
  mlir::PassManager passes(&context);
  passes.addPass(codegen::createExpandMathPass(cpu::getMathInstructions(target)));
  passes.addPass(native::createLowerToLLVMPass());
  if (!module || mlir::failed(passes.run(*module)))
    return llvm::createStringError(messages);
  return object::emit(*module, target);
}

/// A module that is loaded into this process.
class Compiled {
public:
  explicit Compiled(llvm::StringRef text, const Target &target = Target::getHost())
      : library(orThrow(object::SharedLibrary::load(
            orThrow(object::linkSharedLibrary(orThrow(compileText(text, target)).bytes))))) {}

  template <typename Function>
  Function *get(llvm::StringRef name) const {
    return reinterpret_cast<Function *>(orThrow(library->lookup(name)));
  }

private:
  std::shared_ptr<object::SharedLibrary> library;
};

} // namespace tencast::test
