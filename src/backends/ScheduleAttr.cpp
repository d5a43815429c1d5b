// The text of a schedule's fields.
#include "backends/ScheduleAttr.h"

namespace tencast {
namespace {

mlir::ParseResult parseField(mlir::AsmParser &parser, int64_t &number) {
  int64_t least = number;
  llvm::SMLoc location = parser.getCurrentLocation();
  if (parser.parseEqual() || parser.parseInteger(number))
    return mlir::failure();
  if (number < least)
    return parser.emitError(location, "this field of a schedule must be at least ") << least;
  return mlir::success();
}

/// The name alone sets a flag.
mlir::ParseResult parseField(mlir::AsmParser &, bool &flag) {
  flag = true;
  return mlir::success();
}

mlir::ParseResult parseField(mlir::AsmParser &parser, std::string &text) {
  return mlir::failure(parser.parseEqual() || parser.parseString(&text));
}

void printField(mlir::AsmPrinter &printer, int64_t number) { printer << " = " << number; }
void printField(mlir::AsmPrinter &, bool) {}
void printField(mlir::AsmPrinter &printer, const std::string &text) {
  (printer << " = ").printString(text);
}

} // namespace

mlir::ParseResult parseScheduleFields(mlir::AsmParser &parser, ArrayRef<ScheduleField> fields) {
  return parser.parseCommaSeparatedList(
      mlir::AsmParser::Delimiter::LessGreater, [&]() -> mlir::ParseResult {
        llvm::SMLoc location = parser.getCurrentLocation();
        StringRef name;
        if (parser.parseKeyword(&name))
          return mlir::failure();
        const ScheduleField *field = std::ranges::find(fields, name, &ScheduleField::name);
        if (field == fields.end())
          return parser.emitError(location, "this schedule has no field called ") << name;
        return std::visit([&](auto *value) { return parseField(parser, *value); }, field->value);
      });
}

void printScheduleFields(mlir::AsmPrinter &printer, ArrayRef<ScheduleField> fields,
                         ArrayRef<ScheduleField> defaults) {
  llvm::ListSeparator comma;
  printer << '<';
  for (auto [field, usual] : llvm::zip_equal(fields, defaults)) {
    auto print = [&]<typename T>(T *value) {
      if (*value != *std::get<T *>(usual.value))
        printField(printer << StringRef(comma) << field.name, *value);
    };
    std::visit(print, field.value);
  }
  printer << '>';
}

} // namespace tencast
