// What the table says about an option. The flags, the Python keywords, their help, the cache's key
// and a reproducer's record all derive from it. This header needs no LLVM.
#pragma once

#include "options/Options.h"

#include <array>
#include <span>
#include <variant>

namespace tencast {

struct OptionRow {
  /// The member's type decides how a flag is parsed, and what a keyword takes.
  using Field = std::variant<bool Options::*, int64_t Options::*, std::string Options::*,
                             OptionFile Options::*, Options::Names Options::*,
                             Options::Ranges Options::*, Options::Shapes Options::*,
                             Options::Constants Options::*, Options::Aliases Options::*>;

  /// A section of the help. The options of all but the last decide the code.
  enum Group : uint8_t { Ports, Precision, Code, Running };
  static constexpr std::array groupTitles = {"Inputs and outputs", "Precision", "Code", "Running"};

  Field field;
  Group group;
  /// The subcommands of `tencast` and the Python functions that take it. `tencast.export` takes
  /// what `compile` does, and `tencast.backend` what `InferenceSession` does.
  std::vector<std::string> takenBy;
  std::string keyword;
  std::string flag;    ///< Empty if no command takes it. A `bool`'s flag gives it the other value.
  std::string form;    ///< Of the flag's value, for the help.
  std::string help;    ///< For both the flag and the keyword.
  std::string example; ///< Of the flag's value.
  std::vector<std::string> choices; ///< Of a string. Empty takes any.
  /// What errors call the value of a number, a choice or a file. By default, the keyword.
  std::string noun;
  /// Completes "a bundle's ... when it was compiled". By default, that error names the keyword.
  std::string inBundle;
  /// Whether a list of names is a selection: it may be neither empty nor repeat a name.
  bool isSelection = false;
  /// Whether each `--entry` of `compile` may have its own. `api/EntryPoints.cpp` then says how that
  /// combines with the common one.
  bool isPerEntry = false;

  bool decidesCode() const { return group != Running; }
  const std::string &getNoun() const { return noun.empty() ? keyword : noun; }
};

/// In the order of the help.
std::span<const OptionRow> getOptionTable();

} // namespace tencast
