// Declares and parses each option's flag by the type of its value.
#include "OptionFlags.h"

#include <charconv>

namespace tencast::tools {
namespace {

struct Assignment {
  std::string name;
  std::vector<int64_t> sizes;
};

/// Reads NAME=SIZE, with any more sizes after `separator`. The name may hold '=' itself. A
/// malformed one gives an empty name.
Assignment parseAssignment(const std::string &text, std::string_view separator) {
  size_t equals = text.rfind('=');
  if (equals == std::string::npos)
    return {};
  Assignment assignment{text.substr(0, equals)};
  for (std::string_view rest = std::string_view(text).substr(equals + 1); !rest.empty();) {
    if (!assignment.sizes.empty()) {
      if (!rest.starts_with(separator))
        return {};
      rest.remove_prefix(separator.size());
    }
    int64_t &size = assignment.sizes.emplace_back();
    auto [end, status] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
    if (status != std::errc() || size < 0)
      return {};
    rest.remove_prefix(end - rest.data());
  }
  return assignment;
}

template <typename Value>
void addOnce(std::map<std::string, Value> &values, const OptionRow &row, const std::string &name,
             const Value &value) {
  if (!values.try_emplace(name, value).second)
    throw UsageError(row.flag + " " + name + " is given twice");
}

[[noreturn]] void refuseForm(const OptionRow &row, const std::string &text,
                             const std::string &form) {
  throw UsageError(row.flag + " " + text + ": write " + form +
                   (row.example.empty() ? "" : ", as in " + row.example));
}

// Each of these takes in one use of a flag.

void parseInto(int64_t &count, const OptionRow &, const std::string &text) {
  count = std::strtoll(text.c_str(), nullptr, /*base=*/0); // As CLI11 did to check it.
}

void parseInto(std::string &value, const OptionRow &, const std::string &text) { value = text; }

void parseInto(OptionFile &file, const OptionRow &row, const std::string &text) {
  if (!std::exchange(file.path, text).empty())
    throw UsageError(row.flag + " is given twice");
}

void parseInto(Options::Names &names, const OptionRow &row, const std::string &text) {
  if (row.isSelection && std::ranges::count(names, text) > 0)
    throw UsageError(row.flag + " " + text + " is given twice");
  names.push_back(text);
}

void parseInto(Options::Ranges &ranges, const OptionRow &row, const std::string &text) {
  auto [name, sizes] = parseAssignment(text, "..");
  if (name.empty() || sizes.empty() || sizes.size() > 2 || sizes.front() > sizes.back())
    refuseForm(row, text, "NAME=N or NAME=MIN..MAX");
  addOnce(ranges, row, name, {sizes.front(), sizes.back()});
}

void parseInto(Options::Shapes &shapes, const OptionRow &row, const std::string &text) {
  auto [name, sizes] = parseAssignment(text, "x");
  if (name.empty())
    refuseForm(row, text, row.form);
  addOnce(shapes, row, name, sizes);
}

void parseInto(Options::Constants &constants, const OptionRow &row, const std::string &text) {
  if (text.ends_with(".npy") || text.ends_with(".npz") || text.ends_with(".pb")) {
    auto [name, path] = splitInput(text);
    if (name.empty())
      refuseForm(row, text, row.form);
    api::Tensor array = readTensor(name, path);
    return addOnce(constants, row, name, {path, array.type, array.shape, array.data});
  }
  size_t at = text.rfind('=');
  if (at == std::string::npos || at == 0 || text.ends_with('='))
    refuseForm(row, text, row.form);
  addOnce(constants, row, text.substr(0, at), {text.substr(at + 1)});
}

void parseInto(Options::Aliases &aliases, const OptionRow &row, const std::string &text) {
  size_t at = text.find('=');
  if (at == std::string::npos || at == 0 || text.ends_with('='))
    refuseForm(row, text, row.form);
  aliases.push_back({text.substr(0, at), text.substr(at + 1)});
}

template <typename... Values>
bool holdsOneOf(const OptionRow &row) {
  return (std::holds_alternative<Values Options::*>(row.field) || ...);
}

bool isTakenBy(const OptionRow &row, const CLI::App &command) {
  return std::ranges::count(row.takenBy, command.get_name()) > 0;
}

CLI::Option *addFlag(CLI::App &command, const OptionRow &row) {
  if (holdsOneOf<bool>(row))
    return command.add_flag(row.flag);
  CLI::Option *flag = command.add_option(row.flag);
  if (row.isPerEntry || !holdsOneOf<int64_t, std::string, OptionFile>(row))
    flag->expected(1, -1); // It may be given any number of times.
  if (holdsOneOf<int64_t>(row))
    return takeCount(flag, row.form);
  takeText(flag, row.form);
  return row.choices.empty() ? flag : flag->check(CLI::IsMember(row.choices));
}

} // namespace

CLI::Option *takeText(CLI::Option *flag, const std::string &form) {
  // One value each time, so that a flag that may repeat does not swallow the model's path.
  return flag->type_name(form)->allow_extra_args(false)->check(
      [](const std::string &text) { return text.empty() ? "the value is empty" : ""; });
}

CLI::Option *takeCount(CLI::Option *flag, const std::string &form) {
  return flag->type_name(form)->check(
      CLI::Range(0, std::numeric_limits<int>::max()).description(""));
}

void addOptionFlags(CLI::App &command) {
  for (const OptionRow &row : api::listOptions())
    if (isTakenBy(row, command))
      addFlag(command, row)
          ->description(row.help + (row.example.empty() ? "" : ", as in " + row.example))
          ->group(OptionRow::groupTitles[row.group]);
}

void readOptionFlags(const CLI::App &command, Arguments &arguments) {
  std::span<const OptionRow> rows = api::listOptions();
  std::map<const CLI::Option *, size_t> uses;
  for (const CLI::Option *flag : command.parse_order()) {
    auto takeValue = [&] { return flag->results().at(uses[flag]++); };
    auto row = std::ranges::find_if(rows, [&](const OptionRow &known) {
      return isTakenBy(known, command) && flag->check_name(known.flag);
    });
    if (row == rows.end()) {
      if (flag->get_name() == "--entry") // That of `compile`.
        arguments.entries.emplace_back(takeValue(), Options());
      continue;
    }
    Options &options = row->isPerEntry && !arguments.entries.empty()
                           ? arguments.entries.back().second
                           : arguments.options;
    std::visit(
        [&]<typename Value>(Value Options::*field) {
          if constexpr (std::is_same_v<Value, bool>)
            options.*field = flag->as<bool>() != Options().*field;
          else
            parseInto(options.*field, *row, takeValue());
        },
        row->field);
  }
}

} // namespace tencast::tools
