// Parses the generic form, inlines calls, and reads attributes.
#include "import/stablehlo/Program.h"

#include "import/stablehlo/Booleans.h"
#include "support/Files.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace tencast::stablehlo {
namespace {

using mlir::func::FuncOp;

/// Also ends the inlining of a function that calls itself.
constexpr int64_t maxInlinedOps = 1'000'000;
constexpr int64_t maxNesting = 64;

constexpr StringRef compositeName = "stablehlo.composite";

/// Of a composite, or of a custom call that has yet to be given its function as a region.
mlir::FlatSymbolRefAttr findCallee(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == compositeName)
    return dyn_cast_or_null<mlir::FlatSymbolRefAttr>(findAttribute(op, "decomposition"));
  auto list = name == "stablehlo.custom_call" && op->getNumRegions() == 0
                  ? dyn_cast_or_null<mlir::ArrayAttr>(findAttribute(op, "called_computations"))
                  : nullptr;
  return list && list.size() == 1 ? dyn_cast<mlir::FlatSymbolRefAttr>(list[0]) : nullptr;
}

/// Puts an op with the same operands and results in the place of `op`.
Operation *replaceOp(Operation *op, mlir::OperationState &state) {
  state.addOperands(op->getOperands());
  state.addTypes(op->getResultTypes());
  Operation *other = mlir::OpBuilder(op).create(state);
  op->replaceAllUsesWith(other);
  op->erase();
  return other;
}

/// MLIR takes an unknown op with one region for a table of symbols, so its verifier would not find
/// the function that a call inside it names.
void turnCallsIntoComposites(mlir::ModuleOp module) {
  module.walk([](mlir::func::CallOp call) {
    if (!call.getCalleeAttr() || call->getNumRegions() > 0)
      return;
    mlir::OperationState state(call.getLoc(), compositeName);
    state.addAttribute("decomposition", call.getCalleeAttr());
    replaceOp(call, state);
  });
}

bool isInInstalledPackage(mlir::FileLineColRange place) {
  StringRef file = place.getFilename();
  return file.contains("site-packages") || file.contains("dist-packages");
}

/// The innermost frame that is in no installed package, or null. JAX leaves out its own frames.
mlir::FileLineColRange findUserPlace(mlir::Location location) {
  mlir::FileLineColRange found;
  location->walk([&](mlir::Location part) {
    auto place = dyn_cast<mlir::FileLineColRange>(part);
    if (!place || isInInstalledPackage(place))
      return mlir::WalkResult::advance();
    found = place;
    return mlir::WalkResult::interrupt();
  });
  return found;
}

/// Gives the ops of an inlined function the line of its call, unless they have one of the user's.
/// JAX lowers a function once for all its calls, so its ops have only the frames within it.
class CallerPlaces {
public:
  void adopt(Operation *call, Operation *root) {
    bool isUsersCall = hasUserPlace(call->getLoc());
    root->walk([&](Operation *op) {
      mlir::Location own = op->getLoc();
      if (isUsersCall ? hasUserPlace(own) : bool(own->findInstanceOf<mlir::FileLineColRange>()))
        return;
      auto named = dyn_cast<mlir::NameLoc>(own);
      op->setLoc(named ? mlir::NameLoc::get(named.getName(), call->getLoc()) : call->getLoc());
    });
  }

private:
  bool hasUserPlace(mlir::Location location) {
    auto [entry, isNew] = known.try_emplace(location);
    if (isNew)
      entry->second = bool(findUserPlace(location));
    return entry->second;
  }

  llvm::DenseMap<mlir::Location, bool> known;
};

Operation *attachAsRegion(Operation *call, FuncOp callee) {
  mlir::OperationState state(call->getLoc(), call->getName());
  state.addAttributes(call->getAttrs());
  if (auto properties = dyn_cast_or_null<mlir::DictionaryAttr>(call->getPropertiesAsAttribute()))
    for (mlir::NamedAttribute property : properties)
      state.attributes.set(property.getName(), property.getValue());
  mlir::IRMapping copies;
  callee.getBody().cloneInto(state.addRegion(), copies);
  return replaceOp(call, state);
}

int64_t getNesting(Operation *op) { return op ? 1 + getNesting(op->getParentOp()) : 0; }

} // namespace

Expected<Program> Program::parse(const Source &source) {
  Program program;
  program.context = std::make_unique<mlir::MLIRContext>(mlir::MLIRContext::Threading::DISABLED);
  mlir::MLIRContext &context = *program.context;
  context.allowUnregisteredDialects();
  context.loadDialect<mlir::func::FuncDialect>();
  context.printOpOnDiagnostic(false);
  std::string problem;
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    auto place = dyn_cast<mlir::FileLineColLoc>(diagnostic.getLocation());
    if (problem.empty())
      problem = (place ? "line " + std::to_string(place.getLine()) + ": " : "") + diagnostic.str();
  });
  StringRef text = source.buffer->getBuffer();
  text.consume_front(byteOrderMark);
  // The lexer reads one byte past the end.
  program.module = mlir::parseSourceString<mlir::ModuleOp>(
      encodeBooleans(text, BooleanEncoding::Bits),
      mlir::ParserConfig(&context, /*verifyAfterParse=*/false), source.path);
  if (program.module)
    turnCallsIntoComposites(*program.module);
  if (!program.module || failed(mlir::verify(*program.module)))
    return makeError("this is not StableHLO in MLIR's generic form: {0}", problem);

  auto functions = llvm::filter_to_vector(program.module->getOps<FuncOp>(),
                                          [](FuncOp function) { return function.isPublic(); });
  program.main =
      functions.size() == 1 ? functions[0] : program.module->lookupSymbol<FuncOp>("main");
  if (!program.main || !program.main.getBody().hasOneBlock() ||
      !isa<mlir::func::ReturnOp>(program.main.front().back()))
    return makeError("the program has no function @main");
  TENCAST_CHECK(program.inlineCalls());
  return program;
}

Error Program::inlineCalls() {
  mlir::SymbolTable symbols(*module);
  SmallVector<Operation *> calls;
  CallerPlaces places;
  int64_t count = 0;
  auto survey = [&](Operation *root) {
    root->walk([&](Operation *op) {
      ++count;
      if (findCallee(op))
        calls.push_back(op);
    });
  };
  survey(main);
  while (!calls.empty()) {
    Operation *call = calls.pop_back_val();
    auto callee = symbols.lookup<FuncOp>(findCallee(call).getValue());
    if (!callee || !callee.getBody().hasOneBlock())
      return makeError("{0}: the program has no function @{1} of one block", getSourceLine(call),
                       findCallee(call).getValue());
    if (callee == main || count > maxInlinedOps || getNesting(call) > maxNesting)
      return makeError("the program is past the limit of {0} operations or of {1} nested regions "
                       "when its calls are inlined; does @{2} call itself?",
                       maxInlinedOps, maxNesting, callee.getName());
    if (!is(call, "composite")) {
      call = attachAsRegion(call, callee);
      places.adopt(call, call);
      survey(call);
      continue;
    }
    Operation &last = callee.front().back();
    if (call->getNumRegions() > 0 || !(is(&last, "func.return") || is(&last, "return")) ||
        callee.front().getArgumentTypes() != call->getOperandTypes() ||
        last.getOperandTypes() != call->getResultTypes())
      return makeError("{0}: @{1} takes or returns other types than this call", getSourceLine(call),
                       callee.getName());
    mlir::IRMapping copies;
    for (auto [index, operand] : llvm::enumerate(call->getOperands())) {
      copies.map(callee.getArgument(index), operand);
      // With symbolic shapes, JAX leaves the arguments' names on the function that it wraps.
      if (callee.getName() == "_wrapped_jax_export_main" && isa<mlir::BlockArgument>(operand))
        operand.setLoc(callee.getArgument(index).getLoc());
      if (auto name = callee.getArgAttrOfType<mlir::StringAttr>(index, "jax.global_constant");
          name && !name.empty() && call->getParentOp() == main)
        namedSizes.try_emplace(operand, name);
    }
    mlir::OpBuilder builder(call);
    for (Operation &op : llvm::drop_end(callee.front())) {
      Operation *copy = builder.clone(op, copies);
      places.adopt(call, copy);
      survey(copy);
    }
    for (auto [result, value] : llvm::zip(call->getResults(), last.getOperands())) {
      namedSizes.erase(result);
      result.replaceAllUsesWith(copies.lookup(value));
    }
    call->erase();
  }
  return Error::success();
}

std::string getKind(Operation *op) {
  StringRef name = op->getName().getStringRef();
  name.consume_front("stablehlo.");
  if (name != "custom_call")
    return name.str();
  auto target = dyn_cast_or_null<mlir::StringAttr>(findAttribute(op, "call_target_name"));
  name = target ? target.getValue() : "";
  for (StringRef prefix : {"lapack_s", "lapack_d", "lapack_c", "lapack_z"})
    if (name.consume_front(prefix))
      return ("@lapack_" + name).str();
  return ("@" + name).str();
}

std::string getSourceLine(Operation *op) {
  mlir::FileLineColRange place = findUserPlace(op->getLoc());
  if (!place)
    place = op->getLoc()->findInstanceOf<mlir::FileLineColRange>();
  if (!place)
    return "an unknown line";
  StringRef file = place.getFilename();
  return llvm::formatv("{0}{1}{2}", file, file.empty() ? "line " : ":", place.getStartLine());
}

mlir::Attribute findAttribute(Operation *op, StringRef name) {
  auto properties = dyn_cast_or_null<mlir::DictionaryAttr>(op->getPropertiesAsAttribute());
  mlir::Attribute found = properties ? properties.get(name) : nullptr;
  for (StringRef holder : {"backend_config", "mhlo.backend_config", "mhlo.attributes"})
    if (auto more = dyn_cast_or_null<mlir::DictionaryAttr>(
            name == holder                              ? nullptr
            : properties && properties.contains(holder) ? properties.get(holder)
                                                        : op->getDiscardableAttr(holder)))
      found = found ? found : more.get(name);
  return found ? found : op->getDiscardableAttr(name);
}

Ints readInts(Operation *op, StringRef name) {
  Ints numbers;
  auto add = [&](const llvm::APInt &number) {
    numbers.push_back(saturate(number.getBitWidth() == 1 ? int64_t(number.getBoolValue())
                                                         : number.sextOrTrunc(64).getSExtValue()));
  };
  if (mlir::Attribute attribute = findAttribute(op, name))
    llvm::TypeSwitch<mlir::Attribute>(attribute)
        .Case([&](mlir::IntegerAttr one) { add(one.getValue()); })
        .Case<mlir::DenseI64ArrayAttr, mlir::DenseBoolArrayAttr>([&](auto list) {
          llvm::append_range(numbers, llvm::map_range(list.asArrayRef(), saturate));
        })
        .Case([&](mlir::DenseIntElementsAttr list) {
          if (list.size() <= 2 * maxNesting)
            llvm::for_each(list, add);
        });
  return numbers;
}

int64_t readInt(Operation *op, StringRef name, int64_t fallback) {
  Ints numbers = readInts(op, name);
  return numbers.empty() ? fallback : numbers.front();
}

StringRef readText(Operation *op, StringRef name) {
  auto opaque = dyn_cast_or_null<mlir::OpaqueAttr>(findAttribute(op, name));
  return opaque ? opaque.getAttrData() : "";
}

StringRef readEnum(Operation *op, StringRef name) {
  StringRef text = readText(op, name).rtrim("> ");
  return text.substr(text.find_last_of("< ") + 1);
}

Ints readField(Operation *op, StringRef name, StringRef field) {
  StringRef text = readText(op, name);
  Ints numbers;
  // No field's name is the end of another's.
  text = text.split(field).second.ltrim("= \t\r\n");
  text = text.consume_front("[") ? text.split(']').first : text.take_while(llvm::isDigit);
  for (StringRef item : llvm::split(text, ','))
    if (int64_t number = 0; !item.trim().empty())
      numbers.push_back(item.trim().getAsInteger(10, number) ? -1 : saturate(number));
  return numbers;
}

std::optional<double> findSplat(Value value) {
  Operation *op = value.getDefiningOp();
  while ((is(op, "broadcast_in_dim") || is(op, "reshape")) && op->getNumOperands() == 1)
    op = op->getOperand(0).getDefiningOp();
  auto splat = is(op, "constant")
                   ? dyn_cast_or_null<mlir::SplatElementsAttr>(findAttribute(op, "value"))
                   : nullptr;
  if (splat && isComplex(splat.getType()) &&
      isa<mlir::FloatType>(cast<mlir::ComplexType>(splat.getElementType()).getElementType())) {
    auto number = splat.getSplatValue<std::complex<llvm::APFloat>>();
    if (number.imag().isPosZero())
      return mlir::FloatAttr::getValueAsDouble(number.real());
  }
  if (!splat || !splat.getElementType().isIntOrFloat())
    return std::nullopt;
  if (isa<mlir::FloatType>(splat.getElementType()))
    return mlir::FloatAttr::getValueAsDouble(splat.getSplatValue<llvm::APFloat>());
  Type type = splat.getElementType();
  return splat.getSplatValue<llvm::APInt>().roundToDouble(!type.isUnsignedInteger() &&
                                                          !type.isInteger(1));
}

SmallVector<Type> getLeaves(mlir::TypeRange types) {
  SmallVector<Type> leaves;
  for (Type type : types) {
    if (auto tuple = dyn_cast<mlir::TupleType>(type))
      tuple.getFlattenedTypes(leaves);
    else
      leaves.push_back(type);
  }
  return leaves;
}

bool isComplex(Type tensor) {
  auto ranked = dyn_cast<mlir::RankedTensorType>(tensor);
  return ranked && isa<mlir::ComplexType>(ranked.getElementType());
}

bool usesComplex(Operation *op) {
  return llvm::any_of(getLeaves(op->getOperandTypes()), isComplex) ||
         llvm::any_of(getLeaves(op->getResultTypes()), isComplex);
}

SmallVector<Type> getParts(mlir::TypeRange types) {
  SmallVector<Type> parts;
  for (Type leaf : getLeaves(types))
    parts.append(isComplex(leaf) ? 2 : 1, leaf);
  return parts;
}

Expected<ElementType> readElementType(Type tensor) {
  using enum ElementType;
  auto ranked = dyn_cast<mlir::RankedTensorType>(tensor);
  Type element = ranked ? ranked.getElementType() : tensor;
  if (auto complex = dyn_cast<mlir::ComplexType>(element);
      complex && isa<mlir::Float32Type, mlir::Float64Type>(complex.getElementType()))
    element = complex.getElementType();
  std::optional<ElementType> found;
  if (auto integer = dyn_cast<mlir::IntegerType>(element))
    found = integer.getWidth() == 1 ? Bool
                                    : parseElementType((integer.isUnsigned() ? "uint" : "int") +
                                                       std::to_string(integer.getWidth()));
  else
    found = llvm::TypeSwitch<Type, std::optional<ElementType>>(element)
                .Case([](mlir::Float16Type) { return Float16; })
                .Case([](mlir::BFloat16Type) { return BFloat16; })
                .Case([](mlir::Float32Type) { return Float32; })
                .Case([](mlir::Float64Type) { return Float64; })
                .Case([](mlir::Float8E4M3FNType) { return Float8E4M3FN; })
                .Case([](mlir::Float8E4M3FNUZType) { return Float8E4M3FNUZ; })
                .Case([](mlir::Float8E5M2Type) { return Float8E5M2; })
                .Case([](mlir::Float8E5M2FNUZType) { return Float8E5M2FNUZ; })
                .Case([](mlir::Float8E8M0FNUType) { return Float8E8M0; })
                .Case([](mlir::Float6E2M3FNType) { return Float6E2M3; })
                .Case([](mlir::Float6E3M2FNType) { return Float6E3M2; })
                .Case([](mlir::Float4E2M1FNType) { return Float4E2M1; })
                .Default(std::nullopt);
  if (!found || !ranked)
    return makeError("the type {0} is not supported", element);
  Exprs shape;
  for (int64_t extent : ranked.getShape())
    shape.push_back(mlir::ShapedType::isDynamic(extent) ? 1 : extent);
  TENCAST_CHECK(checkShape(shape));
  return *found;
}

} // namespace tencast::stablehlo
