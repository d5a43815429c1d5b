// Looks for the marks of each form, and runs to_generic_form.py.
#include "import/stablehlo/GenericForm.h"

#include "import/Python.h"
#include "import/Source.h"
#include "import/stablehlo/Booleans.h"

namespace tencast::stablehlo {
namespace {

using llvm::StringRef;

/// Whether the character after `before` is.
bool isEscaped(StringRef before) { return (before.size() - before.rtrim('\\').size()) % 2 == 1; }

/// Leaves out comments and strings, which may hold any text.
std::string keepCode(StringRef text) {
  std::string code;
  while (!text.empty()) {
    StringRef piece = text.take_front(text.find_first_of("\"/"));
    code += piece;
    text = text.drop_front(piece.size());
    if (text.starts_with("//")) {
      text = text.substr(text.find('\n'));
    } else if (text.consume_front("\"")) {
      StringRef rest = text;
      while (!(text = text.substr(text.find('"'))).empty() &&
             isEscaped(rest.drop_back(text.size())))
        text = text.drop_front();
      StringRef string = rest.drop_back(text.size());
      text = text.substr(1);
      // The name of an operation in the generic form is code.
      code += '"';
      code += text.starts_with("(%") || text.starts_with("()") ? string : "";
    } else {
      text = text.substr(1);
    }
  }
  return code;
}

} // namespace

Form findForm(StringRef bytes) {
  bool isBytecode = bytes.starts_with(importer::mlirBytecodeMagic);
  std::string code = isBytecode ? "" : keepCode(bytes);
  bytes = isBytecode ? bytes : code;
  auto hasAny = [&](std::initializer_list<StringRef> marks) {
    return llvm::any_of(marks, [&](StringRef mark) { return bytes.contains(mark); });
  };
  if (isBytecode)
    return hasAny({"vhlo", "stablehlo"}) && !bytes.contains("!graph.") ? Form::Foreign : Form::None;
  if (hasAny({"!graph.tensor", "!program.buffer", "llvm.func", "mlir_reproducer"}) ||
      !bytes.contains("tensor<"))
    return Form::None;
  return hasAny({"= stablehlo.", "= chlo.", "= sdy.", "\"vhlo."}) ? Form::Foreign : Form::Generic;
}

Expected<std::unique_ptr<llvm::MemoryBuffer>> convertToGenericForm(StringRef program) {
  std::string input = program.starts_with(importer::mlirBytecodeMagic)
                          ? program.str()
                          : encodeBooleans(program, BooleanEncoding::Bytes);
  return importer::runPython(converterScript, input, [](StringRef python, StringRef cause) {
    if (!cause.empty())
      return makeError("jaxlib cannot read this StableHLO: {0}", cause);
    return makeError(
        "this is StableHLO's pretty form or its bytecode, and '{0}' has no JAX to convert it. "
        "Install tencast[jax], name a Python that has JAX in TENCAST_PYTHON, or write the generic "
        "form with `stablehlo-opt --mlir-print-op-generic`, for bytecode after "
        "`stablehlo-translate --deserialize`",
        python);
  });
}

} // namespace tencast::stablehlo
