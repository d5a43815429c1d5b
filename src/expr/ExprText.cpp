// Expressions as text, in IR dumps and in symbol tables.
#include "expr/Expr.h"

#include "llvm/ADT/StringExtras.h"

#include <array>

namespace tencast {
namespace {

using llvm::StringRef;

struct Function {
  Atom::Kind kind;
  llvm::StringLiteral name;
  Expr (*apply)(const Expr &, const Expr &);
};

constexpr std::array<Function, 4> functions = {{{Atom::FloorDiv, "floordiv", floorDiv},
                                                {Atom::Mod, "mod", mod},
                                                {Atom::Min, "min", minimum},
                                                {Atom::Max, "max", maximum}}};

/// Keeps a damaged symbol table from exhausting the stack.
constexpr int maxNesting = 200;

bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

bool namesAnIndex(StringRef word) {
  return word.size() > 1 && (word[0] == 'i' || word[0] == 'v') &&
         llvm::all_of(word.drop_front(), llvm::isDigit);
}

void printName(llvm::raw_ostream &stream, StringRef name) {
  if (!name.empty() && !llvm::isDigit(name[0]) && llvm::all_of(name, isWordCharacter) &&
      !namesAnIndex(name)) {
    stream << name;
    return;
  }
  stream << '\'';
  for (char c : name)
    stream << (c == '\'' ? StringRef("''") : StringRef(&c, 1));
  stream << '\'';
}

void printAtom(llvm::raw_ostream &stream, const Atom &atom) {
  if (atom.kind == Atom::Symbol) {
    printName(stream, atom.name);
    if (atom.range.min != 1 || atom.range.max != Expr::unboundedDim)
      stream << '{' << atom.range.min << ".." << atom.range.max << '}';
  } else if (atom.isVariable()) {
    stream << (atom.kind == Atom::Index ? 'i' : 'v') << atom.id << '{' << atom.lhs << '}';
  } else {
    stream << functions[atom.kind - Atom::FloorDiv].name << '(' << atom.lhs << ", " << atom.rhs
           << ')';
  }
}

/// Recursive descent. After a mistake it gives zeros, and `isValid` is false.
class Parser {
public:
  explicit Parser(StringRef text) : rest(text) {}

  bool isValid() const { return !failed && rest.trim().empty(); }

  Expr parseSum() {
    failed |= ++depth > maxNesting;
    Expr sum = accept("-") ? -parseProduct() : parseProduct();
    while (true) {
      if (accept("+"))
        sum += parseProduct();
      else if (accept("-"))
        sum += -parseProduct();
      else
        break;
    }
    --depth;
    return sum;
  }

private:
  bool accept(StringRef token) {
    rest = rest.ltrim();
    return !failed && rest.consume_front(token);
  }

  void expect(StringRef token) { failed |= !accept(token); }

  int64_t parseNumber() {
    uint64_t value = 0;
    failed |= rest.consumeInteger(10, value);
    return int64_t(value);
  }

  Expr parseProduct() {
    Expr result = parseFactor();
    while (accept("*"))
      result *= parseFactor();
    return result;
  }

  Expr parseFactor() {
    if (accept("(")) {
      Expr inner = parseSum();
      expect(")");
      return inner;
    }
    if (accept("'"))
      return parseSymbol(parseQuotedName());
    StringRef word = rest.take_while(isWordCharacter);
    failed |= word.empty();
    if (failed)
      return 0;
    if (llvm::isDigit(word[0]))
      return parseNumber();
    if (namesAnIndex(word))
      return parseIndex();
    rest = rest.drop_front(word.size());
    for (const Function &function : functions) {
      if (word != function.name || !accept("("))
        continue;
      Expr lhs = parseSum();
      expect(",");
      Expr rhs = parseSum();
      expect(")");
      return function.apply(lhs, rhs);
    }
    return parseSymbol(word);
  }

  Expr parseIndex() {
    bool isOperand = rest[0] == 'v';
    rest = rest.drop_front();
    int64_t id = parseNumber();
    expect("{");
    Expr extent = parseSum();
    expect("}");
    return isOperand ? Expr::operand(id, extent) : Expr::index(id, extent);
  }

  std::string parseQuotedName() {
    std::string name;
    while (!rest.empty() && (rest[0] != '\'' || rest.starts_with("''"))) {
      name += rest[0];
      rest = rest.drop_front(rest[0] == '\'' ? 2 : 1);
    }
    expect("'");
    return name;
  }

  Expr parseSymbol(StringRef name) {
    if (!accept("{"))
      return Expr::symbol(name);
    int64_t min = parseNumber();
    expect("..");
    int64_t max = parseNumber();
    expect("}");
    return Expr::symbol(name, {min, max});
  }

  StringRef rest;
  int depth = 0;
  bool failed = false;
};

} // namespace

llvm::raw_ostream &operator<<(llvm::raw_ostream &stream, const Expr &expr) {
  bool first = true;
  // Writes the sign, and returns the magnitude.
  auto printSign = [&](int64_t value) {
    if (value < 0 || !first)
      stream << (first ? "-" : value < 0 ? " - " : " + ");
    first = false;
    return value < 0 ? -uint64_t(value) : uint64_t(value);
  };
  for (const Term &term : expr.getTerms()) {
    if (uint64_t magnitude = printSign(term.coefficient); magnitude != 1)
      stream << magnitude << '*';
    llvm::interleave(
        term.factors, stream, [&](const AtomRef &atom) { printAtom(stream, *atom); }, "*");
  }
  if (first || expr.getConstantTerm() != 0) {
    uint64_t magnitude = printSign(expr.getConstantTerm());
    stream << magnitude;
  }
  return stream;
}

std::string Expr::str() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << *this;
  return text;
}

Expected<Expr> Expr::parse(StringRef text) {
  Parser parser(text);
  Expr expr = parser.parseSum();
  if (!parser.isValid())
    return makeError("'{0}' is not an expression of dimensions", text);
  return expr;
}

} // namespace tencast
