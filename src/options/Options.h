// The value of every option. Table.cpp has a row for each member, and docs/extending.md shows how
// to add one. This header needs no LLVM, so that the commands and the Python module can use it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tencast {

/// An output that updates an input in place. Each `*` in `output` matches any text, which then
/// stands for the corresponding `*` in `input`.
struct Alias {
  std::string output;
  std::string input;
};

/// The value that an input is fixed to: an array, or else a literal.
struct FixedInput {
  /// A literal, as in `7`, `1,2` or `[[1, 2], [3, 4]]`, takes the input's type, and its shape too
  /// unless nested brackets give one. For an array, this is the path of its file, if it has one.
  std::string text;
  std::string_view type; ///< NumPy's name. It is empty for a literal.
  std::vector<int64_t> shape;
  std::shared_ptr<char> data;

  bool isLiteral() const { return type.empty(); }
};

/// A file that an option names. It is read once, so the cache's key is of what was compiled.
struct OptionFile {
  std::string path; ///< Empty if the option is not given.
  std::string content;
};

/// A member's initializer is its option's default.
struct Options {
  using Ranges = std::map<std::string, std::pair<int64_t, int64_t>>; ///< Inclusive.
  using Shapes = std::map<std::string, std::vector<int64_t>>;
  using Constants = std::map<std::string, FixedInput>;
  using Names = std::vector<std::string>;
  using Aliases = std::vector<Alias>;

  // How a model is read. The compiler gets these through each entry point's `ImportOptions`, with
  // the constants typed, the profile parsed, and the sizes that a session has narrowed.
  Ranges dims;
  Shapes inputShapes;
  Constants constants;
  Names outputs; ///< Empty keeps all.
  OptionFile calibration;
  std::string weights;
  std::string precision = "float32";
  Names floatNodes;

  // How it is compiled.
  std::string device = "cpu"; ///< Or `cuda`, or with an architecture, as in `cuda:sm_90`.
  std::string cpu;            ///< Several are separated by commas.
  std::string triple;
  Aliases aliases;
  bool reusesMemory = true;
  bool usesWinograd = true;
  std::string regalloc; ///< Empty is `learned` if there is a policy, and otherwise `default`.
  OptionFile policy;

  // How it is run.
  std::string entry;
  int64_t threads = 0; ///< 0 is every CPU that this process may use.
  bool usesCache = true;
  bool flushesDenormals = false; ///< In a session's calls. For a bundle, see `WriteOptions`.
};

} // namespace tencast
