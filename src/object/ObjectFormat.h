// What a bundle's code depends on in the format of its target's objects, such as ELF.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/ArrayRef.h"

#include <string>

namespace llvm {
class Module;
class Triple;
namespace object {
class ObjectFile;
} // namespace object
} // namespace llvm

namespace tencast::object {

struct FileNames {
  std::string object;
  std::string sharedLibrary;
  std::string staticLibrary;
  /// What programs link with in the shared library's place. Empty if they link with the library.
  std::string importLibrary = {};
};

/// The content of a shared library's files.
struct LinkedFiles {
  std::string sharedLibrary;
  std::string importLibrary = {};
};

/// It has no state, and any number of threads may call it. A name that the LLVM IR gives a symbol
/// has no prefix. One in an object or in an assembler label has the format's, if it has one.
class ObjectFormat {
public:
  static llvm::ArrayRef<const ObjectFormat *> getAll();
  /// The one that serves a triple, or this machine's for an empty one.
  static Expected<const ObjectFormat &> get(llvm::StringRef triple);

  virtual ~ObjectFormat() = default;

  /// As in "ELF".
  virtual llvm::StringRef getName() const = 0;
  virtual bool serves(const llvm::Triple &triple) const = 0;
  /// Those of a bundle called `name`. The object's is `name` and a suffix.
  virtual FileNames getFileNames(llvm::StringRef name) const = 0;

  /// Sets the visibility of all that `module` exports, and adds any aliases, so that a caller never
  /// reaches another bundle of the same name. No other bundle has this `tag`.
  virtual void bindExports(llvm::Module &module, llvm::StringRef tag) const = 0;
  /// The C header's half of that: lines that define `macro(name)`, which ends the declaration of
  /// each exported symbol. `name` is the symbol's name as a string literal.
  virtual std::string defineLabelMacro(llvm::StringRef macro, llvm::StringRef tag) const = 0;
  /// Where a compiler has no labels: the name that a macro gives `symbol` in the header of a bundle
  /// with a shared library. Empty if it needs none.
  virtual std::string getTaggedName(llvm::StringRef /*symbol*/, llvm::StringRef /*tag*/) const {
    return {};
  }
  /// What the C declaration of a variable needs after `extern`, if a shared library may hold it.
  virtual llvm::StringRef getImportAttribute() const { return {}; }
  /// The last change to `module` before it is compiled: adds the attributes, marks and helpers that
  /// all code in this format needs. Unless `canMerge`, it holds every function of the object.
  virtual void prepare(llvm::Module & /*module*/) const {}
  /// Whether an object may leave this symbol undefined, because every program for `triple` has it.
  virtual bool mayImport(llvm::StringRef symbol, const llvm::Triple &triple) const = 0;
  /// Whether an object or a shared library is in this format, and was made from the one source file
  /// called `source`. Only then may a new bundle replace it without an earlier table's word.
  virtual bool comesOnlyFrom(const llvm::object::ObjectFile &file,
                             llvm::StringRef source) const = 0;
  /// The bytes from the start of an exported variable whose name ends in `ending`, to the end of
  /// its section. Empty if there is none. By default, it is looked up in the table of symbols.
  virtual llvm::StringRef findData(const llvm::object::ObjectFile &file,
                                   llvm::StringRef ending) const;

  /// Whether `merge` works. If not, code is compiled as one part, on one thread.
  virtual bool canMerge() const { return false; }
  /// Joins the parts of one object, which LLVM has just made. Their hidden symbols become local.
  virtual Expected<std::string> merge(llvm::ArrayRef<std::string> parts) const;
  /// Links one object into a shared library called `name`, which programs for `triple` can load.
  /// A call into the object uses at most `stackSize` bytes of stack.
  virtual Expected<LinkedFiles> link(llvm::StringRef object, llvm::StringRef name,
                                     const llvm::Triple &triple, int64_t stackSize) const = 0;
  /// A static library whose one member is called `name`. By default, LLVM chooses the kind of
  /// archive from the object.
  virtual Expected<std::string> archive(llvm::StringRef object, llvm::StringRef name) const;
};

} // namespace tencast::object
